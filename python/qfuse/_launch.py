"""Runs one function on several local ranks."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from qfuse._communicator import Communicator, abandoning
from qfuse._errors import ArgumentError, RankError

T = TypeVar("T")
MOST_RANKS = 64


def _run_as(comm: Communicator, function: Callable[..., T], arguments: Sequence[object]) -> T:
    # A traceback may keep the communicator alive, so closing it would not be enough.
    with comm, abandoning(comm):
        return function(comm, *arguments)


def _join_and_run(root: str, rank: int, size: int, function: Callable[..., T], arguments: Sequence[object]) -> T:
    return _run_as(Communicator.join(root, rank, size), function, arguments)


def _results(futures: list[Future[T]]) -> list[T]:
    wait(futures)
    errors = [error for future in futures if (error := future.exception()) is not None]
    if errors:
        # The other ranks' errors only echo the first one's.
        raise min(errors, key=lambda error: isinstance(error, RankError))
    return [future.result() for future in futures]


def _on_threads(function: Callable[..., T], size: int, arguments: Sequence[object]) -> list[T]:
    comms = Communicator.for_threads(size)
    with ThreadPoolExecutor(size) as pool:
        try:
            return _results([pool.submit(_run_as, comm, function, arguments) for comm in comms])
        finally:
            # After Ctrl-C, this ends each rank at its next call.
            for comm in comms:
                comm.close()


def _on_processes(function: Callable[..., T], size: int, arguments: Sequence[object]) -> list[T]:
    root = Communicator.new_root()
    with ProcessPoolExecutor(size, multiprocessing.get_context("spawn")) as pool:
        try:
            return _results([pool.submit(_join_and_run, root, rank, size, function, arguments) for rank in range(size)])
        except BrokenProcessPool as error:
            raise RankError("a rank's process died, or could not import the function") from error


def run_ranks(function: Callable[..., T], size: int, *arguments: Any, processes: bool = False) -> list[T]:
    """Calls `function(comm, *arguments)` on `size` ranks of this host, and returns their results in rank order.

    The ranks are threads, or with `processes` new interpreters, to which the function and the arguments are pickled.
    If a rank raises, the others are not left waiting, and its exception is raised here.
    """
    if not isinstance(size, int) or not 1 <= size <= MOST_RANKS:
        raise ArgumentError(f"size is {size!r}, but must be from 1 to {MOST_RANKS}")
    return (_on_processes if processes else _on_threads)(function, size, arguments)
