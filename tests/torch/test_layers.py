import copy

import pytest
import torch
from simulation import BLOCKS, rounded
from tiny import error, normal, randomized
from torch import nn

import qfuse
from qfuse.torch import AddNormQuant, ColumnParallelLinear, RowParallelLinear

UP, DOWN, X = randomized(nn.Linear(70, 400)), randomized(nn.Linear(400, 70)), normal(2, 9, 70)
SQUARE = randomized(nn.Linear(70, 70))


def product(x, weight, scheme):
    return rounded(x, scheme) @ rounded(weight, scheme, weight=True).T


@pytest.mark.parametrize("scheme", qfuse.SCHEMES)
def test_three_uneven_ranks_compute_the_whole_layers(scheme):
    hidden = UP(X)

    def rank(comm):
        up, down = ColumnParallelLinear(UP, scheme, comm=comm), RowParallelLinear(DOWN, scheme, comm=comm)
        assert up.share == down.share
        return up.share, up(X), down(hidden[..., down.share], residual=X)

    shares, columns, sums = zip(*qfuse.run_ranks(rank, 3), strict=True)
    assert error(torch.cat(columns, -1), product(X, UP.weight, scheme) + UP.bias) < 1e-5
    # Blocks stay whole, so only a scale for a whole row depends on the split.
    parts = [slice(None)] if scheme in BLOCKS else shares
    exact = sum(product(hidden[..., part], DOWN.weight[:, part], scheme) for part in parts) + DOWN.bias + X
    assert error(sums[0], exact) < 1e-5
    assert all(torch.equal(one, sums[0]) for one in sums)


def test_the_int4_search_is_its_simulations_even_where_grids_tie():
    for weight in normal(20000, 512).split(250):  # about one group in 60,000 has two grids that are equally good
        assert torch.equal(qfuse.quantize(weight, "int4").dequantize(), rounded(weight, "int4", weight=True))


def _wrapped(scheme, **options):
    return lambda weight: qfuse.quantize(weight, scheme, **options)


@pytest.mark.parametrize(
    ("make", "activations"),
    [
        *((_wrapped(scheme), scheme) for scheme in ("int8", "int4", "fp8_e5m2", "fp8_block", "mxfp8", "mxfp4")),
        (_wrapped("int8", granularity="tensor"), "int8"),
        (_wrapped("int4", granularity="block_1x128"), "int4"),
        (lambda weight: qfuse.quantize(weight.numpy(), "int8_group"), "int8_group"),
    ],
)
def test_layers_keep_the_codes_of_a_quantized(make, activations):
    up, down, hidden = make(UP.weight), make(DOWN.weight), UP(X)
    # A group of 128 integers may be cut at any 32.
    options = {"multiple_of": 128 if activations == "fp8_block" else 32}

    def rank(comm):
        first = ColumnParallelLinear(up, comm=comm, bias=UP.bias, **options)
        second = RowParallelLinear(down, comm=comm, bias=DOWN.bias, **options)
        return second.share, first(X), second(hidden[..., second.share])

    shares, columns, sums = zip(*qfuse.run_ranks(rank, 3), strict=True)
    up, down = (torch.as_tensor(one.dequantize()) for one in (up, down))
    assert error(torch.cat(columns, -1), rounded(X, activations) @ up.T + UP.bias) < 1e-5
    assert error(sums[0], sum(rounded(hidden[..., s], activations) @ down[:, s].T for s in shares) + DOWN.bias) < 1e-5


def test_a_bias_counts_once():
    layer = nn.Linear(8, 3)
    nn.init.constant_(layer.bias, 100)
    results = qfuse.run_ranks(lambda comm: RowParallelLinear(layer, comm=comm)(torch.zeros(4)).tolist(), 2)
    assert results == [[100] * 3] * 2


@pytest.mark.parametrize("norm", [nn.LayerNorm(70, 0.1), nn.LayerNorm(70, bias=False), nn.RMSNorm(70)], ids=str)
def test_the_norm_is_its_float_modules(norm):
    residual = X.flip(0) + 1
    tokens, total = AddNormQuant(randomized(norm))(X, residual)
    assert torch.equal(total, X + residual)
    assert ((tokens.dequantize() - norm(total)).abs() <= 0.501 * tokens.scales[..., None]).all()


def test_the_int8_exchange_needs_calibration():
    layer = RowParallelLinear(DOWN, exchange="int8")
    with pytest.raises(qfuse.ArgumentError, match="calibrate"):
        layer(normal(5, 400))
    assert layer.calibrate(normal(300, 400)).clipped_sums == 0
    assert 0 < error(layer(normal(5, 400)), RowParallelLinear(DOWN)(normal(5, 400))) < 0.02


def test_calibration_in_a_loop_widens_or_warns():
    large, small = 30 * normal(50, 400), normal(60, 400)
    layer, exact = RowParallelLinear(DOWN, exchange="int8"), RowParallelLinear(DOWN)
    for batch in (large, small):
        layer.calibrate(batch, widen=True)
    assert error(layer(large), exact(large)) < 0.02
    with pytest.warns(UserWarning, match="widen=True"):
        layer.calibrate(small)
    assert error(layer(small), exact(small)) < 0.02 < 0.5 < error(layer(large), exact(large))


def test_the_int8_exchange_turns_nan_into_zero():
    layer, x = RowParallelLinear(DOWN, exchange="int8"), torch.full((1, 400), torch.nan)
    layer.calibrate(normal(5, 400))
    assert torch.equal(layer(x)[0], DOWN.bias)
    assert RowParallelLinear(DOWN)(x).isnan().all()


def test_float16_partial_results_can_overflow_where_their_sum_would_not():
    layer, x = nn.Linear(2, 1, bias=False).half(), torch.tensor([300, -300]).half()
    nn.init.constant_(layer.weight, 300)
    assert RowParallelLinear(layer)(x) == 0
    sums = qfuse.run_ranks(lambda comm: RowParallelLinear(layer, comm=comm)(x[comm.rank, None]), 2)
    assert not sums[0].isfinite()


@pytest.mark.parametrize("kind", [RowParallelLinear, ColumnParallelLinear])
@pytest.mark.parametrize(
    "bad", [torch.ones(200, dtype=torch.float64), torch.ones(7), "text"], ids=["type", "size", "kind"]
)
def test_a_rank_with_a_bad_input_fails_its_peer(kind, bad):
    first, second = qfuse.Communicator.for_threads(2)
    with pytest.raises((qfuse.ArgumentError, TypeError)):
        kind(DOWN, comm=first)(bad)
    for comm in (first, second):
        with pytest.raises(qfuse.RankError, match="rank 0"):
            RowParallelLinear(DOWN, comm=comm)(torch.ones(200))


@pytest.mark.parametrize(
    "branch",
    [
        lambda x: ColumnParallelLinear(SQUARE)(x),
        lambda x: RowParallelLinear(SQUARE)(x.tanh() * 2),
        lambda x: RowParallelLinear(SQUARE)(X, residual=x),
        lambda x: AddNormQuant(nn.LayerNorm(70))(X, x)[1],
    ],
)
def test_a_gradient_that_lacks_a_layers_part_gives_a_warning(branch, recwarn):
    x = X.clone().requires_grad_()
    y, head = branch(x), nn.Linear(70, 1)
    head(y).sum().backward()
    assert head.bias.grad == 18 and y.numpy().shape == X.shape and not recwarn
    with pytest.warns(UserWarning, match="pass no gradient"):
        (x + y).sum().backward()


def test_a_layer_can_be_copied_and_cast():
    layer = RowParallelLinear(UP, comm=qfuse.Communicator.for_threads(1)[0])
    result = copy.deepcopy(layer).bfloat16()(X.bfloat16())
    assert result.dtype == torch.bfloat16
    assert error(result, layer(X)) < 0.02


@pytest.mark.parametrize(
    ("kind", "words", "call"),
    [
        (ValueError, "5 ranks, but 400 .* at most 4", lambda comm: RowParallelLinear(DOWN, "fp8_block", comm=comm)),
        (ValueError, "runs of 200", lambda comm: ColumnParallelLinear(UP, comm=comm, multiple_of=200)),
        (ValueError, "multiple_of is 0", lambda _: ColumnParallelLinear(UP, multiple_of=0)),
        (ValueError, "scheme is 'int3'", lambda _: ColumnParallelLinear(UP, "int3")),
        (ValueError, "exchange is 'fp4'", lambda _: RowParallelLinear(UP, exchange="fp4")),
        (ValueError, "exchange is 'plain'", lambda _: RowParallelLinear(UP).calibrate(X)),
        (ValueError, "last size must be 400", lambda _: RowParallelLinear(DOWN)(X)),
        (ValueError, "weight of one dimension", lambda _: AddNormQuant(nn.LayerNorm((2, 3)))),
        (ValueError, "has int4 codes", lambda _: ColumnParallelLinear(qfuse.quantize(UP.weight, "int4"), "mxfp4")),
        (ValueError, "not rotated", lambda _: ColumnParallelLinear(qfuse.quantize(UP.weight, "int8"), rotate=True)),
        (ValueError, "bias has shape", lambda _: RowParallelLinear(qfuse.quantize(UP.weight, "int8"), bias=DOWN.bias)),
        (ValueError, "only with a Quantized", lambda _: ColumnParallelLinear(UP, bias=UP.bias)),
        (
            ValueError,
            "cut at 80, but can be only at multiples of 32",
            lambda comm: RowParallelLinear(qfuse.quantize(DOWN.weight, "mxfp8"), comm=comm, multiple_of=1),
        ),
        (TypeError, "linear is a ReLU", lambda _: ColumnParallelLinear(nn.ReLU())),
        (TypeError, "norm is a GroupNorm", lambda _: AddNormQuant(nn.GroupNorm(1, 4))),
        (TypeError, "comm is a int", lambda _: RowParallelLinear(UP, comm=2)),
        (qfuse.Error, "cannot be saved", lambda _: ColumnParallelLinear(UP).state_dict()),
    ],
)
def test_a_bad_argument_is_named(kind, words, call):
    with pytest.raises(kind, match=words):
        call(qfuse.Communicator.for_threads(5)[0])
