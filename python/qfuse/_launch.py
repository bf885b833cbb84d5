"""Runs one function on several local ranks."""

from collections.abc import Callable, Sequence
from numbers import Integral
from threading import Semaphore, Thread
from typing import Any, TypeVar

from qfuse import _native
from qfuse._communicator import Communicator
from qfuse._errors import ArgumentError, wrong_kind
from qfuse._outcomes import Outcome, results_of, run_as
from qfuse._placement import places_for, starting_at, threads_at
from qfuse._processes import on_processes

T = TypeVar("T")
MOST_RANKS = 64


def _on_threads(function: Callable[..., object], size: int, arguments: Sequence[object]) -> list[Outcome]:
    comms = Communicator.for_threads(size)
    outcomes = [Outcome()] * size
    finished = Semaphore(0)
    places = places_for(size)
    own_threads = list(map(threads_at, places))

    def run(comm: Communicator) -> None:
        _native.set_own_threads(own_threads[comm.rank])
        outcomes[comm.rank] = run_as(comm, function, arguments)
        finished.release()

    # Not a ThreadPoolExecutor, whose threads hold up the program's exit even where a daemon thread started them.
    threads = [Thread(target=run, args=(comm,), name=f"qfuse rank {comm.rank}") for comm in comms]
    try:
        for thread, place in zip(threads, places, strict=True):
            with starting_at(place):
                thread.start()
        # Ctrl-C in Thread.join would mark a running thread as ended.
        for _ in threads:
            finished.acquire()
    finally:
        # After Ctrl-C, this ends each rank's wait, or else its next call.
        for comm in comms:
            comm.close()
        for thread in filter(Thread.is_alive, threads):
            thread.join()
    return outcomes


def run_ranks(function: Callable[..., T], size: int, *arguments: Any, processes: bool = False) -> list[T]:
    """Calls `function(comm, *arguments)` on `size` ranks of this host, and returns their results in rank order.

    The ranks are threads, or with `processes` new interpreters, to which the function and the arguments are pickled.
    If a rank raises, the others are not left waiting, and its exception is raised here. Processes end with this one,
    and are killed if they still run two seconds after a first error. On a host with several memory nodes, each rank
    is bound to cores of one.
    """
    if not callable(function):
        raise wrong_kind("function", function, "callable")
    if not isinstance(size, int | Integral) or not 1 <= int(size) <= MOST_RANKS:
        raise ArgumentError(f"size is {size!r}, but must be an integer from 1 to {MOST_RANKS}")
    return results_of((on_processes if processes else _on_threads)(function, int(size), arguments))
