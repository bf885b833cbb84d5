"""The language-model head, usually in int8. In a small model it is a third of the weights that each new token reads."""

from typing import Any

import torch
from torch import Tensor, nn

from qfuse._errors import ArgumentError
from qfuse.torch._floats import FloatHooks, check_linear, linear_of, weight_and_bias
from qfuse.torch._guards import Guarded, watch_gradients
from qfuse.torch._linear import ColumnParallelLinear
from qfuse.torch._native_linear import few_logits
from qfuse.torch._recipes import Recipe

_FLOAT_CHANNELS = 16


def largest_channels(sizes: Tensor) -> Tensor:
    return sizes.topk(min(_FLOAT_CHANNELS, len(sizes))).indices.sort().values


class QuantizedHead(Guarded):
    """The channels that are largest in `samples` stay in floats.

    A few of them are hundreds of times the rest, and would take all of int8's range: GPT-2's perplexity would rise by
    two thirds.

    A head that is `tied` to the embeddings keeps their parameter as its `weight`, and is quantized again when that is
    assigned or written to.
    """

    weight: nn.Parameter
    _large_weight: Tensor

    def __init__(self, head: nn.Module, samples: Tensor, tied: bool, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        # Not a buffer, which Module.type() would cast.
        self._large = largest_channels(samples.flatten(0, -2).float().abs().mean(0))
        self._float_hooks = FloatHooks(head)
        self.adopt(head, tied)

    def adopt(self, head: Any, tied: bool) -> None:
        """Takes the weights of this float layer."""
        check_linear(head, "lm_head")
        self._quantize(*weight_and_bias(head))
        self._parameters.pop("weight", None)
        if tied:
            self._parameters["weight"] = head.weight
        self._writes_seen = self._writes()

    def as_float(self) -> nn.Linear:
        """With the tied weight, or else the values of the codes."""
        weight, bias = self._parameters.get("weight"), self.rest.bias
        if weight is not None:
            head = linear_of(weight, bias)
            head.weight = weight
            return head
        identity = torch.eye(self.rest.in_features, dtype=torch.float32, device=self._large.device)
        columns = self._logits(identity) if bias is None else self._logits(identity) - bias
        return linear_of(columns.T.to(self._large_weight.dtype).contiguous(), bias)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            self._follow_weight()
        return self._float_hooks.around(self._logits, x) if self._float_hooks.remain() else self._logits(x)

    def _logits(self, x: Tensor) -> Tensor:
        watch_gradients(x)
        few = few_logits(self, x)
        return self._own_logits(x) if few is None else few

    def _own_logits(self, x: Tensor) -> Tensor:
        rows = x.detach().flatten(0, -2)
        logits = self.rest.forward(rows.index_fill(1, self._large, 0))
        logits.addmm_(rows.index_select(1, self._large).to(logits.dtype), self._large_weight.to(logits.dtype))
        return logits.view(*x.shape[:-1], self.rest.out_features)

    def _quantize(self, weight: Tensor, bias: Tensor | None) -> None:
        rest, recipe = linear_of(weight.index_fill(1, self._large, 0), bias), self._recipe
        self.rest = ColumnParallelLinear(rest, recipe.scheme, activations=recipe.activations, rotate=recipe.rotate)
        self.register_buffer("_large_weight", weight[:, self._large].T.contiguous())

    def _writes(self) -> int | None:
        weight = self._parameters.get("weight")
        return None if weight is None or weight.is_inference() else weight._version

    def _follow_weight(self) -> None:
        if self._writes() != self._writes_seen:
            self.weight = self.weight

    def _is_fixed(self, name: str, value: object) -> bool:
        return name == "bias" or (name == "weight" and "weight" not in self._parameters)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            self._refuse_if_fixed(name, value)
            super().__setattr__(name, value)
            return
        bias = self.rest.bias
        shape = ("any" if bias is None else len(bias), self.rest.in_features)
        if not isinstance(value, nn.Parameter) or value.shape[1:] != shape[1:] or shape[0] not in ("any", len(value)):
            raise ArgumentError(
                f"lm_head.weight is given a {type(value).__name__} of shape {tuple(getattr(value, 'shape', ()))}, but "
                f"must be a Parameter of shape ({shape[0]}, {shape[1]})"
            )
        head = linear_of(value, bias)
        head.weight = value
        self.adopt(head, tied=True)

    def __getstate__(self) -> Any:
        self._follow_weight()
        return super().__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: Any) -> None:
        """A copied tensor counts its writes anew."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._writes_seen = self._writes()


def probe_tokens(vocabulary: int, positions: int) -> Tensor:
    """Any tokens show which channels are large."""
    return torch.linspace(0, vocabulary - 1, min(64, positions), dtype=torch.float32).long()[None]
