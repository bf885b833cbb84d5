"""The norms, alone and with a quantizer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qfuse.torch.npu._calls import call, expect_default, operator
from qfuse.torch.npu._types import AclType, empty, empty_mx, type_of_code


def _like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _statistic(x: Tensor, gamma: Tensor) -> Tensor:
    """One value for each row that is normalized."""
    rows = x.shape[: max(x.dim() - gamma.dim(), 0)]
    return x.new_empty([*rows, *[1] * (x.dim() - len(rows))], dtype=torch.float32)


@operator
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    y, rstd = _like(self), _statistic(self, gamma)
    call("RmsNorm", self, gamma, epsilon, y, rstd, names={"x": "self"})
    return y, rstd


@operator
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    y, rstd, x = _like(x1), _statistic(x1, gamma), _like(x1)
    call("AddRmsNorm", x1, x2, gamma, epsilon, y, rstd, x)
    return y, rstd, x


@operator
def npu_add_layer_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor, epsilon: float = 1e-5, additional_output: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    y = x1.new_empty(x1.shape, dtype=x1.dtype if x1.dtype == x2.dtype else torch.float32)
    mean, rstd, x = _statistic(x1, gamma), _statistic(x1, gamma), _like(y)
    # The sum is returned either way, so it is always written.
    call("AddLayerNorm", x1, x2, gamma, beta, None, epsilon, True, y, mean, rstd, x)
    return y, mean, rstd, x


@operator
def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    expect_default("", axis=(axis, -1))
    codes = AclType.int8 if dst_type is None else type_of_code("dst_type", dst_type)
    y1, y2, x = empty(x1, x1.shape, codes), empty(x1, x1.shape, codes), _like(x1)
    if scales2 is None:
        y2.tensor.zero_()
    inputs = x1, x2, gamma, scales1, scales2, zero_points1, zero_points2, beta
    call("AddRmsNormQuantV2", *inputs, axis, epsilon, div_mode, y1, y2, x, None, names={"y1Out": "dst_type's output"})
    return y1.tensor, y2.tensor, x


@operator
def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    codes = AclType.int8 if y_dtype is None else type_of_code("y_dtype", y_dtype)
    wanted = [True, smooth_scale2 is not None] if output_mask is None else [*output_mask, False, False][:2]
    y1, y2 = (empty(x1, x1.shape if one else [], codes) for one in wanted)
    scale1, scale2 = (x1.new_empty(x1.shape[:-1] if one else [], dtype=torch.float32) for one in wanted)
    for one, y, scale in zip(wanted, (y1, y2), (scale1, scale2), strict=True):
        if not one:
            y.tensor.zero_()
            scale.zero_()
    x = _like(x1)
    inputs = x1, x2, gamma, smooth_scale1, smooth_scale2, beta, epsilon, output_mask
    call("AddRmsNormDynamicQuantV2", *inputs, y1, y2, x, scale1, scale2, names={"y1Out": "y_dtype's output"})
    return y1.tensor, y2.tensor, x, scale1, scale2


@operator
def npu_add_rms_norm_dynamic_mx_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: int = 296,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    y, scales = empty_mx(x1, type_of_code("dst_type", dst_type))
    x, rstd = _like(x1), _statistic(x1, gamma)
    options = epsilon, scale_alg, round_mode, y.type, True
    call("AddRmsNormDynamicMxQuant", x1, x2, gamma, beta, *options, y, x, scales, rstd)
    return y.tensor, x, scales.tensor, rstd
