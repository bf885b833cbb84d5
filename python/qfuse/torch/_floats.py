"""What a float module computes: whose `forward` it has, its weights, and its hooks."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from qfuse._arrays import float_type_name
from qfuse._errors import ArgumentError, wrong_kind

# transformers wraps some methods with decorators from kernels, where that is installed.
_LIBRARIES = ("torch.", "transformers.", "kernels.")
# These pre-hooks only compute a layer's weight from its other tensors.
_WEIGHT_HOOKS = (BasePruningMethod, WeightNorm, SpectralNorm)


def has_other_forward(module: nn.Module) -> bool:
    """Whether the instance has a `forward` that is not its class's. accelerate leaves the class's own there."""
    own = vars(module).get("forward")
    return own is not None and own != type(module).forward.__get__(module)


def forward_owner(module: nn.Module) -> str | None:
    """The name of the class in PyTorch or transformers whose `forward` a call runs, or None for anyone else's code."""
    if has_other_forward(module) and not _only_moves_inputs(module):
        return None
    if type(module).__call__ is not nn.Module.__call__:
        return None
    function: Any = type(module).forward
    # functools.wraps copies a function's name and module, but not its globals.
    while getattr(function, "__globals__", {}).get("__name__", "").startswith(_LIBRARIES):
        if not hasattr(function, "__wrapped__"):
            return str(function.__qualname__.removesuffix(".forward"))
        function = function.__wrapped__
    return None


def is_library_function(function: Any) -> bool:
    """Whether it, and all that it wraps, is PyTorch's or transformers'. They make modules of some functions."""
    if isinstance(function, nn.Module):
        return type(function).__module__.startswith(_LIBRARIES)
    while getattr(function, "__globals__", {}).get("__name__", "").startswith(_LIBRARIES):
        if not hasattr(function, "__wrapped__"):
            return True
        function = function.__wrapped__
    return False


def _only_moves_inputs(module: Any) -> bool:
    """Whether the instance's `forward` is accelerate's hook for a module that stays on one device."""
    hook: Any = getattr(module, "_hf_hook", None)
    if type(hook).__name__ != "AlignDevicesHook" or hook.offload:
        return False
    usual = type(module).forward.__get__(module)
    return bool(getattr(module.forward, "__wrapped__", None) == module._old_forward == usual)


def has_hooks(module: nn.Module) -> bool:
    """Apart from those with which transformers records outputs, which it never removes."""
    if module._forward_pre_hooks:
        return True
    for hook in module._forward_hooks.values():
        if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
            return True
    return False


def tensor_of(module: nn.Module, name: str) -> Any:
    """As `getattr`, which takes a microsecond for a parameter or a buffer."""
    if name in module._buffers:
        return module._buffers[name]
    return module._parameters[name] if name in module._parameters else getattr(module, name)


def is_conv1d(layer: nn.Module) -> bool:
    return any(base.__name__ == "Conv1D" for base in type(layer).__mro__)


def check_linear(layer: Any, name: str) -> None:
    """Refuses a layer that may compute anything but x @ weight.T + bias."""
    if hasattr(layer, "base_layer"):
        raise ArgumentError(
            f"{name} has an adapter, but must be a plain linear layer; merge the adapter first, with peft's "
            "merge_and_unload()"
        )
    if not isinstance(layer, nn.Linear) and not is_conv1d(layer):
        raise wrong_kind(name, layer, "a torch.nn.Linear or GPT-2's Conv1D")
    if forward_owner(layer) not in ("Linear", "Conv1D"):
        way_out = (
            "remove accelerate's hooks, with remove_hook_from_module(model, recurse=True)"
            if hasattr(layer, "_hf_hook")
            else "fold what it does into the weight of a plain one, or do it in a forward hook"
        )
        raise ArgumentError(
            f"{name} is a {type(layer).__name__} with a forward of its own, but must have that of torch.nn.Linear or "
            f"GPT-2's Conv1D; {way_out}"
        )
    hooks = layer._forward_pre_hooks.values()
    if "weight" in vars(layer) and hooks and not any(isinstance(hook, _WEIGHT_HOOKS) for hook in hooks):
        raise ArgumentError(
            f"{name} has a pre-hook that may compute its weight, but must have a fixed weight; remove the hook, and "
            "make the weight a parameter"
        )
    weight, _ = weight_and_bias(layer)
    if weight.is_meta:
        raise ArgumentError(f"{name} is on the meta device, but must hold its weight; load it without offloading")
    float_type_name(weight.dtype, f"the type of {name}.weight")


def weight_and_bias(layer: Any) -> tuple[Tensor, Tensor | None]:
    """As the layer's next call would have them. The weight is (out_features, in_features)."""
    hooks = [hook for hook in layer._forward_pre_hooks.values() if isinstance(hook, _WEIGHT_HOOKS)]
    if hooks:
        original, layer = layer, object.__new__(type(layer))
        vars(layer).update(vars(original), training=False)
        for hook in hooks:
            hook(layer, ())
    weight, bias = layer.weight.detach(), layer.bias
    return weight.T if is_conv1d(layer) else weight, None if bias is None else bias.detach()


def linear_of(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Shares the tensors' memory."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear


class FloatHooks:
    """The hooks that a float layer had when it was replaced.

    They stay on that layer, so that they get the module that they expect, and their handles still remove them.
    """

    def __init__(self, layer: nn.Module | None) -> None:
        layer = nn.Identity() if layer is None else layer
        self._before = [key for key, hook in layer._forward_pre_hooks.items() if not isinstance(hook, _WEIGHT_HOOKS)]
        self._after = list(layer._forward_hooks)
        self._layer: Any = layer if self._before or self._after else None

    def remain(self) -> bool:
        """Lets go of the float layer, and so of its weight, once its hooks are removed."""
        layer = self._layer
        if layer is None:
            return False
        if not _still_in(layer._forward_pre_hooks, self._before) and not _still_in(layer._forward_hooks, self._after):
            self._layer = None
        return self._layer is not None

    def around(self, compute: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        layer = self._layer
        if layer is None:
            return compute(x)
        arguments: Any = (x,)
        for key, hook in _still_in(layer._forward_pre_hooks, self._before):
            if key in layer._forward_pre_hooks_with_kwargs:
                changed = hook(layer, arguments, {})
                arguments = arguments if changed is None else (*changed[0], *changed[1].values())
            elif (changed := hook(layer, arguments)) is not None:
                arguments = changed if isinstance(changed, tuple) else (changed,)
        result = compute(*arguments)
        for key, hook in _still_in(layer._forward_hooks, self._after):
            options: list[dict[str, Any]] = [{}] if key in layer._forward_hooks_with_kwargs else []
            changed = hook(layer, arguments, *options, result)
            result = result if changed is None else changed
        return result


def _still_in(hooks: dict[int, Any], keys: list[int]) -> list[tuple[int, Any]]:
    return [(key, hooks[key]) for key in keys if key in hooks]
