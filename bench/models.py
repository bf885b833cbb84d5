"""Whole models through `generate`, in turns with llama.cpp: reading a prompt, decoding, and where a token's time goes.

The cases are named like "SmolLM2-135M, int4, decode".
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from interleaved import in_turn
from model_files import prepare
from model_sides import LlamaCpp, Ours
from run import Row, table

import qfuse

JOBS = {"prompt": "read", "decode": "decode", "decode at 2,000": "decode_far"}
# For the prompt, and for decoding.
TARGETS = {"SmolLM2-135M": (1.6, 1.0), "TinyLlama-1.1B's shape": (1.8, 1.2)}
# A side whose logits are further from the float model's has computed something else.
LARGEST_ERROR = 0.7
# OpenMP's threads spin for a few milliseconds after their work, on the cores that the next side needs.
SECONDS_TO_SETTLE = 0.05

side_in_this_process: Any = None


class Comparison(NamedTuple):
    subject: str
    yardstick: str
    targets: dict[str, float | None]  # by job


def comparisons_for(model: str) -> list[Comparison]:
    prompt, decode = TARGETS[model]
    beside_peer = dict(zip(JOBS, (prompt, decode, None), strict=True))
    return [
        Comparison("int8", "Q8_0", beside_peer),
        Comparison("int8 rotated", "int8", {"prompt": 0.92, "decode": 0.95}),
        Comparison("int8 on 2 ranks", "int8", {"prompt": 0.92, "decode": 0.92}),
        Comparison("int4", "Q4_0", beside_peer),
        Comparison("int4 on 2 ranks", "int4", {"prompt": 0.92, "decode": 0.92}),
    ]


def start_side(make: Any) -> None:
    global side_in_this_process
    side_in_this_process = make()


def ask_side(request: str, *arguments: Any) -> Any:
    return getattr(side_in_this_process, request)(*arguments)


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Side:
    """A process for each rank."""

    def __init__(self, name: str, folder: Path, threads: int, resources: ExitStack) -> None:
        settings = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        if name.startswith("Q"):
            makers = [partial(LlamaCpp, folder / f"{name}.gguf", threads)]
            settings["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
        else:
            ranks, root = 2 if name.endswith("ranks") else 1, qfuse.Communicator.new_root()
            places = [(root, rank, ranks) if ranks > 1 else None for rank in range(ranks)]
            recipe = {"scheme": name.split()[0], "rotate": "rotated" in name}
            makers = [partial(Ours, folder, max(threads // ranks, 1), place, **recipe) for place in places]
        self._processes = [resources.enter_context(new_process()) for _ in makers]
        with patch.dict(os.environ, settings):
            started = [one.submit(start_side, make) for one, make in zip(self._processes, makers, strict=True)]
        for future in started:
            future.result()

    def ask(self, request: str, *arguments: Any) -> Any:
        """Rank 0's answer."""
        time.sleep(SECONDS_TO_SETTLE)
        futures = [process.submit(ask_side, request, *arguments) for process in self._processes]
        return [future.result() for future in futures][0]  # noqa: RUF015  (it waits for all)


def error_of(logits: np.ndarray, expected: np.ndarray) -> float:
    """The norm of the difference, relative to that of `expected`. Each token's mean is left out."""
    logits, expected = (one - one.mean(-1, keepdims=True) for one in (logits, expected))
    return float(np.linalg.norm(logits - expected) / np.linalg.norm(expected))


def rows_of(model: str, options: argparse.Namespace) -> Iterator[Row]:
    wanted = [
        (one, job)
        for one in comparisons_for(model)
        for job in one.targets
        if options.filter.search(f"{model}, {one.subject}, {job}")
    ]
    if not wanted:
        return
    folder = options.folder / model.partition("-")[0]
    if not (folder / "expected.npz").exists():
        with new_process() as process:
            process.submit(prepare, model, folder).result()
    expected = np.load(folder / "expected.npz")
    with ExitStack() as resources:
        names = dict.fromkeys(name for one, _ in wanted for name in one[:2])
        sides = {name: Side(name, folder, options.threads, resources) for name in names}
        errors = {
            name: error_of(side.ask("logits", expected["tokens"].tolist()), expected["logits"])
            for name, side in sides.items()
        }
        for name, error in errors.items():
            if not error <= LARGEST_ERROR:
                raise RuntimeError(f"{model} in {name} has an error of {error:.0%}, but may have {LARGEST_ERROR:.0%}")
        for job, request in JOBS.items():
            compared = [one for one, own_job in wanted if own_job == job]
            turns = {name: partial(sides[name].ask, request) for one in compared for name in one[:2]}
            rounds = in_turn(turns, options.rounds)
            for subject, yardstick, targets in compared:
                ratios = [times[yardstick] / times[subject] for times in rounds]
                row = {
                    "case": f"{model}, {subject}, {job}",
                    "variant": "for each token",
                    "kernels": qfuse.info()["instruction_set"],
                    "seconds": median(times[subject] for times in rounds),
                    "error": errors[subject],
                    "yardstick": f"llama.cpp {yardstick}" if yardstick.startswith("Q") else f"plain {yardstick}",
                    "yardstick_seconds": median(times[yardstick] for times in rounds),
                    "yardstick_error": errors[yardstick],
                    "ratio": median(ratios),
                    "ratios": ratios,
                }
                row |= {} if targets[job] is None else {"target": targets[job]}
                yield row | ({"parts": sides[subject].ask("parts")} if job == "decode" else {})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", type=re.compile, help="a regular expression for the names")
    parser.add_argument("rounds", nargs="?", default=5, type=int, choices=range(1, 30), metavar="rounds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("build/models"), help="keeps the models, in about 5 GB")
    parser.add_argument("--lines", action="store_true", help="print a line of JSON for each row, not a table")
    options = parser.parse_args()

    rows = []
    for model in TARGETS:
        for row in rows_of(model, options):
            rows.append(row)
            if options.lines:
                print(json.dumps(row), flush=True)
    if not options.lines:
        print(table(rows) if rows else "no case ran")
    return 0 if rows or options.lines else 1


if __name__ == "__main__":
    sys.exit(main())
