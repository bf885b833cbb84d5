"""Quantized tensors and packed weights."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from qfuse import _native
from qfuse._arrays import Array, empty, float_type_name, shape_of, type_name
from qfuse._errors import ArgumentError, choice


class _CodeType(NamedTuple):
    number: int  # in qfuse::DataType
    storage: str


_CODE_TYPES = {
    "int8": _CodeType(4, "int8"),
    "e4m3": _CodeType(12, "float8_e4m3fn"),
    "e5m2": _CodeType(13, "float8_e5m2"),
    "hifloat8": _CodeType(14, "uint8"),
    "e2m1": _CodeType(15, "uint8"),
}
_CODE_TYPE_OF_ARRAY = {
    "int8": "int8",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "hifloat8": "hifloat8",
    "float4_e2m1fn_x2": "e2m1",
}
_GRANULARITIES = {"tensor": 0, "row": 1, "block_1x128": 2, "block_128x128": 3, "mx": 4}
_SCHEMES = {
    "int8": ("int8", "row"),
    "fp8_e4m3": ("e4m3", "row"),
    "fp8_e5m2": ("e5m2", "row"),
    "hif8": ("hifloat8", "row"),
    "fp8_block": ("e4m3", "block_128x128"),
    "mxfp8": ("e4m3", "mx"),
    "mxfp4": ("e2m1", "mx"),
}

SCHEMES: tuple[str, ...] = tuple(_SCHEMES)
"""The names of the quantization schemes."""


class Quantized:
    """Codes and their scales; an element's value is its code times its scale. It wraps the arrays without copying.

    For codes of shape (..., r, k), `granularity` says what one scale covers, and so the shape of `scales`:

    - "tensor": one element
    - "row": (..., r) or (..., r, 1)
    - "block_1x128": (..., r, ceil(k / 128))
    - "block_128x128": (..., ceil(r / 128), ceil(k / 128))
    - "mx": (..., r, ceil(k / 32)), of E8M0 or its bytes

    `code_type` is "int8", "e4m3", "e5m2", "hifloat8" or "e2m1", and is needed only for codes given as uint8.
    FP4 ("e2m1") has two codes in each byte, the first in the low half. `dtype` is the float type that the values
    stand for, which results made from them have by default.
    """

    __slots__ = ("_code_type", "_dtype", "_granularity", "_parts")

    def __init__(
        self, codes: Array, scales: Array, granularity: str, *, code_type: str | None = None, dtype: object = "float32"
    ) -> None:
        shape_of(codes, "codes")
        shape_of(scales, "scales")
        stored = type_name(codes.dtype)
        own_type = code_type if stored == "uint8" else _CODE_TYPE_OF_ARRAY.get(stored)
        if own_type is None or code_type not in (None, own_type):
            raise ArgumentError(
                f"codes has type {stored} and code_type is {code_type!r}, but codes must be uint8 with a code_type, "
                f"or have one of {', '.join(_CODE_TYPE_OF_ARRAY)}"
            )
        self._adopt(codes, scales, own_type, granularity, float_type_name(dtype, "dtype"))

    def _adopt(self, codes: Array, scales: Array, code_type: str, granularity: str, dtype: str) -> None:
        number = choice("code_type", code_type, _CODE_TYPES).number
        self._parts = (codes, scales, number, choice("granularity", granularity, _GRANULARITIES))
        self._code_type = code_type
        self._granularity = granularity
        self._dtype = dtype

    @property
    def codes(self) -> Array:
        return self._parts[0]

    @property
    def scales(self) -> Array:
        return self._parts[1]

    @property
    def code_type(self) -> str:
        return self._code_type

    @property
    def granularity(self) -> str:
        return self._granularity

    @property
    def dtype(self) -> str:
        """The name of the float type that the values stand for."""
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """In elements, also for FP4."""
        shape = tuple(self.codes.shape)
        return (*shape[:-1], 2 * shape[-1]) if self._code_type == "e2m1" and shape else shape

    def dequantize(self, dtype: object = None) -> Array:
        """The values, as float32, float16 or bfloat16."""
        result = empty(self.codes, self.shape, self._dtype if dtype is None else float_type_name(dtype, "dtype"))
        _native.dequantize(self._parts, result)
        return result

    def pack(self) -> Packed:
        """A copy of this (n, k) weight, laid out for this machine. `linear` gives the same bits with it, faster."""
        packed = Packed.__new__(Packed)
        packed._handle = _native.pack(self._parts)
        packed._shape = self.shape
        return packed

    def __repr__(self) -> str:
        return f"<qfuse.Quantized {self.shape} {self._code_type}, a scale for each {self._granularity}>"


class Packed:
    """A weight from `Quantized.pack`. It owns its memory and never changes. To save it, save the `Quantized`."""

    __slots__ = ("_handle", "_shape")
    _handle: _native.Packed
    _shape: tuple[int, ...]

    def __init__(self) -> None:
        raise TypeError("a Packed comes from Quantized.pack()")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return self._handle.bytes()

    def __deepcopy__(self, memo: object) -> Packed:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Packed suits only this machine and cannot be saved; save the Quantized that it came from")

    def __repr__(self) -> str:
        return f"<qfuse.Packed {self._shape}>"


def _scales_shape(shape: tuple[int, ...], granularity: str) -> tuple[int, ...]:
    if granularity == "row":
        return shape[:-1]
    if granularity == "mx":
        return (*shape[:-1], (shape[-1] + 31) // 32)
    if granularity == "block_1x128":
        return (*shape[:-1], (shape[-1] + 127) // 128)
    if granularity == "block_128x128":
        return (*shape[:-2], *((size + 127) // 128 for size in shape[-2:]))
    return (1,)


def per_token_granularity(scheme: str) -> str:
    """For activations that meet weights in this scheme."""
    granularity = choice("scheme", scheme, _SCHEMES)[1]
    return "block_1x128" if granularity == "block_128x128" else granularity


def allocate(like: Array, name: str, scheme: str, granularity: str | None) -> Quantized:
    """Room for the quantized form of the argument `like`."""
    shape = shape_of(like, name)
    code_type, usual = choice("scheme", scheme, _SCHEMES)
    granularity = usual if granularity is None else granularity
    if not shape or (code_type == "e2m1" and shape[-1] % 2 != 0):
        raise ArgumentError(f"{name} has shape {shape}, but must have a last dimension, and for FP4 an even one")
    stored_shape = (*shape[:-1], shape[-1] // 2) if code_type == "e2m1" else shape
    codes = empty(like, stored_shape, _CODE_TYPES[code_type].storage)
    scales = empty(like, _scales_shape(shape, granularity), "uint8" if granularity == "mx" else "float32")
    result = Quantized.__new__(Quantized)
    result._adopt(codes, scales, code_type, granularity, type_name(like.dtype))
    return result


def quantize(values: Array, scheme: str, *, granularity: str | None = None) -> Quantized:
    """Quantizes float32, float16 or bfloat16 values; a weight has the shape (n, k).

    `scheme` is one of `SCHEMES`. `granularity` replaces the scheme's own: activations for "fp8_block" weights usually
    take "block_1x128". Codes round to nearest and saturate. What a scale covers gets a NaN scale if it is not finite.
    """
    result = allocate(values, "values", scheme, granularity)
    _native.quantize(values, result._parts)
    return result
