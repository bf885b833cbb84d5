"""The fused calls, beside the separate ones."""

import math

import ml_dtypes
import numpy as np
import pytest

import qfuse

EXACT = {
    "gelu": np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
}
GATES = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tokens_for(x, scheme, rotate=False):
    return qfuse.add_norm_quant(x, np.ones(x.shape[-1], x.dtype), scheme=scheme, rotate=rotate)[0]


@pytest.mark.parametrize("activation", [*EXACT, *GATES])
@pytest.mark.parametrize(("scheme", "rotate"), [("int8", False), ("int4", False), ("int8", True), ("int8_group", True)])
def test_an_activation_is_quantized_to_within_half_a_step(activation, scheme, rotate):
    x, bias = tokens_for(normal(1, 2, 3, 64), scheme, rotate), normal(2, 200)
    weight = qfuse.quantize(normal(3, 200, 64) / 8, scheme, rotate=rotate).pack()
    product = qfuse.linear(x, weight, bias=bias).astype(np.float64)
    if activation in GATES:
        exact = EXACT[GATES[activation]](product[..., :100]) * product[..., 100:]
    else:
        exact = EXACT[activation](product)
    result = qfuse.linear_act_quant(x, weight, activation, scheme, bias, rotate=rotate)
    expected = qfuse.quantize(exact.astype(np.float32), "int8", granularity=result.granularity, rotate=rotate)
    assert (result.shape, result.granularity, result.rotated) == (exact.shape, x.granularity, rotate)
    np.testing.assert_allclose(result.scales, expected.scales, rtol=1e-5)
    # A value at a tie may round either way.
    assert np.abs(result.codes - expected.codes).max() <= 1
    assert (result.codes != expected.codes).mean() < 0.01


@pytest.mark.parametrize("split_rows", [False, True])
@pytest.mark.parametrize("scheme", qfuse.SCHEMES)
def test_the_norm_has_the_bits_of_two_calls_on_each_rank(scheme, split_rows):
    gamma, residual = (normal(seed, *shape).astype(ml_dtypes.bfloat16) for seed, shape in [(1, [96]), (2, [2, 4, 96])])

    def rank(comm):
        x = tokens_for(normal(comm.rank, 2, 4, 64).astype(ml_dtypes.bfloat16), scheme)
        weight, own = qfuse.quantize(normal(comm.rank, 96, 64), scheme), qfuse.own_rows(8, comm)
        output = qfuse.linear(x, weight, bias=gamma, comm=comm)
        expected, total = qfuse.add_norm_quant(output, gamma, residual=residual, scheme=scheme, norm="rms")
        given = residual.reshape(8, 96)[own] if split_rows and comm.rank > 0 else residual
        options = {"residual": given, "bias": gamma, "comm": comm, "scheme": scheme, "split_rows": split_rows}
        result, found = qfuse.linear_add_norm_quant(x, weight, gamma, **options)
        assert (result.codes.tobytes(), result.scales.tobytes()) == (
            expected.codes.tobytes(),
            expected.scales.tobytes(),
        )
        np.testing.assert_array_equal(found, total.reshape(8, 96)[own] if split_rows else total, strict=True)
        return own

    assert qfuse.run_ranks(rank, 3) == [slice(0, 3), slice(3, 6), slice(6, 8)]


def test_a_gate_without_its_partner_is_refused():
    q = qfuse.quantize(normal(1, 3, 32), "int8")
    with pytest.raises(qfuse.ArgumentError, match="weight has 3 rows, but for swiglu must have an even number"):
        qfuse.linear_act_quant(q, q)
    with pytest.raises(qfuse.ArgumentError, match=r"bias has shape \(2\), but must have \(3\)"):
        qfuse.linear_act_quant(q, q, "relu", bias=normal(1, 2))


def test_no_rows_give_no_rows():
    x, weight = qfuse.quantize(normal(1, 0, 32), "int8"), qfuse.quantize(normal(1, 4, 32), "int8")
    assert qfuse.linear_act_quant(x, weight).shape == (0, 2)

    def rank(comm):
        return [one.shape for one in qfuse.linear_add_norm_quant(x, weight, normal(1, 4), comm=comm, split_rows=True)]

    assert qfuse.run_ranks(rank, 2) == [[(0, 4), (0, 4)]] * 2
