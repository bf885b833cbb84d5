"""The keywords `activations`, `rotate` and `overrides`."""

import copy

import pytest
import torch
from simulation import Simulated, simulated
from tiny import TEXTS, error, logits, model_of, normal, on_ranks, randomized
from torch import nn

import qfuse
from qfuse.torch import AddNormQuant, ColumnParallelLinear, RowParallelLinear, convert

UP, DOWN, X = randomized(nn.Linear(70, 400)), randomized(nn.Linear(400, 70)), normal(2, 9, 70)

KEYWORDS = [
    ("int8", {"rotate": True}),
    ("int4", {"rotate": True}),
    ("mxfp4", {"activations": "int8_group"}),
    ("int8", {"activations": "int8_group", "rotate": True}),
    ("fp8_e4m3", {"activations": "fp8_e5m2"}),
]
# The layers that share a norm differ, and each kind of layer is in floats somewhere.
MIXED = {
    "gpt2": {"*.0.attn.c_attn": None, "*.0.mlp.c_proj": None, "*.1.mlp.c_fc": None, "*.c_proj": "int8_group"},
    "qwen2": {"*.0.*.k_proj": None, "*.v_proj": "mxfp8", "*.0.*.o_proj": None, "*.up_proj": "int4", "*.1.mlp.*": None},
}


def assert_simulates(result, model, scheme, **keywords):
    """It must be far nearer to its own simulation than to the float model, or to a simulation without a keyword."""
    expected = logits(simulated(model, scheme, **keywords))
    fewer = [{key: value for key, value in keywords.items() if key != left} for left in keywords]
    others = [model, *(simulated(model, scheme, **some) for some in fewer)]
    assert error(result, expected) < 0.5 * min(error(logits(other), expected) for other in others)


@pytest.mark.parametrize(("scheme", "keywords"), KEYWORDS, ids=str)
def test_layers_on_three_ranks_match_a_simulation(scheme, keywords):
    hidden, norm = UP(X), randomized(nn.LayerNorm(70))

    def rank(comm):
        up = ColumnParallelLinear(UP, scheme, comm=comm, **keywords)
        down = RowParallelLinear(DOWN, scheme, comm=comm, **keywords)
        assert up.share == down.share
        return up.share, up(AddNormQuant(norm, scheme, **keywords)(X)[0]), down(hidden[..., down.share])

    shares, columns, sums = zip(*qfuse.run_ranks(rank, 3), strict=True)
    assert [share.start for share in shares] == ([0, 134, 267] if scheme == "fp8_e4m3" else [0, 160, 288])
    assert error(torch.cat(columns, -1), Simulated(UP, scheme, **keywords)(norm(X))) < 1e-5
    exact = DOWN.bias
    for share in shares:
        part = nn.Linear(1, 1, bias=False)
        part.weight = nn.Parameter(DOWN.weight[:, share])
        exact = exact + Simulated(part, scheme, **keywords)(hidden[..., share])
    assert error(sums[0], exact) < 1e-5


def test_the_rotation_leaves_no_rank_without_a_share():
    def rank(comm):
        layer = RowParallelLinear(UP, comm=comm, rotate=True)
        return layer(X[..., layer.share])

    assert error(qfuse.run_ranks(rank, 4)[0], UP(X)) < 0.01


@pytest.mark.parametrize(("ranks", "starts"), [(2, [0, 64]), (3, [0, 32, 64]), (4, [0, 32, 64, 80])])
def test_small_heads_go_together_for_the_rotation(ranks, starts):
    model = model_of("gpt2", num_attention_heads=6, num_hidden_layers=1)
    results = on_ranks(model, ranks, lambda own, _: (own.transformer.h[0].attn.c_proj.share, logits(own)), rotate=True)
    assert [share.start for share, _ in results] == starts
    assert error(results[0][1], logits(model)) < 0.04


@pytest.mark.parametrize("kind", ["gpt2", "qwen2"])
@pytest.mark.parametrize(("scheme", "keywords"), KEYWORDS[::2], ids=str)
def test_a_model_matches_a_simulation(kind, scheme, keywords):
    model = model_of(kind)
    result = logits(convert(copy.deepcopy(model), scheme, float_head=True, **keywords))
    assert_simulates(result, model, scheme, **keywords)


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("kind", MIXED)
def test_layers_that_differ_match_a_simulation(kind, ranks, hooked):
    model, keywords = model_of(kind), {"rotate": True, "overrides": MIXED[kind]}
    for module in model.modules() if hooked else ():
        module.register_forward_hook(lambda *_: None)
    first, *others = on_ranks(model, ranks, lambda own, _: logits(own), scheme="mxfp4", float_head=True, **keywords)
    assert_simulates(first, model, "mxfp4", **keywords)
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("kind", MIXED)
def test_layers_in_floats_compute_the_float_model(kind):
    model = model_of(kind)
    assert error(on_ranks(model, 2, lambda own, _: logits(own), overrides={"*": None})[0], logits(model)) < 1e-5


@pytest.mark.parametrize(
    "exchange", [{"exchange": "fp8"}, {"exchange": "int8", "calibration": TEXTS}], ids=["fp8", "int8"]
)
@pytest.mark.parametrize("recipe", [{"scheme": "int4", "rotate": True}, {"overrides": {"*": None}}], ids=str)
def test_a_low_bit_exchange_adds_a_small_error(recipe, exchange):
    model = model_of("gpt2")
    low_bit, plain = (on_ranks(model, 2, lambda own, _: logits(own), **recipe, **some)[0] for some in (exchange, {}))
    assert 0.001 < error(low_bit, plain) < 0.06


@pytest.mark.parametrize("own", [torch.float32, torch.bfloat16])
def test_layers_that_differ_follow_casts_and_autocast(own):
    model = model_of("qwen2")
    converted = convert(copy.deepcopy(model), overrides={"*.[vo]_proj": None, "*.up_proj": None}).to(own)
    assert error(logits(converted), logits(model)) < 0.04
    with torch.autocast("cpu", torch.float16):
        assert error(logits(converted), logits(model)) < 0.04


def test_the_head_can_be_overridden():
    model = model_of("gpt2")
    head = convert(copy.deepcopy(model), rotate=True, overrides={"lm_head": "mxfp4"}).lm_head
    x, rest = normal(5, 96), copy.deepcopy(model.lm_head)
    small = torch.ones(96).index_fill(0, head._large, 0)
    rest.weight *= small
    assert error(head(x), Simulated(rest, "mxfp4", rotate=True)(x * small) + model.lm_head(x * (1 - small))) < 1e-5
    for options in ({"overrides": {"lm_head": None}}, {"overrides": {"*": "int4"}, "float_head": True}):
        assert torch.equal(convert(copy.deepcopy(model), **options).lm_head(x), model.lm_head(x))


def test_a_block_that_is_in_the_model_twice_has_both_names():
    model = model_of("gpt2")
    model.transformer.h[1] = model.transformer.h[0]
    exact = model(TEXTS, use_cache=False).logits
    convert(model, overrides={"*.h.1.*": None}, float_head=True)
    assert error(model(TEXTS, use_cache=False).logits, exact) < 1e-5


@pytest.mark.parametrize(
    "keywords", [{"rotate": True}, {"activations": "int8_group"}, {"overrides": {"lm_head": None}}], ids=str
)
def test_ranks_compare_their_models_recipes(keywords):
    models = [model_of("gpt2", num_hidden_layers=1) for _ in range(2)]
    with pytest.raises(qfuse.RankError, match="rank 0 ran the int8 model"):
        qfuse.run_ranks(lambda comm: logits(convert(models[comm.rank], comm=comm, **keywords if comm.rank else {})), 2)


@pytest.mark.parametrize("other", [{}, {"activations": "int8_group"}], ids=str)
def test_ranks_compare_their_layers_recipes(other):
    def rank(comm):
        layer = RowParallelLinear(DOWN, comm=comm, **other if comm.rank else {"rotate": True})
        return layer(UP(X)[..., layer.share])

    with pytest.raises(qfuse.RankError, match=r"calls disagree|rank 1 ran a layer of int8\+int8_group"):
        qfuse.run_ranks(rank, 2)


@pytest.mark.parametrize(
    ("kind", "words", "options"),
    [
        (ValueError, "beside int8 weights must be one of 'int8', 'int8_group'$", {"activations": "hif8"}),
        (ValueError, "activations is 'int4', .* one of 'int8_group'$", {"scheme": "int4", "activations": "int4"}),
        (ValueError, "'mlp', which matches no .* model.layers.0.mlp.down_proj, lm_head$", {"overrides": {"mlp": None}}),
        (ValueError, r"overrides\['\*'\] is 'float', but must be None, for .* 'int8'", {"overrides": {"*": "float"}}),
        (ValueError, "is 'hif8', and activations is 'int8'", {"activations": "int8", "overrides": {"*": "hif8"}}),
        (ValueError, "beside float_head", {"float_head": True, "overrides": {"lm_head": "int4"}}),
        (TypeError, "overrides is a list", {"overrides": ["lm_head"]}),
        (TypeError, "a key of overrides is a int", {"overrides": {0: None}}),
        (TypeError, "rotate is a str", {"rotate": "no"}),
    ],
)
def test_a_bad_recipe_is_named_and_leaves_the_model_whole(kind, words, options):
    model = model_of("llama")
    before = logits(model)
    with pytest.raises(kind, match=words):
        convert(model, **options)
    assert torch.equal(logits(model), before)
