"""The layers' operators, as `torch.compile` and other tracers see them. Where nothing traces, the layers skip the
dispatcher, which costs as much as a small call does."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import qfuse
from qfuse._arrays import type_name
from qfuse._communicator import abandoning
from qfuse._errors import Error
from qfuse._quantized import allocate, quantize_to, wrap
from qfuse._schemes import token_form
from qfuse.torch._library import named, register

# What must happen before a weight's first product. A graph cannot hold what happens once, so its operator looks here.
BEFORE_FIRST_PRODUCT: WeakKeyDictionary[qfuse.Packed, Callable[[], object]] = WeakKeyDictionary()


def prepare_product(weight: qfuse.Packed) -> None:
    if (step := BEFORE_FIRST_PRODUCT.pop(weight, None)) is not None:
        step()


def is_traced() -> bool:
    """Whether anything records or transforms PyTorch's operators. It would not see what a native call writes."""
    return (
        torch.compiler.is_compiling()
        or is_in_torch_dispatch_mode()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def symbolic_call(layer: nn.Module, x: fx.Proxy, residual: object) -> Any:
    """torch.fx knows no types or shapes, so its graph calls the layer as a whole."""
    if getattr(x.tracer, "root", None) is layer:
        raise Error(f"torch.fx cannot trace a {type(layer).__name__} by itself; put it in a torch.nn.Sequential")
    return x.tracer.create_proxy("call_method", "forward", (layer, x, residual), {})


def tokens_of(x: Tensor, scheme: str, rotate: bool, traced: bool = False) -> qfuse.Quantized:
    if traced:
        codes, scales = quantize(detached(x), scheme, rotate)
        return traced_tokens(codes, scales, scheme, rotate, x.dtype)
    return quantize_to(x, "x", token_form(scheme, rotate))


def static_tokens_of(x: Tensor, scheme: str, scale: float) -> qfuse.Quantized:
    """For int8 or fp8_e4m3, with one scale that was fixed beforehand. What lies beyond its range saturates."""
    steps = detached(x).float() / scale
    if scheme == "int8":
        codes = steps.round().clamp(-128, 127).to(torch.int8)
    else:
        codes = steps.clamp(-448, 448).to(torch.float8_e4m3fn)
    # As with a scale of its own, a row that is not finite gets NaN.
    scales = steps.new_full(x.shape[:-1], scale).masked_fill(~steps.isfinite().all(-1), torch.nan)
    return traced_tokens(codes.contiguous(), scales, scheme, False, x.dtype)


def _quantize(x: Tensor, scheme: str, rotate: bool) -> tuple[Tensor, Tensor]:
    result = tokens_of(x, scheme, rotate)
    return result.codes, result.scales


def _fake_quantize(x: Tensor, scheme: str, rotate: bool) -> tuple[Tensor, Tensor]:
    result = allocate(x, "x", token_form(scheme, rotate))
    return result.codes, result.scales


def _dequantize(codes: Tensor, scales: Tensor, scheme: str, rotate: bool, dtype: torch.dtype) -> Tensor:
    result: Tensor = traced_tokens(codes, scales, scheme, rotate, dtype).dequantize()
    return result


def _fake_dequantize(codes: Tensor, scales: Tensor, scheme: str, rotate: bool, dtype: torch.dtype) -> Tensor:
    return codes.new_empty(traced_tokens(codes, scales, scheme, rotate, dtype).shape, dtype=dtype)


def _add_norm_quant(
    x: Tensor,
    scheme: str,
    rotate: bool,
    residual: Tensor | None,
    gamma: Tensor,
    beta: Tensor | None,
    norm: str,
    epsilon: float,
) -> list[Tensor]:
    """The sum comes only with a residual, since an operator may not return its input."""
    result, total = qfuse.add_norm_quant(
        x, gamma, beta, residual=residual, scheme=scheme, norm=norm, epsilon=epsilon, rotate=rotate
    )
    return [result.codes, result.scales, *([] if residual is None else [total])]


def _fake_add_norm_quant(x: Tensor, scheme: str, rotate: bool, residual: Tensor | None, *_: Any) -> list[Tensor]:
    return [*_fake_quantize(x, scheme, rotate), *([] if residual is None else [x.new_empty(x.shape)])]


def _linear(
    codes: Tensor,
    columns: int,
    dtype: torch.dtype,
    scales: Tensor | None,
    scheme: str,
    rotate: bool,
    weight: str,
    bias: Tensor | None,
    residual: Tensor | None,
    comm: str | None,
    exchange: str,
    partial_scales: Tensor | None,
    sum_scales: Tensor | None,
) -> Tensor:
    """Without `scales`, the codes are bfloat16 values."""
    packed = named(weight, "weight", qfuse.Packed)
    prepare_product(packed)
    result: Tensor = qfuse.linear(
        codes if scales is None else wrap(codes, scales, token_form(scheme, rotate), type_name(dtype)),
        packed,
        out=_fake_linear(codes, columns, dtype),
        bias=bias,
        residual=residual,
        comm=None if comm is None else named(comm, "comm", qfuse.Communicator),
        exchange=exchange,
        exchange_scales=None if partial_scales is None else qfuse.ExchangeScales(partial_scales, sum_scales),
    )
    return result


def _fake_linear(codes: Tensor, columns: int, dtype: torch.dtype, *_: Any) -> Tensor:
    return codes.new_empty(*codes.shape[:-1], columns, dtype=dtype)


def _all_reduce(
    x: Tensor,
    comm: str,
    exchange: str = "plain",
    partial_scales: Tensor | None = None,
    sum_scales: Tensor | None = None,
) -> Tensor:
    scales = None if partial_scales is None else qfuse.ExchangeScales(partial_scales, sum_scales)
    group = named(comm, "comm", qfuse.Communicator)
    with abandoning(group):
        result: Tensor = qfuse.all_reduce(x.contiguous(), group, exchange=exchange, exchange_scales=scales)
    return result


def fake_copy(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def register_by_rows(name: str, kernel: Callable[..., Any], fake: Callable[..., Any], *rows: int) -> Any:
    """For an operator that treats each row by itself, so that to `vmap` a batch is only more rows.

    `rows` are the positions of the arguments that have rows.
    """
    operator = register(name, kernel, fake)

    def batched(batch: Any, dimensions: tuple[int | None, ...], *arguments: Any) -> tuple[Any, int]:
        stacked = list(arguments)
        for position, (argument, dimension) in enumerate(zip(arguments, dimensions, strict=True)):
            if position in rows and argument is not None:
                each = argument.expand(batch.batch_size, *argument.shape) if dimension is None else argument
                stacked[position] = each.movedim(dimension or 0, 0).contiguous()
            elif dimension is not None:
                raise Error("vmap maps over a quantized layer's own tensors, but may map only over its inputs")
        return operator(*stacked), 0

    torch.library.register_vmap(f"qfuse::{name}", batched)
    return operator


quantize = register_by_rows("quantize", _quantize, _fake_quantize, 0)
dequantize = register_by_rows("dequantize", _dequantize, _fake_dequantize, 0, 1)
add_norm_quant = register_by_rows("add_norm_quant", _add_norm_quant, _fake_add_norm_quant, 0, 3)
linear = register_by_rows("linear", _linear, _fake_linear, 0, 3, 8)
all_reduce = register_by_rows("all_reduce", _all_reduce, fake_copy, 0)


def traced_tokens(codes: Tensor, scales: Tensor, scheme: str, rotate: bool, dtype: torch.dtype) -> qfuse.Quantized:
    # Not type_name, since torch.compile warns of cached functions.
    return wrap(codes, scales, token_form(scheme, rotate), str(dtype).removeprefix("torch."))


def detached(tensor: Any) -> Any:
    """The operators have no gradient, and a compiled graph would otherwise ask for one."""
    if tensor is None:
        return None
    if not torch.compiler.is_compiling() and _is_differentiated(tensor):
        raise Error("torch.func asks for a derivative, but a quantized layer has none; use the float layer")
    return tensor.detach()


def _is_differentiated(tensor: Tensor) -> bool:
    functorch = torch._C._functorch
    while functorch.is_batchedtensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return functorch.is_gradtrackingtensor(tensor)
