"""Plain NumPy versions of what the package computes."""

import en_dtypes
import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
TYPES = {
    "int8": np.int8,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "hifloat8": en_dtypes.hifloat8,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "int4": ml_dtypes.int4,
}


def wide(array):
    return np.asarray(array).astype(np.float32).astype(np.float64)


def code_values(codes, code_type):
    codes = np.ascontiguousarray(codes).view(np.uint8)
    if code_type in ("e2m1", "int4"):
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], 2 * codes.shape[-1])
    return wide(codes.view(TYPES[code_type]))


def values(quantized):
    """Of a rotated tensor, the rotated values."""
    codes = code_values(quantized.codes, quantized.code_type)

    def spread(per_group):
        if quantized.granularity in ("tensor", "row"):
            return per_group.reshape((*codes.shape[:-1], 1) if quantized.granularity == "row" else 1)
        rows, depth = (1, 32) if quantized.granularity == "mx" else map(int, quantized.granularity[6:].split("x"))
        if rows > 1:
            per_group = per_group.repeat(rows, -2)[..., : codes.shape[-2], :]
        return per_group.repeat(depth, -1)[..., : codes.shape[-1]]

    scales = quantized.scales
    if scales.itemsize == 1:
        scales = scales.view(ml_dtypes.float8_e8m0fnu)
    if quantized.zero_points is not None:
        codes = codes - spread(wide(quantized.zero_points))
    return codes * spread(wide(scales))


def assert_product(result, x, weight):
    """Within the error of any order of fp32 sums, and then of rounding to the result's type."""
    exact = x @ weight.T
    bound = (x.shape[-1] + 8) * 2.0**-24 * (abs(x) @ abs(weight.T))
    bound += abs(exact) * float(ml_dtypes.finfo(result.dtype).eps) + float(
        ml_dtypes.finfo(result.dtype).smallest_subnormal
    )
    assert result.shape == exact.shape
    assert (abs(wide(result) - exact) <= bound).all()


def normalize(x, gamma, beta=0.0, *, rms=False):
    centred = x if rms else x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gamma + beta
