"""What is measured of a model, on one rank."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qfuse.torch._convert import family_of
from qfuse.torch._linear import QuantizedLinear

_LOGIT_ROWS = 128
_TIMED_STEPS = 32


def read(model: Any, window: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
    """The head's inputs and each block's outputs, for the tokens that have a next one."""
    outputs: list[Tensor] = []
    hooks = [
        block.register_forward_hook(lambda _block, _inputs, output: outputs.append(output[0]))
        for block in family_of(model.config).blocks_of(model)
    ]
    last = model.base_model(torch.tensor([window[:-1]]), use_cache=False)[0][0]
    for hook in hooks:
        hook.remove()
    return last, outputs


class Score:
    """Compares a model with its float original, a window at a time."""

    def __init__(self, model: Any, original: Any) -> None:
        self._model, self._original = model, original
        self._tokens = 0
        self._surprise = self._divergence = 0.0
        self._block_errors = torch.zeros(model.config.num_hidden_layers, dtype=torch.float64)

    def add(self, window: Sequence[int]) -> None:
        last, outputs = read(self._model, window)
        exact_last, exact_outputs = (last, outputs) if self._model is self._original else read(self._original, window)
        self._tokens += len(last)
        # Token by token, since a text's first is far larger than the rest.
        self._block_errors += torch.stack(
            [
                ((ours - exact).norm(dim=-1) / exact.norm(dim=-1).clamp(min=1e-30)).sum()
                for ours, exact in zip(outputs, exact_outputs, strict=True)
            ]
        )
        # A whole window's logits could take gigabytes.
        parts = (tensor.split(_LOGIT_ROWS) for tensor in (last, exact_last, torch.tensor(window[1:])))
        for ours, exact, following in zip(*parts, strict=True):
            logs = self._model.lm_head(ours).log_softmax(-1)
            self._surprise -= logs.gather(1, following[:, None]).sum().item()
            if self._model is not self._original:
                exact_logs = self._original.lm_head(exact).log_softmax(-1)
                self._divergence += (exact_logs.exp() * (exact_logs - logs)).sum().item()

    @property
    def perplexity(self) -> float:
        return torch.tensor(self._surprise / self._tokens, dtype=torch.float64).exp().item()

    @property
    def kl_divergence(self) -> float:
        return self._divergence / self._tokens

    @property
    def block_errors(self) -> list[float]:
        return (self._block_errors / self._tokens).tolist()


def weight_bytes(model: Any) -> int:
    floats: int = sum(tensor.nbytes for tensor in itertools.chain(model.parameters(), model.buffers()))
    return floats + sum(layer.weight_bytes for layer in model.modules() if isinstance(layer, QuantizedLinear))


def exchanged_bytes_per_token(config: Any, exchange: str, ranks: int) -> int:
    """What all ranks send in the two all-reduces of each block, as an all-to-all and an all-gather of 128 columns."""
    piece = {"plain": 128 * 4, "int8": 128, "fp8": 128 + 4}[exchange]
    one_sum: int = 2 * (ranks - 1) * math.ceil(config.hidden_size / 128) * piece
    return 2 * int(config.num_hidden_layers) * one_sum


def decoding_speed(model: Any, window: Sequence[int]) -> float:
    """In tokens a second. The tokens are given, so that the ranks stay in step and no end of text stops them."""
    steps = min(_TIMED_STEPS, model.config.max_position_embeddings)
    times, cache = [], None
    for token in itertools.islice(itertools.cycle(window), steps):
        start = time.perf_counter()
        cache = model(torch.tensor([[token]]), cache=cache, use_cache=True).cache
        times.append(time.perf_counter() - start)
    return 1 / statistics.median(times)
