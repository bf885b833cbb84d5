"""`quantize_linears`, on models that have no family."""

import copy

import pytest
import torch
from simulation import simulated
from tiny import TEXTS, error, logits, model_of, normal, randomized
from torch import nn
from transformers import AutoConfig, AutoModelForSeq2SeqLM

import qfuse
from qfuse.torch import quantize_linears


def test_each_linear_layer_is_quantized_and_the_share_is_reported():
    model = model_of("olmo2")
    keywords = {"rotate": True, "overrides": {"lm_head": None, "*.down_proj": "int8"}}
    exact, expected = logits(model), logits(simulated(model, "mxfp4", **keywords))
    share = sum(one.numel() for name, one in model.named_parameters() if "_proj" in name) / model.num_parameters()
    assert quantize_linears(model, "mxfp4", **keywords) == pytest.approx(share)
    assert error(logits(model), expected) < 0.5 * error(exact, expected)


def test_a_model_that_looks_at_its_weights_type():
    config = AutoConfig.for_model("t5", vocab_size=256, d_model=32, d_ff=64, d_kv=8, num_layers=1, num_heads=2)
    model = randomized(AutoModelForSeq2SeqLM.from_config(config))
    exact = model(TEXTS, decoder_input_ids=TEXTS).logits
    quantize_linears(model)
    assert 0 < error(model.bfloat16()(TEXTS, decoder_input_ids=TEXTS).logits, exact) < 0.05


@torch.no_grad()
def test_pytorchs_transformer_layer_calls_the_quantized_layers():
    model, x = randomized(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)), normal(2, 5, 32)
    expected = simulated(model, "mxfp4").train(False)
    hidden = model.norm1(x + model.self_attn(x, x, x)[0])
    expected = model.norm2(hidden + expected.linear2(expected.linear1(hidden).relu()))
    assert 0.45 < quantize_linears(model, "mxfp4") < 0.5
    assert error(model(x), expected) < 1e-5


def test_a_weight_can_be_read_but_not_written():
    model = nn.Sequential(randomized(nn.Linear(70, 9)))
    values = qfuse.quantize(model[0].weight, "int4").dequantize()
    model.append(nn.Linear(9, 70)).append(model[0])
    quantize_linears(model, "int4", overrides={"1": None})
    weight = model[0].weight
    assert model[2] is model[0] and torch.equal(weight.T[:5], values.T[:5])
    assert model(normal(70, 3).T).shape == (3, 9) and copy.deepcopy(model)(torch.ones(0, 70)).shape == (0, 9)
    for write in (weight.zero_, lambda: weight.data.mul_(2), lambda: weight.__setitem__(0, 1)):
        with pytest.raises(qfuse.Error, match="cannot be written"):
            write()


def test_a_refusal_changes_nothing():
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 4))
    with pytest.raises(qfuse.ArgumentError, match=r"1 cannot be quantized.*even"):
        quantize_linears(model, "int4")
    assert [type(layer) for layer in model] == [nn.Linear] * 2
    with pytest.raises(TypeError, match="model is a Linear"):
        quantize_linears(model[0])
    assert quantize_linears(nn.Conv1d(2, 2, 1)) == 0
