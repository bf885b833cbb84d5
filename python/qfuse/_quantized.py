"""Quantized tensors and packed weights."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from qfuse import _native
from qfuse._arrays import Array, empty, float_type_name, shape_of, type_name
from qfuse._errors import ArgumentError, flag
from qfuse._native import empty_numpy, empty_tensor, is_plain_tensor
from qfuse._schemes import CODE_TYPE_OF_ARRAY, Form, form_of, weight_form


def _for_pickle(array: Array) -> tuple[Array, Any]:
    """PyTorch cannot unpickle its one-byte float types, so they go as bytes, with the type to restore."""
    if isinstance(array, np.ndarray) or not array.is_floating_point() or array.element_size() > 1:
        return array, None
    return array.view(sys.modules["torch"].uint8), array.dtype


class Quantized:
    """Codes and their scales; an element's value is its code, less any zero point, times its scale. It wraps the arrays
    without copying.

    For codes of shape (..., r, k), `granularity` says what one scale covers, and so the shape of `scales`:

    - "tensor": one element
    - "row": (..., r) or (..., r, 1)
    - "block_1x32", "block_1x64", "block_1x128": (..., r, ceil(k / 32)), and so on
    - "block_128x128": (..., ceil(r / 128), ceil(k / 128)); for float8 the scales may be E8M0 or its bytes
    - "mx": (..., r, ceil(k / 32)), of E8M0 or its bytes

    `code_type` is "int8", "e4m3", "e5m2", "hifloat8", "e2m1" or "int4", and is needed only for codes given as uint8.
    FP4 ("e2m1") and int4, which runs from -8 to 7, have two codes in each byte, the first in the low half. `dtype` is
    the float type that the values stand for, which results made from them have by default.

    `zero_points` go with int8 and int4 codes. They are int8, in the codes' range, and have the shape of `scales`.
    `rotated` says that the codes stand for values to which `quantize`'s rotation was applied.
    """

    __slots__ = ("_dtype", "_form", "_parts")

    def __init__(
        self,
        codes: Array,
        scales: Array,
        granularity: str,
        *,
        code_type: str | None = None,
        dtype: object = "float32",
        zero_points: Array | None = None,
        rotated: bool = False,
    ) -> None:
        shape_of(codes, "codes")
        shape_of(scales, "scales")
        if zero_points is not None:
            shape_of(zero_points, "zero_points")
        stored = type_name(codes.dtype)
        own_type = code_type if stored == "uint8" else CODE_TYPE_OF_ARRAY.get(stored)
        if own_type is None or code_type not in (None, own_type):
            raise ArgumentError(
                f"codes has type {stored} and code_type is {code_type!r}, but codes must be uint8 with a code_type, "
                f"or have one of {', '.join(CODE_TYPE_OF_ARRAY)}"
            )
        self._form = form = form_of(own_type, granularity, rotated=flag("rotated", rotated))
        self._parts = (codes, scales, zero_points, form.numbers)
        self._dtype = float_type_name(dtype, "dtype")

    @property
    def codes(self) -> Array:
        return self._parts[0]

    @property
    def scales(self) -> Array:
        return self._parts[1]

    @property
    def zero_points(self) -> Array | None:
        return self._parts[2]

    @property
    def rotated(self) -> bool:
        return self._form.rotated

    @property
    def code_type(self) -> str:
        return self._form.code_type

    @property
    def granularity(self) -> str:
        return self._form.granularity

    @property
    def dtype(self) -> str:
        """The name of the float type that the values stand for."""
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """In elements, also for 4-bit codes."""
        shape = tuple(self.codes.shape)
        return (*shape[:-1], self._form.codes_per_byte * shape[-1]) if shape else shape

    def dequantize(self, dtype: object = None) -> Array:
        """The values, as float32, float16 or bfloat16, with any rotation undone."""
        result = empty(self.codes, self.shape, self._dtype if dtype is None else float_type_name(dtype, "dtype"))
        _native.dequantize(self._parts, result)
        return result

    def pack(self) -> Packed:
        """A copy of this (n, k) weight, laid out for this machine. `linear` gives the same bits with it, faster."""
        packed = Packed.__new__(Packed)
        packed._handle = _native.pack(self._parts)
        packed._shape = self.shape
        return packed

    def __reduce__(self) -> tuple[Callable[..., Quantized], tuple[Array, Array, str], tuple[Any, Any] | None]:
        """A pickle holds only public names, so that later versions can load it."""
        make = partial(
            Quantized, code_type=self.code_type, dtype=self._dtype, zero_points=self.zero_points, rotated=self.rotated
        )
        (codes, codes_dtype), (scales, scales_dtype) = _for_pickle(self.codes), _for_pickle(self.scales)
        dtypes = None if codes_dtype is None and scales_dtype is None else (codes_dtype, scales_dtype)
        return make, (codes, scales, self.granularity), dtypes

    def __setstate__(self, dtypes: tuple[Any, Any]) -> None:
        arrays = zip((self.codes, self.scales), dtypes, strict=True)
        codes, scales = (array if dtype is None else array.view(dtype) for array, dtype in arrays)
        self._parts = (codes, scales, *self._parts[2:])

    def __repr__(self) -> str:
        more = ", with zero points" * (self.zero_points is not None) + ", rotated" * self.rotated
        return f"<qfuse.Quantized {self.shape} {self._form.code_type}, a scale for each {self._form.granularity}{more}>"


class Packed:
    """A weight from `Quantized.pack`. It owns its memory and never changes. To save it, save the `Quantized`."""

    __slots__ = ("__weakref__", "_handle", "_shape")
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

    def __copy__(self) -> Packed:
        return self

    def __deepcopy__(self, memo: object) -> Packed:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Packed suits only this machine and cannot be saved; save the Quantized that it came from")

    def __repr__(self) -> str:
        return f"<qfuse.Packed {self._shape}>"


def wrap(codes: Array, scales: Array, form: Form, dtype: str, zero_points: Array | None = None) -> Quantized:
    """For arrays that need no check."""
    result = Quantized.__new__(Quantized)
    result._parts = (codes, scales, zero_points, form.numbers)
    result._form = form
    result._dtype = dtype
    return result


def _shapes(shape: tuple[int, ...], name: str, form: Form) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the codes and the scales."""
    if not shape or (form.codes_per_byte > 1 and shape[-1] % 2 != 0):
        raise ArgumentError(
            f"{name} has shape {shape}, but must have a last dimension, and for 4-bit codes an even one"
        )
    return (*shape[:-1], shape[-1] // form.codes_per_byte), _native.scales_shape(shape, form.numbers[1])


@lru_cache(256)
def _numpy_layout(shape: tuple[int, ...], dtype: object, name: str, form: Form) -> tuple[Any, ...]:
    """Working this out takes longer than a small call does."""
    return *_shapes(shape, name, form), np.dtype(form.codes_dtype), np.dtype(form.scales_dtype), type_name(dtype)


@lru_cache(256)
def _torch_layout(shape: tuple[int, ...], dtype: object, name: str, form: Form) -> tuple[Any, ...]:
    codes, scales = _shapes(tuple(shape), name, form)
    torch = sys.modules["torch"]
    return codes, scales, getattr(torch, form.codes_dtype), getattr(torch, form.scales_dtype), type_name(dtype)


def allocate(like: Array, name: str, form: Form) -> Quantized:
    """Room for the quantized form of the argument `like`."""
    if isinstance(like, np.ndarray):
        codes, scales, codes_dtype, scales_dtype, dtype = _numpy_layout(like.shape, like.dtype, name, form)
        return wrap(empty_numpy(codes, codes_dtype), empty_numpy(scales, scales_dtype), form, dtype)
    if is_plain_tensor(like):
        layout = _torch_layout(like.shape, like.dtype, name, form)
    else:
        # A traced tensor's sizes may be symbols, which cannot be hashed.
        layout = _torch_layout.__wrapped__(shape_of(like, name), like.dtype, name, form)
    codes, scales, codes_dtype, scales_dtype, dtype = layout
    return wrap(empty_tensor(like, codes, codes_dtype), empty_tensor(like, scales, scales_dtype), form, dtype)


def allocate_shaped(like: Array, shape: tuple[int, ...], form: Form, dtype: str) -> Quantized:
    """Room for a result of this shape, in arrays of the kind of `like`."""
    codes, scales = _shapes(shape, "the result", form)
    return wrap(empty(like, codes, form.codes_dtype), empty(like, scales, form.scales_dtype), form, dtype)


def quantize_to(values: Array, name: str, form: Form, largest: float | None = None) -> Quantized:
    result = allocate(values, name, form)
    if form.finds_zero_points:
        zero_points = empty(values, tuple(result.scales.shape), "int8")
        result = wrap(result.codes, result.scales, form, result.dtype, zero_points)
    _native.quantize(values, result._parts, largest)
    return result


def quantize(
    values: Array, scheme: str, *, granularity: str | None = None, largest: float | None = None, rotate: bool = False
) -> Quantized:
    """Quantizes float32, float16 or bfloat16 values; a weight has the shape (n, k).

    `scheme` is one of `SCHEMES`. `granularity` replaces the scheme's own: activations for "fp8_block" weights usually
    take "block_1x128". Codes round to nearest and saturate. What a scale covers gets a NaN scale if it is not finite.

    `largest` is the code to which a float scale takes the largest size that it covers: by default the type's largest,
    or 15 for "hif8". `rotate` first multiplies each 32 along k by a normalized Hadamard matrix, which spreads outliers;
    both sides of `linear` must have it, or neither.
    """
    form = weight_form(scheme, rotate)
    if granularity is not None:
        form = form_of(form.code_type, granularity, form.ceil_scales, form.rotated)
    return quantize_to(values, "values", form, largest)
