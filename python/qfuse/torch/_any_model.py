"""Quantizes the linear layers of a model whose blocks qfuse does not know."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

import qfuse
from qfuse import _native
from qfuse._errors import ArgumentError, Error, wrong_kind
from qfuse.torch._floats import check_linear, forward_owner
from qfuse.torch._linear import ColumnParallelLinear
from qfuse.torch._recipes import overridden, recipe_of
from qfuse.torch._shares import share_of
from qfuse.torch._weights import source_of


class _PackedValues(Tensor):
    """Has a weight's shape and type at no cost, and computes its values when an operator needs them."""

    _packed: qfuse.Packed

    @classmethod
    def of(cls, packed: qfuse.Packed, like: Tensor) -> Tensor:
        values = Tensor._make_wrapper_subclass(cls, packed.shape, dtype=like.dtype, device=like.device)
        vars(values)["_packed"] = packed
        return values

    def _computed(self) -> Tensor:
        values = torch.empty(self.shape, dtype=self.dtype, device=self.device)
        _native.look_up(self._packed._handle, list(range(len(values))), values)
        return values

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        """Having this also keeps PyTorch's transformer layers off the path that would bypass their modules."""
        if function is Tensor.__setitem__ and isinstance(arguments[0], cls):
            raise Error(_FIXED)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **options or {})

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if operator is torch.ops.aten.detach.default:
            return cls.of(arguments[0]._packed, arguments[0])
        written = tree_leaves((arguments[0], options.get("out"))) if operator._schema.is_mutable else []
        if any(isinstance(one, cls) for one in written):
            raise Error(_FIXED)
        arguments, options = tree_map_only(cls, cls._computed, (arguments, options))
        return operator(*arguments, **options)


_FIXED = "the weight of a quantized layer cannot be written to; change the float model, and quantize it again"


class QuantizedLinear(ColumnParallelLinear):
    """Stands for a Linear in code that may look at its weight, as T5 does for the type."""

    _like: Tensor

    @property
    def weight(self) -> Tensor:
        return _PackedValues.of(self._weight, self._like)

    def forward(self, input: Any) -> Tensor:  # type: ignore[override]
        return super().forward(input.contiguous() if isinstance(input, Tensor) else input)


def _plain_linears(model: nn.Module) -> dict[nn.Module, list[str]]:
    """With all the names of each."""
    # These never call their output layer, but read its weight.
    unused = {module.out_proj for module in model.modules() if isinstance(module, nn.MultiheadAttention)}
    found: dict[nn.Module, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if forward_owner(module) == "Linear" and module not in unused:
            found.setdefault(module, []).append(name)
    return found


def quantize_linears(
    model: nn.Module,
    scheme: str = "int8",
    *,
    activations: str | None = None,
    rotate: bool = False,
    overrides: Mapping[str, str | None] | None = None,
) -> float:
    """Quantizes each plain `Linear` of any model, in place and for one rank. The keywords are those of `convert`.

    Returns the share of the model's parameters that were those layers' weights, from 0 to 1. A layer with a `forward`
    of its own is left as it is. After any error the model is as it was.
    """
    if not isinstance(model, nn.Module) or isinstance(model, nn.Linear):
        raise wrong_kind("model", model, "a torch.nn.Module that holds linear layers")
    usual, linears = recipe_of(scheme, activations, rotate), _plain_linears(model)
    if any(isinstance(module, ColumnParallelLinear) for module in model.modules()):
        raise ArgumentError("model has quantized layers already, but must have float weights")
    others = overridden(list(linears.values()), overrides, activations, rotate, False)
    recipes = {linear: others.get(names[0], usual) for linear, names in linears.items()}
    chosen: list[Any] = [linear for linear, recipe in recipes.items() if recipe is not None]
    for linear in chosen:
        check_linear(linear, linears[linear][0])

    layers = {}
    for linear in chosen:
        source = source_of(linear, recipes[linear])
        try:
            layer = layers[linear] = QuantizedLinear._of(source, None, share_of(source.weight.shape[0], 1, None))
        except ArgumentError as error:
            raise ArgumentError(f"{linears[linear][0]} cannot be quantized, so override it: {error}") from None
        # A buffer, so that it follows casts.
        layer.register_buffer("_like", linear.weight.new_empty(0).detach(), persistent=False)

    total = sum(weight.numel() for weight in model.parameters())
    reached = {id(weight): weight.numel() for weight in [linear.weight for linear in chosen]}
    for linear, layer in layers.items():
        for name in linears[linear]:
            model.set_submodule(name, layer)
    return min(1.0, sum(reached.values()) / total) if total else 0.0
