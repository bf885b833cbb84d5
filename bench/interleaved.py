"""Takes measurements in turn, so that a change in the machine's speed falls on all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(measurements: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """One more round comes first, to warm up."""
    taken = [{name: measure() for name, measure in measurements.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(one[name] for one in taken[1:]) for name in measurements}
