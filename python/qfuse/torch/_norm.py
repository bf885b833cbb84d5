"""The fused add, norm and quantize, for a float norm and as a module."""

from typing import Any

import torch
from torch import Tensor, fx, nn

import qfuse
from qfuse._errors import ArgumentError, wrong_kind
from qfuse.torch import _ops
from qfuse.torch._floats import forward_owner, has_hooks, tensor_of
from qfuse.torch._guards import Guarded, watch_gradients
from qfuse.torch._recipes import Recipe, recipe_of

# Other models' norms look like these but may compute something else.
_ADDING_ONE = ("Gemma2RMSNorm", "Gemma3RMSNorm")
_PLAIN_RMS = tuple(
    f"{family}RMSNorm" for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3", "SmolLM3", "Granite")
)
NORMS = ("LayerNorm", "RMSNorm", *_PLAIN_RMS, *_ADDING_ONE)
_DEFAULT_RMS_EPSILON = torch.finfo(torch.float32).eps


def _has_one_row_of_weights(norm: nn.Module) -> bool:
    weight = getattr(norm, "weight", None)
    return isinstance(weight, Tensor) and weight.dim() == 1


def is_fusable(norm: nn.Module) -> bool:
    return forward_owner(norm) in NORMS and _has_one_row_of_weights(norm)


def adds_one(norm: nn.Module) -> bool:
    """Whether a norm that is fusable multiplies by 1 + weight."""
    return forward_owner(norm) in _ADDING_ONE


def terms_of(norm: Any) -> tuple[Tensor, Tensor | None, str, float]:
    """The gamma, beta, kind and epsilon of a norm that is fusable. Gemma's gamma is a new tensor, 1 + weight."""
    gamma = tensor_of(norm, "weight")
    if isinstance(norm, nn.LayerNorm):
        return gamma, tensor_of(norm, "bias"), "layer", norm.eps
    if isinstance(norm, nn.RMSNorm):
        return gamma, None, "rms", _DEFAULT_RMS_EPSILON if norm.eps is None else norm.eps
    if hasattr(norm, "variance_epsilon"):
        return gamma, None, "rms", norm.variance_epsilon
    return 1 + gamma, None, "rms", norm.eps


def add_norm_quant(
    x: Tensor, residual: Tensor | None, recipe: Recipe, gamma: Tensor, beta: Tensor | None, kind: str, epsilon: float
) -> tuple[qfuse.Quantized, Tensor]:
    if torch.is_grad_enabled():
        watch_gradients(x, residual)
    # Types differ under autocast, and in a 16-bit model that keeps its norms in float32.
    if isinstance(x, Tensor):
        if isinstance(residual, Tensor) and residual.dtype != x.dtype and torch.is_autocast_enabled(x.device.type):
            x, residual = x.detach() + residual.detach(), None
        if gamma.dtype != x.dtype:
            gamma, beta = gamma.to(x.dtype), None if beta is None else beta.to(x.dtype)
    scheme, rotate = recipe.activations, recipe.rotate
    if not _ops.is_traced():
        return qfuse.add_norm_quant(
            x, gamma, beta, residual=residual, scheme=scheme, norm=kind, epsilon=epsilon, rotate=rotate
        )
    codes, scales, *total = _ops.add_norm_quant(
        _ops.detached(x), scheme, rotate, _ops.detached(residual), gamma.detach(), _ops.detached(beta), kind, epsilon
    )
    return _ops.traced_tokens(codes, scales, scheme, rotate, x.dtype), total[0] if total else x


def add_norm(x: Tensor, residual: Tensor | None, norm: nn.Module) -> tuple[Tensor, Tensor]:
    """Unfused, and in floats."""
    watch_gradients(x, residual)
    total = x if residual is None else x.detach() + residual.detach()
    return norm(total), total


class AddNormQuant(Guarded):
    """Adds a residual, applies the float module `norm` and quantizes each token for weights in `scheme`, in one pass.

    It returns the quantized tokens, which the linear layers take, and `x + residual`. A `norm` that has hooks or a
    forward of its own is called as it is, between the add and the quantizer. `activations` and `rotate` must be
    those of the layers that take the tokens.
    """

    gamma: Tensor
    beta: Tensor | None

    def __init__(
        self, norm: nn.Module, scheme: str = "int8", *, activations: str | None = None, rotate: bool = False
    ) -> None:
        super().__init__()
        self._recipe = recipe_of(scheme, activations, rotate)
        if not any(base.__name__ in NORMS for base in type(norm).__mro__):
            raise wrong_kind("norm", norm, f"one of {', '.join(NORMS)}")
        if not _has_one_row_of_weights(norm):
            raise ArgumentError(f"norm is {norm}, but must have a weight of one dimension")
        self._unfused = norm if has_hooks(norm) or not is_fusable(norm) else None
        if self._unfused is None:
            gamma, beta, self._norm, self._epsilon = terms_of(norm)
            self.register_buffer("gamma", gamma.detach())
            self.register_buffer("beta", _ops.detached(beta))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> tuple[qfuse.Quantized, Tensor]:
        if isinstance(x, fx.Proxy):
            pair = _ops.symbolic_call(self, x, residual)
            return pair[0], pair[1]
        if self._unfused is None:
            return add_norm_quant(x, residual, self._recipe, self.gamma, self.beta, self._norm, self._epsilon)
        normed, total = add_norm(x, residual, self._unfused)
        return _ops.tokens_of(normed, self._recipe.activations, self._recipe.rotate, _ops.is_traced()), total

    def _is_fixed(self, name: str, value: object) -> bool:
        return name in ("weight", "bias")

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_if_fixed(name, value)
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        fused = f"{len(self.gamma)}, norm={self._norm!r}, " if self._unfused is None else ""
        return fused + self._recipe.as_keywords()
