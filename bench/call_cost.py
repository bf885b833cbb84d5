"""What a call on one row of 64 elements costs from C++, from NumPy and from PyTorch.

The Python calls allocate their results, unless they are given `out`. The C++ ones never do.
"""

import argparse
import subprocess
import timeit
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from interleaved import in_turn

import qfuse

WIDTH = 64
# Enough to outweigh the cold caches after each switch between the processes.
REPEATS = 1000
ROUNDS = 31
CALLS = {
    "quantize": "qfuse.quantize(x, 'int8')",
    "linear": "qfuse.linear(q, weight)",
    "linear out=": "qfuse.linear(q, weight, out=y)",
    "add_norm_quant": "qfuse.add_norm_quant(x, gamma, gamma, residual=x)",
}


def from_python(call: str, convert: Callable[[Any], Any]) -> float:
    ones = convert(np.ones((WIDTH, WIDTH), np.float32))
    names = {"qfuse": qfuse, "x": ones[:1], "gamma": ones[0], "y": ones[1:2]}
    names |= {"q": qfuse.quantize(ones[:1], "int8"), "weight": qfuse.quantize(ones, "int8").pack()}
    return timeit.timeit(CALLS[call], globals=names, number=REPEATS) / REPEATS * 1e6


def from_cpp(call: str, program: subprocess.Popen[str]) -> float:
    print(call.split()[0], REPEATS, file=program.stdin, flush=True)
    return float(program.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built bench_call_cost")
    path = parser.parse_args().program
    with subprocess.Popen(path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
        ways = {
            "C++": partial(from_cpp, program=program),
            "NumPy": partial(from_python, convert=np.asarray),
            "PyTorch": partial(from_python, convert=torch.from_numpy),
        }
        rounds = in_turn({f"{call} {way}": partial(ways[way], call) for call in CALLS for way in ways}, ROUNDS)
    print(f"{'microseconds':<16}{'C++':>8}{'NumPy adds':>14}{'PyTorch adds':>14}")
    for call in CALLS:
        native = f"{call} C++"
        added = [median(times[f"{call} {way}"] - times[native] for times in rounds) for way in ("NumPy", "PyTorch")]
        print(f"{call:<16}{median(times[native] for times in rounds):8.2f}", *(f"{time:13.2f}" for time in added))


if __name__ == "__main__":
    main()
