"""The language-model head in int8. In a small model it is a third of the weights that each new token reads."""

import torch
from torch import Tensor, nn

from qfuse.torch._linear import ColumnParallelLinear, linear_of, weight_and_bias

_FLOAT_CHANNELS = 16


class Int8Head(nn.Module):
    """The channels that are largest in `samples` stay in floats.

    A few of them are hundreds of times the rest, and would take all of int8's range: GPT-2's perplexity would rise by
    two thirds.
    """

    _large: Tensor
    _large_weight: Tensor

    def __init__(self, head: nn.Module, samples: Tensor) -> None:
        super().__init__()
        weight, bias = weight_and_bias(head)
        sizes = samples.flatten(0, -2).float().abs().mean(0)
        large = sizes.topk(min(_FLOAT_CHANNELS, len(sizes))).indices.sort().values
        self.rest = ColumnParallelLinear(linear_of(weight.index_fill(1, large, 0), bias), "int8")
        self.register_buffer("_large", large)
        self.register_buffer("_large_weight", weight[:, large].T.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        rows = x.detach().flatten(0, -2)
        logits: Tensor = self.rest(rows.index_fill(1, self._large, 0))
        logits.addmm_(rows.index_select(1, self._large), self._large_weight)
        return logits.view(*x.shape[:-1], self.rest.out_features)


def probe_tokens(vocabulary: int, positions: int) -> Tensor:
    """Any tokens show which channels are large."""
    return torch.linspace(0, vocabulary - 1, min(64, positions)).long()[None]
