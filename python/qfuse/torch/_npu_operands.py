"""Turns the matrices and scales of `npu_mm_all_reduce_base` into quantized tensors, by CANN's rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from qfuse._arrays import type_name
from qfuse._errors import ArgumentError
from qfuse._quantized import Quantized
from qfuse._schemes import CODE_TYPE_OF_ARRAY
from qfuse.torch._npu_arguments import expect, expect_shape, expect_tensor, held_type

_FP8 = ("float8_e4m3fn", "float8_e5m2")
_FP4 = "float4_e2m1fn_x2"
_E8M0 = "float8_e8m0fnu"
_MOST_ELEMENTS = 65535
PACKED_SCALE_BITS = 0xFFFFE000


def _blocks(size: int, length: int) -> int:
    return -(-size // length)


def _check_group_sizes(given: Sequence[int], wanted: list[int], sizes: list[int], scales: list[int]) -> None:
    """A size of 0 is inferred, by a division that must be exact."""
    for field, length, size, count in zip(given or [0, 0, 0], wanted, sizes, scales, strict=True):
        if field != length and (field != 0 or size != length * count):
            raise ArgumentError(f"group_sizes is {list(given) or None}, but for these shapes must be {wanted}")


@dataclass
class Operands:
    x1: Tensor
    x2: Tensor
    x1_dtype: int | None
    x2_dtype: int | None

    def __post_init__(self) -> None:
        x1, x2 = self.x1, self.x2
        self.type = held_type("x1", x1, self.x1_dtype, ["hifloat8", _FP4])
        self._x2_type = held_type("x2", x2, self.x2_dtype, ["hifloat8", _FP4])
        expect("the type of x1", self.type, CODE_TYPE_OF_ARRAY, "; qfuse has only the fully quantized cases")
        expect("the type of x2", self._x2_type, _FP8 if self.type in _FP8 else [self.type], " to go with x1")
        expect("the number of dimensions of x1", x1.dim(), [2, 3])
        expect("the number of dimensions of x2", x2.dim(), [2])
        self.m, self.n = math.prod(x1.shape[:-1]), x2.shape[1]
        self.k = x1.shape[-1] * (2 if self.type == _FP4 else 1)
        expect_shape("x2", x2, (x1.shape[-1], self.n))
        self.transposed = x2.T.is_contiguous()
        if not x1.is_contiguous() or not (self.transposed or x2.is_contiguous()):
            raise ArgumentError(
                f"x1 has strides {x1.stride()} and x2 {x2.stride()}, but both must be contiguous, or x2 transposed"
            )
        if 0 in (self.m, self.k, self.n) or max(self.k, 0 if self.transposed else self.n) > _MOST_ELEMENTS:
            raise ArgumentError(
                f"x1 has shape {tuple(x1.shape)} and x2 {tuple(x2.shape)}, but neither may be empty, and k, like n "
                f"unless x2 is transposed, may be at most {_MOST_ELEMENTS}"
            )

    def mode(self, x1_scale: Tensor | None, x2_scale_type: str) -> str:
        if self.type == _FP4 or (self.type in _FP8 and x2_scale_type == _E8M0):
            return "MX"
        if x1_scale is None:
            return "channel"
        return "token" if self.type == "int8" or x1_scale.dim() < 2 else "block"

    def _wrap(self, x1_scale: Tensor, x1_by: str, x2_scale: Tensor, x2_by: str) -> tuple[Quantized, Quantized]:
        return (
            Quantized(self.x1.view(torch.uint8), x1_scale, x1_by, code_type=CODE_TYPE_OF_ARRAY[self.type]),
            Quantized(self.x2.view(torch.uint8).T, x2_scale, x2_by, code_type=CODE_TYPE_OF_ARRAY[self._x2_type]),
        )

    def by_row(self, x1_scale: Tensor | None, x2_scale: Tensor) -> tuple[Quantized, Quantized]:
        allowed = ["int64", "uint64"] if x1_scale is None else ["float32"]
        allowed += ["bfloat16"] if self.type == "int8" else []
        reason = " without pertoken_scale; see npu_trans_quant_param" if x1_scale is None else " with pertoken_scale"
        expect("the type of dequant_scale", type_name(x2_scale.dtype), allowed, reason)
        expect_shape("dequant_scale", x2_scale, (1,), (self.n,), (1, self.n))
        expect_tensor("pertoken_scale", x1_scale, torch.float32, (self.m,))
        if not x2_scale.is_floating_point():
            x2_scale = (x2_scale.view(torch.int64) & PACKED_SCALE_BITS).to(torch.int32).view(torch.float32)
        columns = x2_scale.flatten().expand(self.n)
        if x1_scale is None:
            return self._wrap(columns.new_ones(1), "tensor", columns, "row")
        return self._wrap(x1_scale.view(self.x1.shape[:-1]), "row", columns, "row")

    def by_block(self, x1_scale: Tensor, x2_scale: Tensor, group_sizes: Sequence[int]) -> tuple[Quantized, Quantized]:
        sizes = [self.x1.shape[-2], self.n, self.k]
        rows, columns, depth = counts = [_blocks(size, 128) for size in sizes]
        expect_tensor("pertoken_scale", x1_scale, torch.float32, (*self.x1.shape[:-2], rows, depth))
        expect("the type of dequant_scale", x2_scale.dtype, [torch.float32], " in block mode")
        _check_group_sizes(group_sizes, [128] * 3, sizes, counts)
        # With one row or one column, x2 is both plain and transposed.
        if self.x2.is_contiguous() and x2_scale.is_contiguous() and x2_scale.shape == (depth, columns):
            stored = x2_scale.T
        elif self.transposed:
            stored = _as_stored(x2_scale, (columns, depth))
        else:
            raise _wrong_layout(x2_scale, f"a plain x2 must be a contiguous {(depth, columns)}")
        return self._wrap(x1_scale, "block_128x128", stored, "block_128x128")

    def by_mx(self, x1_scale: Tensor, x2_scale: Tensor, group_sizes: Sequence[int]) -> tuple[Quantized, Quantized]:
        if not self.transposed:
            raise ArgumentError(f"x2 has strides {self.x2.stride()}, but in MX mode must be transposed")
        if self.type == _FP4 and _blocks(self.k, 32) % 2 != 0:
            raise ArgumentError(f"x1 has k = {self.k}, but for FP4 its number of 32-element groups must be even")
        pairs = _blocks(self.k, 64)
        rows = self.x1.shape[:-1]
        expect_shape("pertoken_scale", x1_scale, (self.m, pairs, 2), (rows[-1], pairs, 2))
        _check_group_sizes(group_sizes, [1, 1, 32], [1, 1, self.k], [1, 1, 2 * pairs])
        of_tokens = x1_scale.view(torch.uint8).reshape(*[-1] * (len(rows) - 1), rows[-1], 2 * pairs)
        of_weight = _as_stored(x2_scale, (self.n, pairs, 2)).view(torch.uint8).flatten(1)
        return self._wrap(of_tokens.expand(*rows, -1), "mx", of_weight, "mx")


def _wrong_layout(scale: Tensor, rule: str) -> ArgumentError:
    return ArgumentError(
        f"dequant_scale has shape {tuple(scale.shape)} and strides {scale.stride()}, but beside {rule}"
    )


def _as_stored(scale: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A transposed x2's scales are contiguous with this shape, or a view of that with two axes exchanged."""
    for view in [scale, scale.transpose(0, 1)] if scale.dim() > 1 else []:
        if view.shape == shape and view.is_contiguous():
            return view
    raise _wrong_layout(scale, f"a transposed x2 must be a contiguous {shape}, or its transpose(0, 1)")


def scaled(
    operands: Operands,
    x1_scale: Tensor | None,
    x1_scale_dtype: int | None,
    x2_scale: Tensor,
    x2_scale_dtype: int | None,
    group_sizes: Sequence[int],
) -> tuple[str, Quantized, Quantized]:
    """The mode that the scales select, the activations and the weight."""
    if group_sizes:
        expect("the length of group_sizes", len(group_sizes), [3])
    x1_scale_type = None if x1_scale is None else held_type("pertoken_scale", x1_scale, x1_scale_dtype, [_E8M0])
    x2_scale_type = held_type("dequant_scale", x2_scale, x2_scale_dtype, [_E8M0])
    mode = operands.mode(x1_scale, x2_scale_type)
    if mode == "MX":
        for name, held in [("pertoken_scale", x1_scale_type), ("dequant_scale", x2_scale_type)]:
            expect(f"the type of {name}", held, [_E8M0], f" in MX mode; for bytes, give {name}_dtype=293")
    if x1_scale is not None and mode in ("MX", "block"):
        return mode, *(operands.by_mx if mode == "MX" else operands.by_block)(x1_scale, x2_scale, group_sizes)
    if any(group_sizes):
        raise ArgumentError(f"group_sizes is {list(group_sizes)}, but must be None outside block and MX modes")
    return mode, *operands.by_row(x1_scale, x2_scale)
