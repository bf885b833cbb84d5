"""A linear layer as the native step takes it, and the head of a decoding step."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from qfuse import _native
from qfuse._communicator import abandoning, handle_of
from qfuse._schemes import token_form
from qfuse.torch import _ops
from qfuse.torch._floats import tensor_of

# For more tokens, PyTorch's matmul is the better way to add the head's float channels.
_FEW_TOKENS = 8


class NativeLinear(NamedTuple):
    """The bindings read it by its fields' names."""

    weight: _native.Packed
    tokens: tuple[int, int, bool, bool]
    bias: Tensor | None
    exchange: int
    partial_scales: Tensor | None
    sum_scales: Tensor | None


def native_linear(layer: Any) -> NativeLinear | None:
    """None for a layer in floats or with a fixed scale for its inputs, and for one that is yet to be calibrated."""
    recipe, scales = layer._recipe, (tensor_of(layer, "_partial_scales"), tensor_of(layer, "_sum_scales"))
    if recipe is None or not recipe.is_dynamic or "_product" in vars(layer):
        return None
    if layer._exchange == "int8" and scales[0] is None:
        return None
    tokens = token_form(recipe.activations, recipe.rotate).numbers
    exchange = _native.EXCHANGES[layer._exchange]
    return NativeLinear(layer._weight._handle, tokens, tensor_of(layer, "bias"), exchange, *scales)


def few_logits(head: Any, x: Tensor) -> Tensor | None:
    """A `QuantizedHead`'s result in one call, with all ranks' shares. None unless `x` is a few tokens on the CPU."""
    if _ops.is_traced() or torch._C._is_any_autocast_enabled() or type(x) is not Tensor or not x.is_cpu:
        return None
    rest, large_weight = head._modules["rest"], tensor_of(head, "_large_weight")
    shape, layer = x.shape, native_linear(rest)
    if layer is None or x.dtype != large_weight.dtype or not 0 < x.numel() <= _FEW_TOKENS * rest.in_features:
        return None
    if not shape or shape[-1] != rest.in_features:
        return None
    comm = None if rest._split is None else rest._comm
    logits = x.new_empty(*shape[:-1], rest.out_features if comm is None else head.out_features)
    with abandoning(comm):
        group = None if comm is None else handle_of(comm)
        _native.run_head(x, layer, head._large, large_weight, logits, rest.share.start, group)
    return logits
