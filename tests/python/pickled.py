"""A small `Quantized` of every code and scale type, for NumPy or PyTorch.

The files in release_0_1/ hold these as that release saved them, so none may change:

- numpy.pickle: `pickle.dumps(samples(np))`
- torch.pickle: the same for PyTorch, without those with one-byte floats, whose pickles could not be opened
- torch.pt: `torch.save(samples(torch), ...)`

Those in release_0_2/ hold `integer_samples` in the same three ways, with none left out.
"""

from pathlib import Path

import numpy as np

import qfuse

SAVED = Path(__file__).with_name("release_0_1")
SAVED_0_2 = Path(__file__).with_name("release_0_2")


def samples(library):
    def array(numbers, dtype):
        """Each number is the value of a scale in a float type, and else a byte."""
        kind = np.dtype(dtype) if library is np else getattr(library, dtype)
        if kind.itemsize == 1:
            return library.asarray(numbers, dtype=library.uint8).view(kind)
        return library.asarray(numbers, dtype=kind)

    def one(code_type, codes, granularity, scales):
        steps = [[126], [129]] if granularity == "mx" else [0.5, 4]
        parts = array([[1, 2, 3, 4], [40, 50, 60, 70]], codes), array(steps, scales)
        return qfuse.Quantized(*parts, granularity, code_type=code_type, dtype="float16")

    kinds = [
        ("int8", "int8", "row", "float32"),
        ("int8", "int8", "row", "float16"),
        ("e4m3", "float8_e4m3fn", "row", "bfloat16"),
        ("e5m2", "float8_e5m2", "row", "float32"),
        ("hifloat8", "uint8", "row", "bfloat16"),
        ("e4m3", "float8_e4m3fn", "mx", "float8_e8m0fnu"),
        ("e5m2", "uint8", "mx", "float8_e8m0fnu"),
        ("e2m1", "uint8", "mx", "uint8"),
        ("e2m1", "uint8" if library is np else "float4_e2m1fn_x2", "mx", "float8_e8m0fnu"),
    ]
    return {kind: one(*kind) for kind in kinds}


def integer_samples(library):
    """With groups, zero points and the rotation, and with FP8 codes, whose tensors a pickle holds as bytes."""
    codes, signed, unsigned = (library.asarray(np.arange(128, dtype=kind).reshape(2, 64)) for kind in "BbB")
    scales = library.asarray([[0.5, 4], [2, 1]], dtype=library.float16)
    zero_points = library.asarray([[-8, 7], [0, 3]], dtype=library.int8)
    float8 = unsigned[:1].view(np.dtype("float8_e4m3fn") if library is np else library.float8_e4m3fn)
    return {
        "int4": qfuse.Quantized(codes, scales, "block_1x64", code_type="int4", zero_points=zero_points),
        "int8": qfuse.Quantized(signed, scales, "block_1x32", zero_points=zero_points, rotated=True),
        "e4m3": qfuse.Quantized(float8, scales[0, :1], "row", dtype="bfloat16", rotated=True),
    }


def facts_of(quantized):
    """Everything that can be asked of it."""
    types = [(type(array), array.dtype, tuple(array.shape)) for array in (quantized.codes, quantized.scales)]
    return types, quantized.code_type, quantized.granularity, quantized.dtype, quantized.dequantize().tolist()


def assert_same(found, expected):
    assert list(found) == list(expected)
    for kind, quantized in expected.items():
        assert facts_of(found[kind]) == facts_of(quantized), kind
