"""The native step beside the plain path, and when a model takes which."""

import copy
import gc
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from tiny import TEXTS, error, logits, model_of, on_ranks, tokens
from transformers import DynamicCache, StaticCache
from transformers.models.llama import modeling_llama

import qfuse
from qfuse import _native
from qfuse.torch import _blocks, convert

WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
# Each has values that a step which ignored them would get wrong.
FAMILIES = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "llama": {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"},
    "mistral": {"sliding_window": 8},
    "qwen2": {"use_sliding_window": True, **WINDOWS},
    "qwen3": {},
    "phi3": {"partial_rotary_factor": 0.5},
    "gemma2": {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 16, **WINDOWS},
    "gemma3_text": WINDOWS,
    "smollm3": {"no_rope_layers": [1, 0]},
    "granite": {"residual_multiplier": 0.3, "attention_multiplier": 0.2},
}
PADDING = (torch.arange(48) >= torch.tensor([0, 3, 11, 0])[:, None]).long()


def attentive_model(kind, **options):
    """Random weights attend to all positions alike, which would hide a wrong rotation."""
    model = model_of(kind, **FAMILIES[kind] | options)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight", "qkv_proj.weight", "c_attn.weight")):
            weight *= 2
    return model


@contextmanager
def plain_path(model):
    activations = [block._part(block._family.activation) for block in blocks_of(model)]
    handles = [module.register_forward_hook(lambda *_: None) for module in activations]
    yield
    for handle in handles:
        handle.remove()


def blocks_of(model):
    return [module for module in model.modules() if isinstance(module, _blocks.FusedBlock)]


@pytest.fixture
def steps(monkeypatch):
    """The token counts of the native steps that were taken."""
    taken, run = [], _native.run_decoder
    monkeypatch.setattr(_native, "run_decoder", lambda *given: taken.append(given[1].shape[1]) or run(*given))
    return taken


def read_in_parts(model, texts, lengths, mask=None, cache=None):
    """The logits of the tokens that are no padding."""
    parts, start = [], 0
    for length in lengths:
        options = {} if mask is None else {"attention_mask": mask[:, : start + length]}
        result = model(texts[:, start : start + length], cache=cache, **options)
        parts.append(result.logits)
        cache, start = result.cache, start + length
    joined = torch.cat(parts, 1)
    return joined if mask is None else joined[mask[:, :start].bool()]


def expect_agreement(native, plain, exact):
    """The stated bound: the paths differ by no more than the plain one does from the float model."""
    assert error(native, plain) <= error(plain, exact) < 0.1


LENGTHS = [13, 1, 1, 2, 9, 1]


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("kind", FAMILIES)
def test_the_paths_agree_on_padded_batches(kind, ranks, steps):
    def both(model, _rank):
        native = read_in_parts(model, TEXTS, LENGTHS, PADDING)
        with plain_path(model):
            return native, read_in_parts(model, TEXTS, LENGTHS, PADDING)

    model = attentive_model(kind)
    (native, plain), *others = on_ranks(model, ranks, both, scheme="int8_group")
    expect_agreement(native, plain, read_in_parts(model, TEXTS, LENGTHS, PADDING))
    assert sorted(steps) == sorted(LENGTHS * ranks)
    assert all(torch.equal(other, native) for other, _ in others)


@pytest.mark.parametrize(
    ("dtype", "recipe"),
    [
        *((torch.float32, {"scheme": scheme}) for scheme in qfuse.SCHEMES),
        (torch.float32, {"rotate": True}),
        (torch.float32, {"scheme": "int4", "overrides": {"*.v_proj": "int8_group"}}),
        (torch.float32, {"exchange": "fp8"}),
        (torch.bfloat16, {"exchange": "int8", "calibration": TEXTS}),
        (torch.float16, {}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_paths_agree_in_each_recipe_and_type(dtype, recipe, steps):
    def both(model, _rank):
        native = read_in_parts(model, TEXTS, LENGTHS)
        with plain_path(model):
            return native, read_in_parts(model, TEXTS, LENGTHS)

    model = attentive_model("qwen3")
    exact = read_in_parts(model, TEXTS, LENGTHS)
    (native, plain), _ = on_ranks(model.to(dtype), 2, both, **recipe)
    assert native.dtype == dtype
    assert error(native, plain) <= error(plain, exact)
    assert len(steps) == 2 * len(LENGTHS)


CACHES = {
    "dynamic": lambda config: DynamicCache(config=config),
    "dynamic without windows": lambda _config: DynamicCache(),
    "static": lambda config: StaticCache(config, max_cache_len=40),
}


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("kind", ["gpt2", "qwen2"])
def test_each_kind_of_cache_ends_as_on_the_plain_path(kind, cache, attention, steps):
    lengths = [3, 1, 2, 1, 1, 1, 14, 1]
    model = attentive_model(kind)
    model.set_attn_implementation(attention)
    native, plain, exact = caches = [CACHES[cache](model.config) for _ in range(3)]
    results = [read_in_parts(model, TEXTS, lengths, cache=exact)]
    with plain_path(convert(model, "int8_group")):
        results.insert(0, read_in_parts(model, TEXTS, lengths, cache=plain))
    expect_agreement(read_in_parts(model, TEXTS, lengths, cache=native), *results)
    # A static window moves its positions once it is full, and leaves that to transformers.
    assert steps == (lengths[:5] if (kind, cache) == ("qwen2", "static") else lengths)
    for layers in zip(*(one.layers for one in caches), strict=True):
        assert len({int(layer.get_seq_length()) for layer in layers}) == 1
        expect_agreement(*(torch.stack([layer.keys, layer.values]) for layer in layers))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("kind", ["gpt2", "gemma3_text"])
def test_beams_score_their_tokens_as_the_plain_path_does(kind, ranks, steps):
    def search(model, _rank):
        options = {"num_beams": 3, "max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
        found = model.generate(TEXTS[:2, :9], **options)
        with plain_path(model):
            plain = model(found.sequences).logits[:, 8:-1]
        along = [step[found.beam_indices[:, index].long()] for index, step in enumerate(found.logits)]
        return found.sequences, torch.stack(along, 1), plain

    model = attentive_model(kind)
    sequences, native, plain = on_ranks(model, ranks, search, scheme="int8_group")[0]
    expect_agreement(native, plain, model(sequences).logits[:, 8:-1])
    assert len(steps) == 8 * ranks


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_paths_agree_after_2000_tokens(ranks, steps):
    text, lengths = tokens(1, 2004), [1700, 300, 1, 1, 2]

    def both(model, _rank):
        native = read_in_parts(model, text, lengths)[:, 1990:]
        with plain_path(model):
            return native, model(text).logits[:, 1990:]

    model = attentive_model("llama")
    expect_agreement(*on_ranks(model, ranks, both, scheme="int8_group")[0], model(text).logits[:, 1990:])
    assert len(steps) == len(lengths) * ranks


def test_a_cache_may_be_cropped_copied_and_kept():
    model = convert(attentive_model("llama"))
    cache = model(TEXTS[:, :9]).cache
    kept, twin = cache.layers[0].keys, copy.deepcopy(cache)
    before = kept.clone()
    expected = model(TEXTS[:, 9:10], cache=twin).logits
    model(TEXTS[:, 20:24], cache=cache)
    longer = cache.layers[0].keys
    longer_before = longer.clone()
    cache.crop(-4)
    assert torch.equal(model(TEXTS[:, 9:10], cache=cache).logits, expected)
    assert torch.equal(kept, before) and torch.equal(longer, longer_before)
    cache.reset()
    assert torch.equal(model(TEXTS[:2, :9], cache=cache).logits, model(TEXTS[:2, :9], use_cache=False).logits)


def test_prompt_lookup_rewinds_a_window():
    model, text = convert(attentive_model("mistral")), TEXTS[:1, :6].repeat(1, 3)
    expected = model.generate(text, max_new_tokens=12)
    assert torch.equal(model.generate(text, max_new_tokens=12, prompt_lookup_num_tokens=3), expected)


class OwnCache(DynamicCache):
    def update(self, keys, values, *arguments, **options):
        return super().update(keys, 2 * values, *arguments, **options)


FADING = torch.full((48, 48), -torch.inf).triu(1) + torch.arange(48.0) / 9
OTHER_CALLS = {
    "a cache of one's own": lambda: {"cache": OwnCache()},
    "a mask that weighs": lambda: {"attention_mask": FADING.expand(4, 1, 48, 48)},
    "a mask for each head": lambda: {"attention_mask": (FADING > -1).expand(4, 6, 48, 48)},
    "no causality": lambda: {"is_causal": False},
    "recorded states": lambda: {"output_hidden_states": True},
}


@pytest.mark.parametrize("call", OTHER_CALLS)
def test_a_call_that_it_cannot_serve_takes_the_blocks_one_by_one(call, steps):
    model = attentive_model("llama")
    exact = model(TEXTS, **OTHER_CALLS[call]()).logits
    assert error(convert(model, "int8_group")(TEXTS, **OTHER_CALLS[call]()).logits, exact) < 0.05
    assert not steps


def swap_blocks(model):
    layers = model.model.layers
    layers[0], layers[1] = layers[1], layers[0]


CHANGES = {
    "a norm's values": lambda model: model.model.layers[1].input_layernorm.weight.mul_(0.2),
    "a norm's data": lambda model: setattr(model.model.norm.weight, "data", torch.full((96,), 2.0)),
    "an epsilon": lambda model: setattr(model.model.layers[0].input_layernorm, "variance_epsilon", 0.1),
    "a scale": lambda model: setattr(model.model.layers[1].self_attn, "scaling", 0.01),
    "an activation": lambda model: setattr(model.model.layers[0].mlp, "act_fn", torch.nn.Tanh()),
    "a hook": lambda model: model.model.layers[0].register_forward_hook(lambda _block, _given, result: -result),
    "a hook on the last norm": lambda model: model.model.norm.register_forward_hook(lambda *given: -given[2]),
    "a block less": lambda model: model.model.layers.pop(1),
    "the order": swap_blocks,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_first_step_takes_effect(change):
    exact = attentive_model("llama")
    model = convert(copy.deepcopy(exact), "int8_group")
    before = logits(model)
    for one in (model, exact):
        CHANGES[change](one)
    assert error(logits(model), logits(exact)) < 0.05 < error(before, logits(exact))


def test_a_replaced_function_of_transformers_is_called(monkeypatch):
    exact = attentive_model("llama")
    model = convert(copy.deepcopy(exact), "int8_group")
    before = logits(model)
    monkeypatch.setattr(modeling_llama, "apply_rotary_pos_emb", lambda queries, keys, *_: (queries, keys))
    assert error(logits(model), logits(exact)) < 0.05 < error(before, logits(exact))


def test_a_hook_that_comes_during_generate_is_called(steps):
    model, seen = convert(model_of("llama")), []

    def add_hook(text, scores):
        if text.shape[1] == 6:
            model.model.layers[1].mlp.register_forward_hook(lambda *_: seen.append(1))
        return scores

    model.generate(TEXTS[:1, :4], max_new_tokens=6, logits_processor=[add_hook])
    assert (steps, seen) == ([4, 1, 1], [1, 1, 1])


def test_one_ranks_option_takes_all_off_the_native_step(steps):
    first, second = on_ranks(model_of("llama"), 2, lambda own, rank: own(TEXTS, output_hidden_states=rank == 1).logits)
    assert torch.equal(first, second) and not steps


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_head_gives_a_few_tokens_the_logits_that_it_gives_many(dtype):
    model = model_of("llama").to(dtype)
    model.lm_head.bias = torch.nn.Parameter(torch.arange(256.0, dtype=dtype) / 256)
    head, states = convert(model).lm_head, model.model.embed_tokens(TEXTS[:2, :8])
    assert error(head(states[:, :3]), head(states)[:, :3]) < 4 * torch.finfo(dtype).eps


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@torch.no_grad()
def test_memory_is_flat_while_decoding(steps):
    """The window bounds the cache, so anything that grows is a leak."""
    model, cache, sizes = convert(model_of("mistral", sliding_window=8)).model, None, []
    for count in (500, 4500):
        for _ in range(count):
            cache = model(TEXTS[:1, :1], cache=cache).cache
        sizes.append(resident_bytes())
    assert len(steps) == 5000
    assert sizes[1] - sizes[0] < 4500 * 256
