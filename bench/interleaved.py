"""Takes measurements in turn, so that a change in the machine's speed falls on all of them alike."""

import time
from collections.abc import Callable, Mapping


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turn(measurements: Mapping[str, Callable[[], float]], rounds: int) -> list[dict[str, float]]:
    """Each round's figures. One more round comes first, to warm up."""
    return [{name: measure() for name, measure in measurements.items()} for _ in range(rounds + 1)][1:]
