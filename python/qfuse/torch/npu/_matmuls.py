"""The matmuls, and what prepares their weights and scales."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qfuse import _native
from qfuse._communicator import Communicator
from qfuse._errors import ArgumentError
from qfuse.torch._library import named
from qfuse.torch.npu._calls import call, expect_default, has_data, operator
from qfuse.torch.npu._types import AclType, Typed, empty, type_of_code, typed

FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NDHWC": 27, "FRACTAL_NZ": 29, "NCDHW": 30, "NC": 35, "NCL": 47}


def _group_size(group_sizes: Sequence[int] | None) -> int:
    """(M, N, K) as the fields of one number."""
    sizes = list(group_sizes or [0, 0, 0])
    if len(sizes) != 3 or not all(0 <= size < 1 << 16 for size in sizes):
        raise ArgumentError(f"group_sizes is {sizes}, but must be [M, N, K], each from 0 to 65535")
    return sizes[0] << 32 | sizes[1] << 16 | sizes[2]


def _optional(name: str, tensor: Tensor | None, code: int | None) -> Typed | None:
    return None if tensor is None else typed(name, tensor, code)


@operator
def npu_trans_quant_param(scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0) -> Tensor:
    # As in torch_npu, only a scale of one dimension is broadcast against the offset.
    widens = offset is not None and scale.dim() == 1 and offset.dim() > 0 and len(scale) <= len(offset)
    words = scale.new_empty(offset.shape if offset is not None and widens else scale.shape, dtype=torch.int64)
    call("TransQuantParamV3", scale, offset, round_mode or 0, words, names={"out": "the result"})
    return words


@operator
def npu_format_cast(
    self: Tensor, acl_format: int, customize_dtype: int | None = None, input_dtype: int | None = None
) -> Tensor:
    """A format changes no value, and PyTorch's CPU tensors have none, so this is a copy."""
    if acl_format not in FORMATS.values():
        raise ArgumentError(f"acl_format is {acl_format}, but must be one of {FORMATS}")
    typed("self", self, input_dtype, _paired_axis(self))
    return self.clone()


def _paired_axis(matrix: Tensor) -> int:
    """Four-bit codes are paired along the axis that runs through memory."""
    return -2 if matrix.dim() > 1 and matrix.stride(-1) != 1 else -1


def _product_shape(x1: list[int], x2: list[int]) -> list[int]:
    rank = max(len(x1), len(x2))
    first, second = ([1] * (rank - len(shape)) + shape for shape in (x1, x2))
    return [*(a if b == 1 else b for a, b in zip(first[:-2], second[:-2], strict=True)), *first[-2:-1], *second[-1:]]


@operator
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: int | None = None,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
    pertoken_scale_dtype: int | None = None,
    scale_dtype: int | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    a, b = typed("x1", x1, x1_dtype, _paired_axis(x1)), typed("x2", x2, x2_dtype, _paired_axis(x2))
    result = AclType.int8 if output_dtype is None else type_of_code("output_dtype", output_dtype)
    out = empty(x1, _product_shape(a.shape, b.shape), result)
    # torch_npu packs float scales for the calls that take no others.
    takes_floats = a.type == AclType.int8 and result in (AclType.bfloat16, AclType.int32)
    if scale.dtype == torch.float32 and pertoken_scale is None and not takes_floats:
        scale, scale_dtype = npu_trans_quant_param(scale, offset), None
    scales = _optional("pertoken_scale", pertoken_scale, pertoken_scale_dtype), typed("scale", scale, scale_dtype)
    names = {"x1Scale": "pertoken_scale", "x2Scale": "scale", "x2Offset": "offset", "groupSize": "group_sizes"}
    names["out"] = "output_dtype's output"
    terms = y_scale, None, offset, None, bias
    call("QuantMatmulV5", a, b, *scales, *terms, False, False, _group_size(group_sizes), out, names=names)
    return out.tensor


def _all_reduce_type(x1: Typed, dequant_scale: Tensor | None, y_dtype: int | None) -> AclType:
    if x1.type in (AclType.float16, AclType.bfloat16, AclType.float32):
        return x1.type
    if x1.type == AclType.int8:
        # torch_npu ignores y_dtype here.
        wide = dequant_scale is not None and dequant_scale.dtype == torch.bfloat16
        return AclType.bfloat16 if wide else AclType.float16
    if y_dtype is None:
        raise ArgumentError(f"y_dtype is None, but an x1 of type {x1.type.name} needs it")
    return type_of_code("y_dtype", y_dtype)


_ALL_REDUCE_NAMES = {
    "x1Scale": "pertoken_scale",
    "x2Scale": "dequant_scale",
    "commQuantScale1": "comm_quant_scale_1",
    "commQuantScale2": "comm_quant_scale_2",
    "groupSize": "group_sizes",
    "group": "hcom",
}


@operator
def npu_mm_all_reduce_base(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    x3: Tensor | None = None,
    dequant_scale: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    comm_quant_scale_1: Tensor | None = None,
    comm_quant_scale_2: Tensor | None = None,
    antiquant_group_size: int = 0,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    y_dtype: int | None = None,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
    dequant_scale_dtype: int | None = None,
    pertoken_scale_dtype: int | None = None,
    comm_quant_mode: int = 0,
    comm_mode: str | None = None,
) -> Tensor:
    a, b = typed("x1", x1, x1_dtype), typed("x2", x2, x2_dtype, -2)
    out = empty(x1, [*x1.shape[:-1], *x2.shape[-1:]], _all_reduce_type(a, dequant_scale, y_dtype))
    if not has_data(x1):
        return out.tensor
    comm = named(hcom, "hcom", Communicator)
    group, turns = (_native.group_name(comm.size), reduce_op), (comm_turn, 1)

    def run(name: str, *arguments: object) -> Tensor:
        call(name, a, b, bias, *arguments, out, names=_ALL_REDUCE_NAMES, comm=comm)
        return out.tensor

    antiquant = {"antiquant_scale": (antiquant_scale, None), "antiquant_offset": (antiquant_offset, None)}
    if x1.element_size() == 1:
        expect_default(" where x1 is quantized", **antiquant)
        tokens = _optional("pertoken_scale", pertoken_scale, pertoken_scale_dtype)
        weights = _optional("dequant_scale", dequant_scale, dequant_scale_dtype)
        tensors = x3, tokens, weights, comm_quant_scale_1, comm_quant_scale_2
        modes = _group_size(group_sizes), comm_quant_mode
        if comm_mode is None:
            return run("QuantMatmulAllReduceV4", *tensors, *group, *turns, *modes)
        return run("QuantMatmulAllReduceV5", *tensors, *group, comm_mode, *turns, *modes)

    expect_default(
        f" where x1 has type {a.type.name}",
        dequant_scale=(dequant_scale, None),
        pertoken_scale=(pertoken_scale, None),
        comm_quant_scale_1=(comm_quant_scale_1, None),
        comm_quant_scale_2=(comm_quant_scale_2, None),
        comm_quant_mode=(comm_quant_mode, 0),
    )
    if x2.element_size() == 1:
        terms = antiquant_scale, antiquant_offset, x3
        return run("WeightQuantMatmulAllReduce", *terms, *group, *turns, antiquant_group_size)
    expect_default(" unless x2 is quantized", **antiquant)
    return run("MatmulAllReduceV2", x3, *group, *turns)
