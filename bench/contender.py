"""One side of a comparison of linear layers, and how its turn is timed."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from interleaved import seconds

SECONDS_PER_TURN = 0.05
LONGEST_SPIN = 10


@dataclass(frozen=True)
class Contender:
    name: str
    # Multiplies the activations by every copy of the weight, one after another.
    sweep: Callable[[], object]
    copies: int
    # What a sweep writes.
    output: np.ndarray

    def error(self, expected: np.ndarray) -> float:
        """The norm of the difference, relative to that of `expected`."""
        self.output.fill(np.nan)
        self.sweep()
        return float(np.linalg.norm(self.output - expected) / np.linalg.norm(expected))

    def turn(self) -> Callable[[], float]:
        """A measurement of the seconds that one product takes."""
        wait_for_other_threads()
        sweeps = math.ceil(SECONDS_PER_TURN / seconds(self.sweep))

        def measure() -> float:
            wait_for_other_threads()
            if sweeps > 1:  # A longer sweep outweighs the waking of its threads.
                self.sweep()
            return sum(seconds(self.sweep) for _ in range(sweeps)) / (sweeps * self.copies)

        return measure


def aligned_empty(shape: tuple[int, int]) -> np.ndarray:
    """Floats that start on a cache line, as ggml's do. NumPy's own start 16 bytes into one."""
    count = math.prod(shape)
    floats = np.empty(count + 16, np.float32)
    return floats[-floats.ctypes.data % 64 // 4 :][:count].reshape(shape)


def copies_to_fill(total_bytes: int, bytes_each: int) -> int:
    return max(1, math.ceil(total_bytes / bytes_each))


def other_threads_run() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def wait_for_other_threads() -> None:
    """Every pool spins for a while after its work, on the cores that the next side needs."""
    deadline = time.monotonic() + LONGEST_SPIN
    while other_threads_run():
        if time.monotonic() > deadline:
            raise RuntimeError(
                f"a thread still spins after {LONGEST_SPIN} s; is OMP_WAIT_POLICY or GOMP_SPINCOUNT set?"
            )
        time.sleep(0.002)
