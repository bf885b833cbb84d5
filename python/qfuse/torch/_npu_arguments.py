"""Checks of single arguments of torch_npu's functions."""

from collections.abc import Collection

import torch
from torch import Tensor

from qfuse._arrays import type_name
from qfuse._errors import ArgumentError

# A dtype code is PyTorch's ScalarType, which is what a torch.dtype arrives as, or else 256 + CANN's aclDataType.
_DTYPE_CODES = {
    "uint8": (0, 260),
    "int8": (1, 258),
    "int64": (4, 265),
    "uint64": (29, 266),
    "float16": (5, 257),
    "float32": (6, 256),
    "bfloat16": (15, 283),
    "hifloat8": (290,),
    "float8_e5m2": (23, 291),
    "float8_e4m3fn": (24, 292),
    "float8_e8m0fnu": (44, 293),
    "float4_e2m1fn_x2": (45, 296),
}
_TYPE_OF_CODE = {code: name for name, codes in _DTYPE_CODES.items() for code in codes}


def expect(name: str, value: object, allowed: Collection[object], reason: str = "") -> None:
    if value not in allowed:
        raise ArgumentError(f"{name} is {value}, but must be {' or '.join(map(str, dict.fromkeys(allowed)))}{reason}")


def expect_absent(reason: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ArgumentError(f"{name} is given, but must be None {reason}")


def expect_shape(name: str, tensor: Tensor, *shapes: tuple[int, ...]) -> None:
    expect(f"the shape of {name}", tuple(tensor.shape), shapes)


def expect_tensor(name: str, tensor: Tensor | None, dtype: torch.dtype, *shapes: tuple[int, ...]) -> None:
    if tensor is not None:
        expect(f"the type of {name}", tensor.dtype, [dtype])
        expect_shape(name, tensor, *shapes)


def type_of_code(name: str, code: int, allowed: Collection[str]) -> str:
    if _TYPE_OF_CODE.get(code) not in allowed:
        codes = [f"{_DTYPE_CODES[one][-1]} ({one})" for one in allowed]
        raise ArgumentError(f"{name} is {_TYPE_OF_CODE.get(code, code)}, but must be {' or '.join(codes)}")
    return _TYPE_OF_CODE[code]


def held_type(name: str, tensor: Tensor, code: int | None, in_bytes: Collection[str]) -> str:
    """A dtype code may say that a tensor of bytes holds one of the types `in_bytes`."""
    own = type_name(tensor.dtype)
    if code is None:
        return own
    others = in_bytes if tensor.element_size() == 1 else []
    return type_of_code(f"{name}_dtype", code, [one for one in _DTYPE_CODES if one == own or one in others])
