"""The fused add, norm and quantize as a module."""

import torch
from torch import Tensor, nn

import qfuse
from qfuse._errors import ArgumentError, choice, wrong_kind
from qfuse._schemes import TOKEN_FORMS
from qfuse.torch import _ops

# Other models' norms look like these but compute something else: Gemma's multiplies by 1 + weight.
_TRANSFORMERS_RMS_NORMS = ("LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")


def _kind_and_epsilon(norm: nn.Module) -> tuple[str, float]:
    if isinstance(norm, nn.LayerNorm):
        return "layer", norm.eps
    if isinstance(norm, nn.RMSNorm):
        return "rms", torch.finfo(torch.float32).eps if norm.eps is None else norm.eps
    if type(norm).__name__ in _TRANSFORMERS_RMS_NORMS:
        return "rms", vars(norm)["variance_epsilon"]
    raise wrong_kind("norm", norm, f"one of LayerNorm, RMSNorm, {', '.join(_TRANSFORMERS_RMS_NORMS)}")


class AddNormQuant(nn.Module):
    """Adds a residual, applies the float module `norm` and quantizes each token for weights in `scheme`, in one pass.

    It returns the quantized tokens, which the linear layers take, and `x + residual`.
    """

    gamma: Tensor
    beta: Tensor | None

    def __init__(self, norm: nn.Module, scheme: str = "int8") -> None:
        super().__init__()
        choice("scheme", scheme, TOKEN_FORMS)
        self._scheme = scheme
        self._norm, self._epsilon = _kind_and_epsilon(norm)
        if not isinstance(norm.weight, Tensor) or norm.weight.dim() != 1:
            raise ArgumentError(f"norm is {norm}, but must have a weight of one dimension")
        self.register_buffer("gamma", norm.weight.detach())
        self.register_buffer("beta", _ops.detached(getattr(norm, "bias", None)))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> tuple[qfuse.Quantized, Tensor]:
        if not torch.compiler.is_compiling():
            return qfuse.add_norm_quant(
                x, self.gamma, self.beta, residual=residual, scheme=self._scheme, norm=self._norm, epsilon=self._epsilon
            )
        codes, scales, *total = _ops.add_norm_quant(
            x.detach(), self._scheme, _ops.detached(residual), self.gamma, self.beta, self._norm, self._epsilon
        )
        return _ops.traced_tokens(codes, scales, self._scheme, x.dtype), total[0] if total else x

    def extra_repr(self) -> str:
        return f"{len(self.gamma)}, norm={self._norm!r}, scheme={self._scheme!r}"
