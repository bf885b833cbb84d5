"""Each family's block, and more ranks than key heads."""

import copy

import pytest
import torch
from simulation import simulated
from tiny import TEXTS, error, logits, model_of, on_ranks

from qfuse.torch import _blocks, convert

# Each has values that a block which ignored them would get wrong.
KINDS = {
    "phi3": {},
    "gemma2": {"sliding_window": 8, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "smollm3": {"no_rope_layers": [1, 0]},
    "granite": {"residual_multiplier": 0.3, "embedding_multiplier": 4.0, "logits_scaling": 2.0},
}
IN_FLOATS = {"overrides": {"*": None}}


@pytest.mark.parametrize("kind", KINDS)
def test_a_family_is_fused_and_matches_a_simulation(kind, monkeypatch):
    model = model_of(kind, **KINDS[kind])
    exact, expected = logits(model), logits(simulated(model, "mxfp4"))
    monkeypatch.delattr(_blocks.FusedBlock, "_plain")
    assert error(logits(convert(model, "mxfp4", float_head=True)), expected) < 0.5 * error(exact, expected)


@pytest.mark.parametrize("ranks", [2, 5])
@pytest.mark.parametrize("kind", [*KINDS, "qwen2"])
def test_ranks_in_floats_compute_the_float_model(kind, ranks):
    model = model_of(kind, **KINDS.get(kind, {}))
    first, *others = on_ranks(model, ranks, lambda own, _: logits(copy.deepcopy(own)), **IN_FLOATS)
    assert error(first, logits(model)) < 1e-5
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize(("kind", "keys", "ranks"), [("phi3", 2, 5), ("qwen3", 1, 4), ("gemma3_text", 3, 6)])
def test_repeated_key_heads_serve_a_cache_on_both_paths(kind, keys, ranks):
    def run(model, _rank):
        cache = model(TEXTS[:, :5]).cache
        hook = model.model.layers[1].mlp.register_forward_hook(lambda *_: None)
        plain = model(TEXTS[:, 5:9], cache=cache).logits
        hook.remove()
        return torch.cat([plain, model(TEXTS[:, 9:10], cache=cache).logits], 1)

    model = model_of(kind, num_key_value_heads=keys)
    exact = logits(model)[:, 5:10]
    assert error(on_ranks(model, ranks, run, **IN_FLOATS)[0], exact) < 1e-5
    assert error(on_ranks(model, ranks, run, scheme="int8_group")[0], exact) < 0.04


@pytest.mark.parametrize(
    ("kind", "queries", "keys", "shares"),
    [("llama", 9, 3, [5, 4]), ("phi3", 6, 3, [3, 3]), ("gemma2", 14, 2, [5, 5, 4]), ("qwen3", 8, 4, [4, 4])],
)
def test_ranks_share_a_key_head_where_that_evens_out_their_work(kind, queries, keys, shares):
    def run(model, _rank):
        cache = model(TEXTS[:, :5]).cache
        with torch.autocast("cpu", torch.float16):  # It leaves the native step.
            by_modules = model(TEXTS[:, 5:9], cache=cache).logits, model(TEXTS[:, :9], use_cache=False).logits[:, 5:]
        last = model(TEXTS[:, 9:10], cache=cache).logits
        return model.model.layers[0].self_attn.o_proj.in_features, [torch.cat([one, last], 1) for one in by_modules]

    model = model_of(kind, hidden_size=16 * queries, num_attention_heads=queries, num_key_value_heads=keys)
    exact = logits(model)[:, 5:10]
    results = on_ranks(model, len(shares), run, scheme="int8_group")
    assert [features // 32 for features, _ in results] == shares
    assert all(error(one, exact) < 0.04 for one in results[0][1])


def test_the_footprint_counts_codes_and_scales():
    model = model_of("llama")
    blocks = sum(weight.numel() for weight in model.model.layers.parameters())
    saved = model.get_memory_footprint() - convert(model, float_head=True).get_memory_footprint()
    # Packing pads these small layers.
    assert 2.2 * blocks < saved < 3 * blocks
