"""What NumPy and PyTorch do differently. PyTorch is used only once the caller has imported it."""

import sys
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  (gives NumPy the names of the small float types)
import numpy as np

from qfuse._errors import ArgumentError, wrong_kind
from qfuse._native import empty_numpy, empty_tensor, is_array

Array: TypeAlias = Any
"""A NumPy array or a PyTorch tensor."""

_FLOATS = ("float32", "float16", "bfloat16")


def shape_of(array: Array, name: str) -> tuple[int, ...]:
    if not is_array(array):
        raise wrong_kind(name, array, "a NumPy array or a PyTorch tensor")
    shape: tuple[int, ...] = tuple(array.shape)
    return shape


@cache
def type_name(dtype: object) -> str:
    """For a name, or a type of either library."""
    return getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")


def float_type_name(dtype: Any, name: str) -> str:
    try:
        found = type_name(dtype)
    except TypeError:
        raise wrong_kind(name, dtype, "a float type or its name") from None
    if found in _FLOATS:
        return found
    # NumPy has other spellings, such as "f4".
    with suppress(TypeError, ValueError, SyntaxError):
        if (spelled := np.dtype(dtype).name) in _FLOATS:
            return str(spelled)
    raise ArgumentError(f"{name} is {found}, but must be float32, float16 or bfloat16")


def empty(like: Array, shape: tuple[int, ...], dtype: str) -> Array:
    """A new row-major array of the kind of `like`, on its device."""
    if isinstance(like, np.ndarray):
        return empty_numpy(shape, dtype)
    return empty_tensor(like, shape, getattr(sys.modules["torch"], dtype))


def empty_like(like: Array) -> Array:
    """As `empty`, with the shape and type of `like`."""
    if isinstance(like, np.ndarray):
        return empty_numpy(like.shape, like.dtype)
    return empty_tensor(like, tuple(like.shape), like.dtype)
