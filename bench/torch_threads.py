"""What borrowing PyTorch's threads saves: a PyTorch operator and a qfuse one in turn, as in a model.

Calls on tensors run on PyTorch's threads, and calls on NumPy views of the same memory run on qfuse's own.
"""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from interleaved import in_turn, seconds

import qfuse

REPEATS = 100
ROUNDS = 15


def microseconds(rows: int, view: Callable[[torch.Tensor], Any]) -> float:
    x = qfuse.quantize(view(torch.randn(rows, 768)), "int8")
    weight = qfuse.quantize(view(torch.randn(3072, 768)), "int8").pack()
    between = torch.randn(64, 3072)

    def work() -> None:
        for _ in range(REPEATS):
            torch.nn.functional.gelu(between)
            qfuse.linear(x, weight)

    return seconds(work) / REPEATS * 1e6


def main() -> None:
    print(f"microseconds for a GELU and a (rows, 768, 3072) linear, on {torch.get_num_threads()} threads")
    for rows in (1, 64, 512):
        views = {"borrowed": torch.Tensor.detach, "own": torch.Tensor.numpy}
        rounds = in_turn({name: partial(microseconds, rows, view) for name, view in views.items()}, ROUNDS)
        columns = [f"{name:>10} {median(times[name] for times in rounds):7.0f}" for name in views]
        print(f"{rows:4} rows", *columns, f"  ratio {median(times['own'] / times['borrowed'] for times in rounds):.2f}")


if __name__ == "__main__":
    main()
