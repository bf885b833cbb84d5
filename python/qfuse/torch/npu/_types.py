"""torch_npu's dtype codes, and tensors with the CANN type that they hold."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from qfuse._errors import ArgumentError


class AclType(IntEnum):
    """CANN's aclDataType, under PyTorch's names or else torch_npu's."""

    float32 = 0
    float16 = 1
    int8 = 2
    int32 = 3
    uint8 = 4
    int16 = 6
    int64 = 9
    uint64 = 10
    float64 = 11
    bool = 12
    bfloat16 = 27
    int4 = 29
    hifloat8 = 34
    float8_e5m2 = 35
    float8_e4m3fn = 36
    float8_e8m0fnu = 37
    float4_e2m1fn_x2 = 40
    float4_e1m2fn_x2 = 41


# A dtype code is this plus an AclType, or else PyTorch's ScalarType, which is what a torch.dtype arrives as.
FIRST_NPU_CODE = 256
_TYPE_OF_CODE = {FIRST_NPU_CODE + one: one for one in AclType} | {
    0: AclType.uint8,
    1: AclType.int8,
    3: AclType.int32,
    4: AclType.int64,
    5: AclType.float16,
    6: AclType.float32,
    12: AclType.int8,  # torch.qint8
    13: AclType.uint8,
    14: AclType.int32,
    15: AclType.bfloat16,
    16: AclType.int4,
    23: AclType.float8_e5m2,
    24: AclType.float8_e4m3fn,
    29: AclType.uint64,
    44: AclType.float8_e8m0fnu,
    45: AclType.float4_e2m1fn_x2,
}
_FOUR_BITS = (AclType.int4, AclType.float4_e2m1fn_x2, AclType.float4_e1m2fn_x2)
_IN_BYTES = (AclType.hifloat8, AclType.float8_e8m0fnu, *_FOUR_BITS)


class Typed(NamedTuple):
    """In a 4-bit type, each byte holds two elements along `paired_axis`."""

    tensor: Tensor
    type: AclType
    paired_axis: int = -1

    @property
    def shape(self) -> list[int]:
        return resized(self.tensor.shape, self.paired_axis, lambda size: size * self.per_byte)

    @property
    def strides(self) -> list[int]:
        strides = [stride * self.per_byte for stride in self.tensor.stride()]
        return resized(strides, self.paired_axis, lambda stride: stride // self.per_byte)

    @property
    def per_byte(self) -> int:
        return 2 if self.type in _FOUR_BITS else 1


def resized(shape: Sequence[int], axis: int, change: Callable[[int], int]) -> list[int]:
    """An axis that is not there changes nothing, so that the C API gets to refuse the call."""
    return [change(size) if axis in (index, index - len(shape)) else size for index, size in enumerate(shape)]


def type_of_code(name: str, code: int) -> AclType:
    if code not in _TYPE_OF_CODE:
        raise ArgumentError(f"{name} is {code}, but must be a torch.dtype that CANN has, or one of torch_npu's")
    return _TYPE_OF_CODE[code]


def own_type(tensor: Tensor) -> AclType:
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in AclType.__members__:
        raise ArgumentError(f"a tensor has type {name}, which no CANN operator takes")
    return AclType[name]


def typed(name: str, tensor: Tensor, code: int | None, paired_axis: int = -1) -> Typed:
    """A dtype code may say that a tensor of bytes holds a type which PyTorch lacks."""
    own = own_type(tensor)
    held = own if code is None else type_of_code(f"{name}_dtype", code)
    if held != own and (held not in _IN_BYTES or tensor.element_size() != 1):
        raise ArgumentError(f"{name}_dtype is {held.name}, but {name} has type {own.name}")
    result = Typed(tensor, held, paired_axis)
    paired = result.per_byte == 2 and tensor.dim() >= -paired_axis and tensor.shape[paired_axis] > 1
    if paired and tensor.stride(paired_axis) != 1:
        raise ArgumentError(f"{name} has strides {tensor.stride()}, but in 4 bits that of axis {paired_axis} must be 1")
    return result


def empty(like: Tensor, shape: Sequence[int], held: AclType) -> Typed:
    """An output with this many elements."""
    if held in _FOUR_BITS:
        shape = resized(shape, -1, lambda size: (size + 1) // 2)
    return Typed(like.new_empty(shape, dtype=torch.uint8 if held in _IN_BYTES else getattr(torch, held.name)), held)


def empty_mx(like: Tensor, held: AclType, axis: int = -1) -> tuple[Typed, Typed]:
    """The codes for a tensor, and their scales."""
    pairs = resized(like.shape, axis, lambda size: (size + 63) // 64)
    return empty(like, like.shape, held), empty(like, [*pairs, 2], AclType.float8_e8m0fnu)
