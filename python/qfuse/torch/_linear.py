"""Quantized linear layers that are split among ranks."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

import qfuse
from qfuse._communicator import abandoning
from qfuse._errors import ArgumentError, choice, wrong_kind
from qfuse._operators import EXCHANGES
from qfuse._schemes import TOKEN_FORMS, WEIGHT_FORMS
from qfuse.torch import _ops
from qfuse.torch._library import name_of
from qfuse.torch._shares import share_of

# Text that was not calibrated on exceeds the samples' range, and clipping costs more than a coarser step.
HEADROOM = 1.5


def weight_and_bias(linear: nn.Module) -> tuple[Tensor, Tensor | None]:
    """The weight is (out_features, in_features)."""
    layer: Any = linear
    transposed = type(layer).__name__ == "Conv1D"
    if not transposed and not isinstance(layer, nn.Linear):
        raise wrong_kind("linear", layer, "a torch.nn.Linear or GPT-2's Conv1D")
    weight = layer.weight.detach()
    return weight.T if transposed else weight, _ops.detached(layer.bias)


def linear_of(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Shares the tensors' memory."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear


def _share(features: int, scheme: str, comm: qfuse.Communicator | None, multiple_of: int | None) -> slice:
    form = choice("scheme", scheme, WEIGHT_FORMS)
    return share_of(features, form.block if multiple_of is None else multiple_of, comm)


class QuantizedLinear(nn.Module):
    """One rank's part of a layer. `comm` is the group over which it sums."""

    bias: Tensor | None
    _partial_scales: Tensor | None
    _sum_scales: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        scheme: str,
        comm: qfuse.Communicator | None = None,
        exchange: str = "plain",
    ) -> None:
        super().__init__()
        choice("exchange", exchange, EXCHANGES)
        self._scheme, self._comm, self._exchange = scheme, comm, exchange
        self._weight = qfuse.quantize(weight.contiguous(), scheme).pack()
        self._weight_name = name_of(self._weight)
        self._comm_name = None if comm is None else name_of(comm)
        self.out_features, self.in_features = weight.shape
        self.register_buffer("bias", None if bias is None else bias.clone())
        self.register_buffer("_partial_scales", None)
        self.register_buffer("_sum_scales", None)

    @property
    def weight_bytes(self) -> int:
        """The memory that this rank's codes and scales take."""
        return self._weight.nbytes

    def forward(self, x: Tensor | qfuse.Quantized, residual: Tensor | None = None) -> Tensor:
        if torch.compiler.is_compiling():
            return self._traced(x, residual)
        calibrated = self._exchange == "int8" and self._partial_scales is not None
        result: Tensor = qfuse.linear(
            self._tokens(x),
            self._weight,
            bias=self.bias,
            residual=residual,
            comm=self._comm,
            exchange=self._exchange,
            exchange_scales=qfuse.ExchangeScales(self._partial_scales, self._sum_scales) if calibrated else None,
        )
        return result

    def _tokens(self, x: Tensor | qfuse.Quantized) -> qfuse.Quantized:
        return x if isinstance(x, qfuse.Quantized) else _ops.quantize_tokens(x, self._scheme, self._comm)

    def _traced(self, x: Tensor | qfuse.Quantized, residual: Tensor | None) -> Tensor:
        if not isinstance(x, qfuse.Quantized):
            codes, scales = _ops.quantize(x.detach(), self._scheme)
            x = _ops.traced_tokens(codes, scales, self._scheme, x.dtype)
        form = TOKEN_FORMS[self._scheme]
        if (x.code_type, x.granularity) != (form.code_type, form.granularity):
            raise ArgumentError(f"x has {x.code_type} codes by {x.granularity}, but must be for {self._scheme}")
        result: Tensor = _ops.linear(
            x.codes,
            self.out_features,
            getattr(torch, x.dtype),
            x.scales,
            self._scheme,
            self._weight_name,
            self.bias,
            _ops.detached(residual),
            self._comm_name,
            self._exchange,
            self._partial_scales,
            self._sum_scales,
        )
        return result

    def _save_to_state_dict(self, *_: object) -> NoReturn:
        raise qfuse.Error("a quantized layer cannot be saved; save the float one, and convert it after loading")

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, scheme={self._scheme!r}"


class ColumnParallelLinear(QuantizedLinear):
    """This rank's share of the outputs of the float layer `linear`; it exchanges nothing.

    Shares are cut at multiples of `multiple_of`, by default the length of the scheme's scale block, and may differ in
    size. `share` is the slice of outputs that this rank has. A call takes floats, or the tokens from `AddNormQuant`,
    and an optional `residual` to add.
    """

    def __init__(
        self,
        linear: nn.Module,
        scheme: str = "int8",
        *,
        comm: qfuse.Communicator | None = None,
        multiple_of: int | None = None,
    ) -> None:
        weight, bias = weight_and_bias(linear)
        share = _share(len(weight), scheme, comm, multiple_of)
        super().__init__(weight[share], None if bias is None else bias[share], scheme)
        self.share = share


class RowParallelLinear(QuantizedLinear):
    """Takes this rank's share of the inputs of the float layer `linear`, and gives every rank the whole output.

    `share` is that slice, cut as a `ColumnParallelLinear` cuts its outputs. The bias and a call's `residual` count
    once. `exchange` is "plain", "fp8", or after `calibrate` "int8".
    """

    def __init__(
        self,
        linear: nn.Module,
        scheme: str = "int8",
        *,
        comm: qfuse.Communicator | None = None,
        multiple_of: int | None = None,
        exchange: str = "plain",
    ) -> None:
        weight, bias = weight_and_bias(linear)
        share = _share(weight.shape[1], scheme, comm, multiple_of)
        super().__init__(weight[:, share], bias, scheme, comm, exchange)
        self.share = share

    def calibrate(self, x: Tensor | qfuse.Quantized, *, headroom: float = HEADROOM) -> qfuse.Clipping:
        """Sets the int8 exchange's scales from sample inputs, as `qfuse.calibrate` finds them. All ranks must call."""
        if self._exchange != "int8":
            raise ArgumentError(f"exchange is {self._exchange!r}, but must be 'int8' for a layer to be calibrated")
        with abandoning(self._comm):
            partials = qfuse.linear(self._tokens(x), self._weight)
        scales, clipping = qfuse.calibrate(partials, comm=self._comm, headroom=headroom)
        self._partial_scales, self._sum_scales = scales
        return clipping

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, exchange={self._exchange!r}"
