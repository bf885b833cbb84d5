"""The layers' operators, as `torch.compile` sees them. Outside it the layers skip the dispatcher, which costs as much
as a small call does."""

from typing import Any

import torch
from torch import Tensor

import qfuse
from qfuse._arrays import type_name
from qfuse._communicator import abandon
from qfuse._errors import choice
from qfuse._quantized import allocate, quantize_to, wrap
from qfuse._schemes import TOKEN_FORMS
from qfuse.torch._library import named, register


def quantize_tokens(x: Tensor, scheme: str, comm: qfuse.Communicator | None = None) -> qfuse.Quantized:
    """`comm` is the group that waits for the result."""
    try:
        return quantize_to(x, "x", choice("scheme", scheme, TOKEN_FORMS))
    except BaseException as error:
        abandon(comm, error)
        raise


def _quantize(x: Tensor, scheme: str) -> tuple[Tensor, Tensor]:
    result = quantize_tokens(x, scheme)
    return result.codes, result.scales


def _fake_quantize(x: Tensor, scheme: str) -> tuple[Tensor, Tensor]:
    result = allocate(x, "x", choice("scheme", scheme, TOKEN_FORMS))
    return result.codes, result.scales


def _add_norm_quant(
    x: Tensor, scheme: str, residual: Tensor | None, gamma: Tensor, beta: Tensor | None, norm: str, epsilon: float
) -> list[Tensor]:
    """The sum comes only with a residual, since an operator may not return its input."""
    result, total = qfuse.add_norm_quant(x, gamma, beta, residual=residual, scheme=scheme, norm=norm, epsilon=epsilon)
    return [result.codes, result.scales, *([] if residual is None else [total])]


def _fake_add_norm_quant(x: Tensor, scheme: str, residual: Tensor | None, *_: Any) -> list[Tensor]:
    return [*_fake_quantize(x, scheme), *([] if residual is None else [x.new_empty(x.shape)])]


def _linear(
    codes: Tensor,
    columns: int,
    dtype: torch.dtype,
    scales: Tensor,
    scheme: str,
    weight: str,
    bias: Tensor | None,
    residual: Tensor | None,
    comm: str | None,
    exchange: str,
    partial_scales: Tensor | None,
    sum_scales: Tensor | None,
) -> Tensor:
    result: Tensor = qfuse.linear(
        wrap(codes, scales, choice("scheme", scheme, TOKEN_FORMS), type_name(dtype)),
        named(weight, "weight", qfuse.Packed),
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


quantize = register("quantize", _quantize, _fake_quantize)
add_norm_quant = register("add_norm_quant", _add_norm_quant, _fake_add_norm_quant)
linear = register("linear", _linear, _fake_linear)


def traced_tokens(codes: Tensor, scales: Tensor, scheme: str, dtype: torch.dtype) -> qfuse.Quantized:
    # Not type_name, since torch.compile warns of cached functions.
    return wrap(codes, scales, TOKEN_FORMS[scheme], str(dtype).removeprefix("torch."))


def detached(tensor: Tensor | None) -> Tensor | None:
    """The operators have no gradient, and a compiled graph would otherwise ask for one."""
    return None if tensor is None else tensor.detach()
