import copy
import sys
from pathlib import Path

import pytest
import torch
from gpu import DEVICE

sys.path.append(str(Path(__file__).parents[2] / "torch"))
from tiny import TEXTS, error, model_of, on_ranks

from qfuse.torch import convert


def logits(model, device):
    return model(TEXTS.to(device)).logits.cpu()


@pytest.mark.parametrize("scheme", ["int8", "fp8_e4m3", "fp8_block", "hif8", "mxfp8", "mxfp4"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_model_follows_the_same_one_on_the_cpu(kind, scheme):
    model = model_of(kind)
    exact, expected = logits(model, "cpu"), logits(convert(copy.deepcopy(model), scheme, float_head=True), "cpu")
    result = logits(convert(model.to(DEVICE), scheme, float_head=True), DEVICE)
    # A value on the edge between two codes may round either way, and the tokens after it then differ too.
    assert error(result, expected) < 0.75 * error(exact, expected)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_generation_with_a_cache_follows_the_logits(kind):
    model = convert(model_of(kind).to(DEVICE))
    prompt = TEXTS[:1, :6].to(DEVICE)
    made = model.generate(prompt, max_new_tokens=5, output_logits=True, return_dict_in_generate=True)
    assert error(torch.cat(made.logits), model(made.sequences[:, :-1]).logits[0, -5:]) < 0.02


def test_a_bf16_model_stays_near_the_float_one():
    model = model_of("llama")
    assert error(logits(convert(copy.deepcopy(model).to(DEVICE, torch.bfloat16)), DEVICE), logits(model, "cpu")) < 0.05


@pytest.mark.parametrize(("exchange", "bound"), [("plain", 0.04), ("fp8", 0.1)])
def test_two_ranks_share_the_gpu(exchange, bound):
    model = model_of("llama")
    exact = logits(model, "cpu")
    first, second = on_ranks(model.to(DEVICE), 2, lambda own, _: logits(own, DEVICE), exchange=exchange)
    assert torch.equal(first, second)
    assert error(first, exact) < bound
