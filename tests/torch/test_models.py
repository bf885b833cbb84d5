import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from simulation import simulated
from tiny import TEXTS, error, logits, model_of, on_ranks, tokens

import qfuse
from qfuse.torch import convert


@pytest.mark.parametrize("scheme", qfuse.SCHEMES)
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_model_matches_a_simulation(kind, scheme):
    model = model_of(kind)
    exact, expected = logits(model), logits(simulated(model, scheme))
    result = logits(convert(model, scheme, float_head=True))
    # A value on the edge between two codes may round either way, and the tokens after it then differ too.
    assert error(result, expected) < 0.5 * error(exact, expected)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral", "qwen2", "qwen3"])
def test_ranks_agree_and_stay_near_the_float_model(kind, ranks):
    model = model_of(kind)
    first, *others = on_ranks(model, ranks, lambda own, _: logits(own))
    assert error(first, logits(model)) < 0.04
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("options", [{"exchange": "fp8"}, {"exchange": "int8", "calibration": tokens(8, 64)}])
def test_a_low_bit_exchange_adds_a_small_error(options):
    model = model_of("gpt2")
    low_bit, plain = (on_ranks(model, 2, lambda own, _: logits(own), **some)[0] for some in (options, {}))
    assert 0.001 < error(low_bit, plain) < 0.06


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_generation_with_a_cache_and_padding_follows_the_logits(kind):
    prompts = TEXTS[:2, :6].clone()
    prompts[1, :2] = 0

    def generate(model, _rank):
        made = model.generate(
            prompts, attention_mask=prompts > 0, max_new_tokens=5, output_logits=True, return_dict_in_generate=True
        )
        assert error(torch.stack(made.logits)[:, 1], model(made.sequences[1:, 2:-1]).logits[0, -5:]) < 0.02
        return made.sequences.tolist()

    first, second = on_ranks(model_of(kind), 2, generate)
    assert first == second


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_hidden_states_are_still_recorded(dtype):
    model = model_of("gpt2").base_model.to(dtype)
    exact = model(TEXTS, output_hidden_states=True).hidden_states
    for ours, theirs in zip(convert(model)(TEXTS, output_hidden_states=True).hidden_states, exact, strict=True):
        assert ours.dtype == dtype
        assert error(ours, theirs) < 0.04


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("kind", "own", "cast"),
    [
        ("gpt2", torch.float32, torch.float16),
        ("qwen2", torch.float32, torch.bfloat16),
        ("qwen2", torch.bfloat16, torch.float16),
    ],
)
def test_a_model_runs_under_autocast(kind, own, cast, ranks):
    def run(model, _rank):
        with torch.autocast("cpu", cast):
            return logits(model)

    model = model_of(kind).to(own)
    options = {"exchange": "int8", "calibration": TEXTS} if ranks > 1 else {}
    assert error(on_ranks(model, ranks, run, **options)[0], run(model, 0)) < 0.06


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_model_may_keep_float32_norms(dtype):
    model = model_of("gpt2").to(dtype)
    for norm in (module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)):
        norm.float()
    exact = logits(model)
    assert error(logits(convert(model)), exact) < 0.04


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_static_cache_with_a_chunked_prompt_gives_the_default_caches_tokens(kind):
    def generate(model, _rank):
        settings = [{}, {"cache_implementation": "static", "prefill_chunk_size": 4}]
        return [model.generate(TEXTS[:1, :9], max_new_tokens=4, **options).tolist() for options in settings]

    for default, static in on_ranks(model_of(kind), 2, generate):
        assert static == default


def test_large_channels_do_not_spoil_the_head():
    model = model_of("gpt2", tie_word_embeddings=False)
    model.transformer.ln_f.weight[:3] *= 300
    model.lm_head.weight[:, :3] /= 300
    with_float_head = logits(convert(copy.deepcopy(model), float_head=True))
    assert 0 < error(logits(convert(model)), with_float_head) < 0.01


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("7 ranks, but the model's 6 query heads", {"comm": qfuse.Communicator.for_threads(7)[0]}),
        ("serve at most 1", {"comm": qfuse.Communicator.for_threads(2)[0], "scheme": "fp8_block"}),
        ("scheme is 'int3'", {"scheme": "int3"}),
        ("calibration is absent", {"exchange": "int8"}),
        ("calibration is given", {"calibration": TEXTS}),
        (r"shape \(1, 65\)", {"exchange": "int8", "calibration": tokens(1, 65)}),
        ("may have 0 to 255", {"exchange": "int8", "calibration": TEXTS + 256}),
    ],
)
def test_a_refusal_leaves_the_model_whole(words, options):
    model = model_of("llama", intermediate_size=128)
    before = logits(model)
    with pytest.raises(qfuse.ArgumentError, match=words):
        convert(model, **options)
    assert torch.equal(logits(model), before)


def test_other_models_are_refused():
    with pytest.raises(qfuse.ArgumentError, match=r"'gemma', but must be one of 'gpt2', 'llama', 'mistral'"):
        convert(model_of("gemma"))
    with pytest.raises(TypeError, match=r"model is a Linear.*gpt2, llama"):
        convert(torch.nn.Linear(2, 2))
    with pytest.raises(qfuse.ArgumentError, match="converted already"):
        convert(convert(model_of("gpt2")))
    with pytest.raises(qfuse.ArgumentError, match="init_process_group"):
        qfuse.torch.communicator()


def test_the_example_runs_under_torchrun():
    example = Path(__file__).parents[2] / "examples/torchrun_mlp.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    output = subprocess.check_output(
        [*launcher, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", example],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        text=True,
        timeout=120,
    )
    assert output.startswith("2 ranks: ")
    assert 0 < float(output.split()[2].rstrip("%")) < 1
