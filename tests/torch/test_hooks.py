"""Hooks act on a converted model as on the float one."""

import copy
import gc
import weakref

import pytest
import torch
from tiny import TEXTS, error, logits, model_of, normal, on_ranks, outcomes, randomized
from torch import nn

import qfuse
from qfuse.torch import AddNormQuant, ColumnParallelLinear, RowParallelLinear, _blocks, convert


def reverse_output(_module, _inputs, output):
    """On a rank's share of the features this would do something else."""
    return (3 * output[0].flip(-1), *output[1:]) if isinstance(output, tuple) else 3 * output.flip(-1)


def reverse_input(_module, inputs):
    return 3 * inputs[0].flip(-1)


def record_all(model, names):
    seen = {}

    def record(name, inputs, output):
        seen[name] = [*inputs[:1], output[0] if isinstance(output, tuple) else output]

    for name in names:
        model.get_submodule(name).register_forward_hook(lambda _module, *values, name=name: record(name, *values))
    return seen


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kind", ["gpt2", "qwen3"])
def test_every_module_takes_and_gives_what_its_float_one_did(kind, ranks):
    model = model_of(kind)
    names = [name for name, _ in model.named_modules() if name.count(".") > 1 or name == "lm_head"]

    def run(own, rank=0):
        # As a program that logs does it.
        seen = record_all(own, names) if rank == 0 else None
        return seen, logits(own)

    (seen, first), *others = on_ranks(model, ranks, run)
    exact, _ = run(model)
    assert seen.keys() == exact.keys()
    assert max(error(*pair) for name in exact for pair in zip(seen[name], exact[name], strict=True)) < 0.06
    assert all(torch.equal(first, other) for _, other in others)


@pytest.mark.parametrize(("ranks", "before"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize(
    ("kind", "name", "pre"),
    [
        ("llama", "model.layers.0.mlp", False),
        ("llama", "model.layers.1.input_layernorm", False),
        ("llama", "model.layers.0.self_attn.v_proj", False),
        ("llama", "model.layers.1.mlp.down_proj", True),
        ("llama", "lm_head", False),
        ("gpt2", "transformer.h.0.mlp.act", False),
        ("gpt2", "transformer.h.1.attn.c_attn", True),
    ],
)
def test_a_hook_changes_the_result_until_it_is_removed(kind, name, pre, ranks, before):
    def hook(model):
        module = model.get_submodule(name)
        return module.register_forward_pre_hook(reverse_input) if pre else module.register_forward_hook(reverse_output)

    def run(comm):
        own = copy.deepcopy(model)
        handle = hook(own) if before else None
        convert(own, comm=comm)
        handle = handle or hook(own)
        hooked = logits(own)
        handle.remove()
        return hooked, logits(own)

    model = model_of(kind)
    hooked, unhooked = qfuse.run_ranks(run, ranks)[0]
    assert error(unhooked, logits(model)) < 0.04
    hook(model)
    assert error(hooked, logits(model)) < 0.06 < 0.2 < error(unhooked, logits(model))


def test_a_pre_hook_that_returns_its_input_changes_nothing():
    model = convert(model_of("llama"))
    before = logits(model)
    model.model.layers[1].mlp.down_proj.register_forward_pre_hook(lambda _module, inputs: inputs[0])
    assert error(logits(model), before) < 1e-6


def test_an_earlier_hook_gets_its_own_layer_and_none_of_converts_tokens():
    model, calls = model_of("llama"), []
    layer = model.model.layers[0].mlp.up_proj
    handle = layer.register_forward_hook(lambda *given: calls.append((id(given[0]), given[2])), with_kwargs=True)
    logits(convert(model))
    assert calls == [(id(layer), {})]
    layer = weakref.ref(layer)
    handle.remove()
    logits(model)
    gc.collect()
    assert layer() is None


def test_a_global_hook_sees_every_module():
    model, seen = convert(model_of("llama")), set()
    with nn.modules.module.register_module_forward_hook(lambda module, _inputs, _output: seen.add(module)):
        logits(model)
    assert seen >= set(model.model.layers[1].modules())


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral", "qwen2", "qwen3"])
def test_blocks_stay_fused_after_transformers_has_recorded_outputs(kind, monkeypatch):
    model = convert(model_of(kind))
    exact = logits(model)
    model(TEXTS, output_hidden_states=True)
    monkeypatch.delattr(_blocks.FusedBlock, "_plain")
    assert torch.equal(logits(model), exact)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_cache_serves_both_paths(kind):
    def run(model, _rank):
        cache = model(TEXTS[:, :8]).cache
        mlp = next(module for name, module in model.named_modules() if name.endswith(".mlp"))
        with mlp.register_forward_hook(lambda *_: None):
            plain = model(TEXTS[:, 8:20], cache=cache).logits
        return torch.cat([plain, model(TEXTS[:, 20:], cache=cache).logits], 1)

    model = model_of(kind)
    assert error(on_ranks(model, 2, run)[0], logits(model)[:, 8:]) < 0.04


def test_recorded_attentions_have_all_heads():
    def attentions(model, _rank=0):
        return torch.stack(model(TEXTS, output_attentions=True).attentions)

    model = model_of("llama", attn_implementation="eager")
    assert error(on_ranks(model, 3, attentions)[1], attentions(model)) < 0.04


@pytest.mark.parametrize("name", ["embed_tokens", "layers.0", "layers.1.input_layernorm", "layers.1.mlp.up_proj"])
def test_a_hook_that_changes_one_ranks_values_is_an_error(name):
    def run(model, rank):
        if rank == 1:
            model.model.get_submodule(name).register_forward_hook(reverse_output)
        return logits(model)

    for outcome in outcomes(model_of("llama"), 2, run):
        assert isinstance(outcome, qfuse.RankError) and "have different inputs" in str(outcome)


@pytest.mark.parametrize("ranks", [1, 2])
def test_layers_run_their_float_modules_hooks(ranks):
    norm, up, down = (randomized(one) for one in (nn.LayerNorm(70), nn.Linear(70, 400), nn.Linear(400, 70)))
    x = normal(5, 70)
    norm.register_forward_hook(reverse_output)
    up.register_forward_hook(reverse_output)
    down.register_forward_pre_hook(reverse_input)

    def run(comm):
        tokens, total = AddNormQuant(norm)(x, x)
        return RowParallelLinear(down, comm=comm)(ColumnParallelLinear(up, comm=comm)(tokens), total)

    assert error(qfuse.run_ranks(run, ranks)[0], down(up(norm(2 * x))) + 2 * x) < 0.03
