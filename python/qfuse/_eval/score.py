"""Compares a model's predictions with those of the float32 model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qfuse.torch._families import family_of

_LOGIT_ROWS = 128
_KEPT_BYTES = 1 << 30
_LEAST_SAMPLES = 8

Reading = tuple[Tensor, list[Tensor]]


class Estimate(NamedTuple):
    value: float
    standard_error: float


def read(model: Any, window: Sequence[int]) -> Reading:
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


def logits_of(model: Any, last: Tensor) -> Tensor:
    """Granite scales its head's results, and Gemma may cap them."""
    logits: Tensor = model.lm_head(last).float() / getattr(model.config, "logits_scaling", 1)
    cap = getattr(model.config, "final_logit_softcapping", None)
    return logits if cap is None else logits.div_(cap).tanh_().mul_(cap)


def take_part(model: Any, window: Sequence[int]) -> None:
    """What the other ranks do while rank 0 adds a window to its score."""
    for part in read(model, window)[0].split(_LOGIT_ROWS):
        model.lm_head(part)


def mean_of(windows: Sequence[Tensor]) -> Estimate:
    """The mean over all tokens, given a value for each token of each window.

    Tokens in a window are correlated, so a whole window counts as one sample. A few windows say too little of their
    spread, so they are cut into runs. The error is that of a ratio of sums, since the samples differ in length.
    """
    length = max(map(len, windows))
    if len(windows) < _LEAST_SAMPLES:
        length = math.ceil(sum(map(len, windows)) / _LEAST_SAMPLES)
    samples = [run for window in windows for run in window.double().tensor_split(math.ceil(len(window) / length))]
    tokens = sum(map(len, samples))
    mean = sum(sample.sum().item() for sample in samples) / tokens
    if len(samples) == 1:
        return Estimate(mean, math.nan)
    squares = sum((sample - mean).sum().square().item() for sample in samples)
    return Estimate(mean, math.sqrt(squares * len(samples) / (len(samples) - 1)) / tokens)


def _exponential(logarithm: Estimate) -> Estimate:
    # math.exp would raise where this gives infinity.
    value = torch.tensor(logarithm.value, dtype=torch.float64).exp().item()
    return Estimate(value, value * logarithm.standard_error)


class Original:
    """The float32 model. Every row needs its readings, so it keeps as many as fit in `_KEPT_BYTES`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._readings: dict[tuple[int, ...], Reading] = {}
        self._room = _KEPT_BYTES

    def read(self, window: Sequence[int]) -> Reading:
        key = tuple(window)
        if key in self._readings:
            return self._readings[key]
        last, outputs = read(self.model, window)
        self._room -= sum(tensor.nbytes for tensor in (last, *outputs))
        if self._room >= 0:
            self._readings[key] = last, outputs
        return last, outputs


class Score:
    """Compares a model with its original, a window at a time."""

    def __init__(self, model: Any, original: Original) -> None:
        self._model, self._original = model, original
        # For each window, the rows of `_compare`.
        self._windows: list[Tensor] = []
        self._block_errors = torch.zeros(model.config.num_hidden_layers, dtype=torch.float64)

    def add(self, window: Sequence[int]) -> None:
        exact_last, exact_outputs = exact_reading = self._original.read(window)
        last, outputs = exact_reading if self._model is self._original.model else read(self._model, window)
        # Token by token, since a text's first is far larger than the rest.
        self._block_errors += torch.stack(
            [
                ((ours - exact).norm(dim=-1) / exact.norm(dim=-1).clamp(min=1e-30)).sum()
                for ours, exact in zip(outputs, exact_outputs, strict=True)
            ]
        )
        # A whole window's logits could take gigabytes.
        parts = (tensor.split(_LOGIT_ROWS) for tensor in (last, exact_last, torch.tensor(window[1:])))
        self._windows.append(torch.cat([self._compare(*part) for part in zip(*parts, strict=True)], 1))

    def _compare(self, last: Tensor, exact_last: Tensor, following: Tensor) -> Tensor:
        """For each token: the surprise, its excess over the original's, the divergence, and whether both agree."""
        logs = exact_logs = logits_of(self._model, last).log_softmax(-1)
        if self._model is not self._original.model:
            exact_logs = logits_of(self._original.model, exact_last).log_softmax(-1)
        surprise, exact_surprise = (-one.gather(1, following[:, None])[:, 0] for one in (logs, exact_logs))
        divergence = (exact_logs - logs).mul_(exact_logs.exp()).sum(-1)
        # A NaN would count as the largest.
        agrees = (logs.max(-1).indices == exact_logs.max(-1).indices) & ~surprise.isnan()
        return torch.stack([surprise, surprise - exact_surprise, divergence, agrees.float()])

    def _mean(self, row: int) -> Estimate:
        return mean_of([window[row] for window in self._windows])

    @property
    def perplexity(self) -> Estimate:
        return _exponential(self._mean(0))

    @property
    def perplexity_ratio(self) -> Estimate:
        """To the original's. How hard each window is cancels, so its error is far smaller than the perplexity's."""
        return _exponential(self._mean(1))

    @property
    def kl_divergence(self) -> Estimate:
        return self._mean(2)

    @property
    def top1_agreement(self) -> float:
        return self._mean(3).value

    @property
    def block_errors(self) -> list[float]:
        return (self._block_errors / sum(window.shape[1] for window in self._windows)).tolist()
