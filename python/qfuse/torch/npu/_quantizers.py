"""The quantizers, and SwiGLU."""

import ctypes

import torch
from torch import Tensor

from qfuse._errors import ArgumentError
from qfuse.torch.npu._calls import call, expect_default, operator
from qfuse.torch.npu._types import AclType, empty, empty_mx, resized, type_of_code


def _dynamic_quant(
    x: Tensor, inputs: tuple[Tensor | None, Tensor | None], dst_type: int | None, mode: str, top: float, offsets: bool
) -> list[Tensor]:
    y = empty(x, x.shape, AclType.int8 if dst_type is None else type_of_code("dst_type", dst_type))
    shape = {"pertensor": (1,), "perchannel": (*x.shape[:-2], *x.shape[-1:])}.get(mode, x.shape[:-1])
    scale = x.new_empty(shape, dtype=torch.float32)
    offset = x.new_empty(shape, dtype=torch.float32) if offsets else None
    names = {"x": "input", "yOut": "dst_type's output"}
    # As in torch_npu, the usual call takes the version that every chip has.
    if mode == "pertoken" and top == 0:
        call("DynamicQuantV2", x, *inputs, y.type, y, scale, offset, names=names)
    else:
        options = y.type, not offsets, mode, ctypes.c_float(top)
        call("DynamicQuantV4", x, *inputs, *options, y, scale, offset, names=names)
    return [y.tensor, scale] if offset is None else [y.tensor, scale, offset]


@operator
def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: int | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    y, scale = _dynamic_quant(input, (smooth_scales, group_index), dst_type, quant_mode, dst_type_max, False)
    return y, scale


@operator
def npu_dynamic_quant_asymmetric(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: int | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    y, scale, offset = _dynamic_quant(input, (smooth_scales, group_index), dst_type, quant_mode, dst_type_max, True)
    return y, scale, offset


@operator
def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: int = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    expect_default(max_low_bound=(max_low_bound, 0.0))
    y, scales = empty_mx(input, type_of_code("dst_type", dst_type), axis)
    options = axis, round_mode, y.type, block_size, scale_alg or 0, dst_type_max
    call("DynamicMxQuantV2", input, *options, y, scales, names={"x": "input", "blocksize": "block_size"})
    return y.tensor, scales.tensor


@operator
def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: int = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    expect_default(dst_type_max=(dst_type_max, 0.0))
    y = empty(x, x.shape, type_of_code("dst_type", dst_type))
    shape = resized(x.shape, -2, lambda size: -(-size // max(row_block_size, 1)))
    scale = x.new_empty(resized(shape, -1, lambda size: -(-size // max(col_block_size, 1))), dtype=torch.float32)
    options = min_scale, round_mode, y.type, row_block_size, col_block_size
    call("DynamicBlockQuant", x, *options, y, scale, names={"yOut": "dst_type's output"})
    return y.tensor, scale


@operator
def npu_quantize(
    self: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: int, axis: int = 1, div_mode: bool = True
) -> Tensor:
    y = empty(self, self.shape, type_of_code("dtype", dtype))
    names = {"x": "self", "scale": "scales", "offset": "zero_points", "dstType": "dtype"}
    names |= dict.fromkeys(["y", "out"], "dtype's output")
    # The C calls take 32 bits, and no tensor has this many dimensions.
    axis = max(-99, min(axis, 99))
    if div_mode:
        call("Quantize", self, scales, zero_points, y.type, axis, y, names=names)
    else:
        # As in torch_npu, any axis from -1 up means the last.
        call("AscendQuantV3", self, scales, zero_points, False, "round", y.type, min(axis, -1), y, names=names)
    return y.tensor


@operator
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    out = self.new_empty(resized(self.shape, dim, lambda size: size // 2))
    call("SwiGlu", self, dim, out, names={"x": "self"})
    return out


@operator
def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: int | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The last three arguments belong to the other values of `swiglu_mode`."""
    if quant_mode not in (0, 1):
        raise ArgumentError(f"quant_mode is {quant_mode}, but must be 0 for static scales or 1 for dynamic ones")
    expect_default(
        dst_type=("int8" if dst_type is None else type_of_code("dst_type", dst_type).name, "int8"),
        round_mode=(round_mode or 0, 0),
        activate_dim=(-1 if activate_dim in (None, x.dim() - 1) else activate_dim, -1),
        swiglu_mode=(swiglu_mode, 0),
    )
    y = x.new_empty(resized(x.shape, -1, lambda size: size // 2), dtype=torch.int8)
    scale = x.new_zeros(x.shape[:-1], dtype=torch.float32)
    inputs = x, weight_scale, activation_scale, bias, quant_scale, quant_offset, group_index
    call("DequantSwigluQuant", *inputs, activate_left, ["static", "dynamic"][quant_mode], y, scale)
    return y, scale
