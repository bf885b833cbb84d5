"""Gives each rank cores of one memory node, so that the weights which it packs are near the cores that read them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qfuse import _native
from qfuse._communicator import Communicator
from qfuse._operators import all_reduce

SYSTEM = Path("/sys/devices/system")

Core = frozenset[int]  # its hardware threads


class Place(NamedTuple):
    """A rank's hardware threads, and how many cores those lie on."""

    processors: frozenset[int]
    cores: int


def _listed_in(file: Path) -> frozenset[int]:
    """From a list such as 0-3,8. It is empty if the system has no such file."""
    runs = [run.split("-") for run in file.read_text().strip().split(",") if run] if file.exists() else []
    return frozenset(number for run in runs for number in range(int(run[0]), int(run[-1]) + 1))


def nodes_of(allowed: frozenset[int]) -> list[list[Core]]:
    """The allowed cores of each memory node that has any."""

    def core_of(processor: int) -> Core:
        return _listed_in(SYSTEM / f"cpu/cpu{processor}/topology/thread_siblings_list") & allowed | {processor}

    nodes = [_listed_in(file) & allowed for file in SYSTEM.glob("node/node*/cpulist")]
    return [sorted(set(map(core_of, node)), key=min) for node in sorted(filter(None, nodes), key=min) or [allowed]]


def _within_nodes(nodes: list[list[Core]], ranks: int) -> list[list[Core]]:
    """Each further rank goes where it gets the most cores. Dealing them out gives all the same mix of core types."""
    counts = [0] * len(nodes)
    for _ in range(ranks):
        counts[max(range(len(nodes)), key=lambda node: len(nodes[node]) / (counts[node] + 1))] += 1
    return [
        cores[index % len(cores) :: count] for cores, count in zip(nodes, counts, strict=True) for index in range(count)
    ]


def _whole_nodes(nodes: list[list[Core]], ranks: int) -> list[list[Core]]:
    """Neighbouring nodes are likely to share a socket."""
    return [
        [core for node in nodes[rank * len(nodes) // ranks : (rank + 1) * len(nodes) // ranks] for core in node]
        for rank in range(ranks)
    ]


def choose(nodes: list[list[Core]], ranks: int) -> list[Place]:
    """All ranks wait for the slowest, so the better choice is that whose poorest rank has more cores."""
    shares = max(_within_nodes(nodes, ranks), _whole_nodes(nodes, ranks), key=lambda shares: min(map(len, shares)))
    return [Place(frozenset().union(*cores), len(cores)) for cores in shares]


def _is_on() -> bool:
    _native.threads()  # It refuses a bad value.
    return os.environ.get("QFUSE_PLACEMENT") != "off"


def _allowed() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))


def places_for(ranks: int) -> list[Place | None]:
    """Within the cores that this thread may use. All are None where binding would gain nothing."""
    nodes = nodes_of(_allowed()) if ranks > 1 and _is_on() else []
    return list(choose(nodes, ranks)) if len(nodes) > 1 else [None] * ranks


@contextmanager
def starting_at(place: Place | None) -> Iterator[None]:
    """Threads and processes that this thread starts meanwhile are bound from their first instruction on."""
    if place is None:
        yield
        return
    before = _allowed()
    os.sched_setaffinity(0, place.processors)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def threads_at(place: Place | None) -> int:
    """For `_native.set_own_threads`. Ask before binding, once the group has formed, to keep within its quota."""
    return 0 if place is None or os.environ.get("QFUSE_THREADS") else min(place.cores, _native.threads())


def place_launched(comm: Communicator) -> None:
    """Binds this process, among the ranks to which the launcher gave the same cores of this host. All must call it."""
    where = f"{Path('/proc/sys/kernel/random/boot_id').read_text()}{sorted(_allowed())}"
    digests = np.zeros(comm.size, np.uint64)
    digests[comm.rank] = int.from_bytes(hashlib.blake2b(where.encode(), digest_size=8).digest(), "little")
    alike = all_reduce(digests, comm) == digests[comm.rank]
    place = places_for(int(alike.sum()))[int(alike[: comm.rank].sum())]
    if place is None:
        return
    _native.set_own_threads(threads_at(place))
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), place.processors)


def describe() -> str:
    if not _is_on():
        return "off"
    nodes = nodes_of(_allowed())
    cores = " + ".join(str(len(node)) for node in nodes)
    if len(nodes) == 1:
        return f"not needed: one memory node, cores: {cores}"
    return f"ranks are bound to {len(nodes)} memory nodes, cores: {cores}"
