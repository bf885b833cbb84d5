"""A model's size, traffic and speed, on one rank."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any

import torch

from qfuse.torch._families import family_of
from qfuse.torch._linear import ParallelLinear

_TIMED_STEPS = 32


def bits_per_weight(model: Any) -> float:
    """Of the blocks' linear layers, with their scales and zero points."""
    family = family_of(model.config)
    size = count = 0
    for layer in (block.get_submodule(path) for block in family.blocks_of(model) for path in family.linears):
        if isinstance(layer, ParallelLinear):
            size, count = size + layer._stored_bytes, count + layer.in_features * layer.out_features
        else:
            weight = layer.get_parameter("weight")
            size, count = size + weight.nbytes, count + weight.numel()
    return 8 * size / count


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
