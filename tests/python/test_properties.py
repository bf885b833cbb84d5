"""Odd strides, types and shapes give the right result or a clear exception."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import BF16, assert_product, normalize, values, wide

import qfuse

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=400)
FLOATS = [np.float32, np.float16, BF16]
FOUR_BITS = ("mxfp4", "int4")
schemes = st.sampled_from(qfuse.SCHEMES)
shapes = st.lists(st.sampled_from([2, 1, 3, 6, 34, 0]), max_size=3).map(tuple)


@st.composite
def relaid(draw, array):
    """The same values with other strides, perhaps unaligned."""
    steps = [draw(st.sampled_from([1, 1, 1, 2, 3, 1, 1, -1])) for _ in array.shape]
    order = draw(st.permutations(range(array.ndim)))
    sizes = [array.shape[axis] * abs(steps[axis]) for axis in order]
    offset = draw(st.integers(0, 1))
    room = np.zeros(int(np.prod(sizes)) * array.itemsize + offset, np.uint8)[offset:].view(array.dtype)
    view = room.reshape(sizes).transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    return view


def normal(shape, dtype):
    return np.asarray(np.random.default_rng(len(shape)).standard_normal(shape)).astype(dtype)


def runs_backwards(*arrays):
    axes = (axis for a in arrays if a.size > 0 for axis in zip(a.shape, a.strides, strict=True))
    return any(stride < 0 and size > 1 for size, stride in axes)


def outcome(call):
    try:
        return call()
    except qfuse.ArgumentError as error:
        assert ", but " in str(error) or "must" in str(error)
        return None


@seeded
@given(st.data(), shapes, st.sampled_from([*FLOATS, np.float64, np.int8, np.bool_]), schemes)
def test_quantize(data, shape, dtype, scheme):
    plain = normal(shape, dtype)
    odd = data.draw(relaid(plain))
    result = outcome(lambda: qfuse.quantize(odd, scheme))
    fits = len(shape) >= (2 if scheme == "fp8_block" else 1) and (scheme not in FOUR_BITS or shape[-1] % 2 == 0)
    assert (result is not None) == (dtype in FLOATS and fits and not runs_backwards(odd))
    if result is not None:
        np.testing.assert_array_equal(values(result), values(qfuse.quantize(plain, scheme)))
        np.testing.assert_array_equal(result.dequantize("float32"), values(result).astype(np.float32))


@seeded
@given(st.data(), shapes, st.sampled_from([2, 34, 130]), st.integers(1, 20), schemes, st.sampled_from(FLOATS))
def test_linear(data, rows, k, n, scheme, dtype):
    def odd(shape, scheme, granularity=None):
        q = qfuse.quantize(normal(shape, np.float32), scheme, granularity=granularity)
        codes, scales = data.draw(relaid(q.codes)), data.draw(relaid(q.scales))
        return qfuse.Quantized(codes, scales, q.granularity, code_type=q.code_type, zero_points=q.zero_points)

    x = odd((*rows, k), "int8_group" if scheme == "int4" else scheme, "block_1x128" if scheme == "fp8_block" else None)
    weight = odd((n, k), scheme)
    out = data.draw(relaid(np.full((*rows, n), 7, dtype)))
    if outcome(lambda: qfuse.linear(x, weight, out=out)) is None:
        assert (out == 7).all()
        assert (
            scheme in FOUR_BITS
            or 1 not in weight.codes.strides
            or runs_backwards(x.codes, x.scales, weight.codes, weight.scales, out)
        )
    else:
        assert_product(out, values(x), values(weight))


@seeded
@given(st.data(), shapes, st.sampled_from(FLOATS), st.sampled_from([0, 0, 0, 1]))
def test_add_norm_quant(data, shape, dtype, excess):
    x = data.draw(relaid(normal(shape, dtype)))
    gamma = data.draw(relaid(normal(tuple(size + excess for size in shape[-1:]), dtype)))
    result = outcome(lambda: qfuse.add_norm_quant(x, gamma, residual=x))
    assert (result is not None) == (shape != () and excess == 0 and not runs_backwards(x, gamma))
    if result is not None and x.size > 0:
        q, total = result
        np.testing.assert_array_equal(total, x + x)
        assert (abs(values(q) - normalize(2 * wide(x), wide(gamma))) <= 0.501 * q.scales[..., None]).all()
