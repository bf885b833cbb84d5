"""Keeps loading, casting and autograd from going wrong in silence on modules whose weights are packed."""

import functools
import logging
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from qfuse._errors import ArgumentError, Error

_CONVERT_AGAIN = "change the float one, and convert it again"
_NO_GRADIENT = (
    "qfuse's layers pass no gradient back, so the gradient of what they were given lacks their part; use the float "
    "layers for gradients, or give these a detached input"
)
_log_once = functools.cache(logging.getLogger("qfuse").warning)


class Guarded(nn.Module):
    """A module that is quantized, or has such parts.

    PyTorch loads and casts one part after another, so a part's refusal would come too late. This checks them all first.
    """

    def _is_fixed(self, name: str, value: object) -> bool:
        """Whether giving this module `value` under this name, which its float one had, would fail to take effect."""
        return False

    def _refuse_if_fixed(self, name: str, value: object) -> None:
        if self._is_fixed(name, value):
            raise Error(f"the {name} of a quantized {type(self).__name__} cannot be assigned; {_CONVERT_AGAIN}")

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *others: Any) -> None:
        parts = dict(self.named_modules(remove_duplicate=False))
        for key, value in state_dict.items():
            path, _, name = key.removeprefix(prefix).rpartition(".")
            part = parts.get(path)
            if isinstance(part, Guarded) and part._is_fixed(name, value):
                raise Error(f"state_dict has {key}, which a quantized layer cannot load; {_CONVERT_AGAIN}")
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        dtype = fn(torch.empty(0, dtype=torch.float32, device="cpu")).dtype
        if dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise ArgumentError(f"dtype is {dtype}, but must be float32, float16 or bfloat16 for quantized layers")
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]


@torch.utils.hooks.unserializable_hook  # type: ignore[untyped-decorator]
def _warn_of_gradient(_gradient: Tensor) -> None:
    warnings.warn(_NO_GRADIENT, stacklevel=2)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _log_while_compiling() -> None:
    """A compiled graph cannot watch its inputs. This runs while it is compiled, when no gradient may ever follow."""
    _log_once(_NO_GRADIENT)


def watch_gradients(*inputs: object) -> None:
    """Warns when a gradient reaches what these inputs were computed from, as it does along a skip connection.

    A `grad_fn` that raises would make the results require gradients, and then `numpy()` would refuse them, and a head
    could not be trained on them.
    """
    for tensor in inputs:
        if not isinstance(tensor, Tensor) or not tensor.requires_grad or not torch.is_grad_enabled():
            continue
        if torch.compiler.is_compiling():
            _log_while_compiling()
            continue
        nodes: list[Any] = [torch.autograd.graph.get_gradient_edge(tensor).node]
        while nodes:
            node = nodes.pop()
            if node is None or "qfuse" in node.metadata:
                continue
            node.metadata["qfuse"] = True
            nodes += [earlier for earlier, _ in node.next_functions]
            leaf = getattr(node, "variable", None)
            if (
                leaf is not None
                and leaf.requires_grad
                and _warn_of_gradient not in (leaf._backward_hooks or {}).values()
            ):
                leaf.register_hook(_warn_of_gradient)
