"""Two of torch_npu's operators on CPU tensors, with its schemas. docs/pytorch.md describes them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import qfuse
from qfuse._errors import ArgumentError
from qfuse.torch._library import named, register
from qfuse.torch._npu_arguments import expect, expect_absent, expect_tensor, type_of_code
from qfuse.torch._npu_operands import PACKED_SCALE_BITS, Operands, scaled


def _empty_output(operands: Operands, dequant_scale: Tensor | None, y_dtype: int | None) -> Tensor:
    if operands.type == "int8":
        # torch_npu ignores y_dtype here.
        dtype = "bfloat16" if dequant_scale is not None and dequant_scale.dtype == torch.bfloat16 else "float16"
    elif y_dtype is None:
        raise ArgumentError(f"y_dtype is None, but an x1 of type {operands.type} needs it")
    else:
        dtype = type_of_code("y_dtype", y_dtype, ["float16", "bfloat16", "float32"])
    return operands.x1.new_empty(*operands.x1.shape[:-1], operands.n, dtype=getattr(torch, dtype))


def _fake_mm_all_reduce(x1: Tensor, x2: Tensor, hcom: str, **options: Any) -> Tensor:
    operands = Operands(x1, x2, options.get("x1_dtype"), options.get("x2_dtype"))
    return _empty_output(operands, options.get("dequant_scale"), options.get("y_dtype"))


def _exchange_scales(first: Tensor | None, second: Tensor | None, output: Tensor) -> qfuse.ExchangeScales | None:
    if first is None and second is None:
        return None
    if first is None or second is None:
        raise ArgumentError("only one of comm_quant_scale_1 and comm_quant_scale_2 is given, but both or none must be")
    expect_tensor("comm_quant_scale_1", first, output.dtype, (output.shape[-1],), (1, output.shape[-1]))
    expect_tensor("comm_quant_scale_2", second, output.dtype, tuple(first.shape))
    return qfuse.ExchangeScales(first.flatten(), second.flatten())


def _mm_all_reduce(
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
    operands = Operands(x1, x2, x1_dtype, x2_dtype)
    comm = named(hcom, "hcom", qfuse.Communicator)
    expect("the number of ranks in hcom", comm.size, [1, 2, 4, 8, 16, 32, 64])
    expect("reduce_op", reduce_op, ["sum"])
    expect("comm_turn", comm_turn, [0])
    expect("comm_mode", comm_mode, [None, "ai_cpu", "ccu"])
    expect_absent("when x1 is quantized", antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset)
    if dequant_scale is None:
        raise ArgumentError("dequant_scale is None, but a quantized x1 needs it")
    mode, tokens, weight = scaled(
        operands, pertoken_scale, pertoken_scale_dtype, dequant_scale, dequant_scale_dtype, group_sizes or []
    )

    output = _empty_output(operands, dequant_scale, y_dtype)
    integer = operands.type == "int8"
    if mode == "block":
        expect_absent("in block mode", bias=bias)
    expect_tensor("bias", bias, torch.int32 if integer else torch.float32, (operands.n,))
    expect_tensor("x3", x3, output.dtype, tuple(output.shape))
    if not integer:
        expect_absent("unless x1 is int8", comm_quant_scale_1=comm_quant_scale_1, comm_quant_scale_2=comm_quant_scale_2)
    exchange_scales = _exchange_scales(comm_quant_scale_1, comm_quant_scale_2, output)
    expect("comm_quant_mode", comm_quant_mode, [0, 1])
    if mode != "token" or tokens.code_type not in ("e4m3", "e5m2"):
        expect("comm_quant_mode", comm_quant_mode, [0], " unless x1 is E4M3FN or E5M2 with a scale for each token")

    qfuse.linear(
        tokens,
        weight,
        out=output,
        comm=comm,
        exchange="fp8" if comm_quant_mode == 1 else "plain" if exchange_scales is None else "int8",
        exchange_scales=exchange_scales,
        accumulator_bias=bias,
        partial_addend=x3,
    )
    return output


def _empty_words(scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0) -> Tensor:
    for name, tensor in [("scale", scale), ("offset", offset)]:
        if tensor is not None:
            length = max(tensor.numel(), 1)
            expect_tensor(name, tensor, torch.float32, (length,), (1, length))
    if offset is None:
        return scale.new_empty(scale.shape, dtype=torch.int64)
    # As in torch_npu, only a scale of one dimension is broadcast against the offset.
    shape = offset.shape if scale.dim() == 1 and len(scale) <= len(offset) else scale.shape
    for name, tensor in [("scale", scale), ("offset", offset)]:
        expect(f"the length of {name}", tensor.numel(), [1, shape.numel()])
    return scale.new_empty(shape, dtype=torch.int64)


def _trans_quant_param(scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0) -> Tensor:
    expect("round_mode", round_mode or 0, [0, 1])
    words = _empty_words(scale, offset)
    bits = scale.view(torch.int32).long()
    kept = bits + 0xFFF + (bits >> 13 & 1) if round_mode == 1 else bits
    # A NaN whose payload is all in the dropped bits would become an infinity.
    packed = torch.where(scale.isnan(), bits | 0x7FC00000, kept) & PACKED_SCALE_BITS | 1 << 46
    if offset is not None:
        packed = packed | (offset.flatten().nan_to_num().round().clamp(-256, 255).long() & 0x1FF) << 37
    return words.copy_(packed)


npu_mm_all_reduce_base = register("npu_mm_all_reduce_base", _mm_all_reduce, _fake_mm_all_reduce)
npu_trans_quant_param = register("npu_trans_quant_param", _trans_quant_param, _empty_words)
