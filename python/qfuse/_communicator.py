"""Groups of ranks."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from qfuse import _native
from qfuse._arrays import Array
from qfuse._errors import ArgumentError, summary_of, wrong_kind


class ExchangeScales(NamedTuple):
    """The int8 exchange's steps for each column, before the sum and after it. `calibrate` finds them.

    Both have the output's type and the shape (n,), and are the same on all ranks.
    """

    partial: Array
    sum: Array


class Communicator:
    """One rank's place in a group of 1 to 64. Make it with `for_threads`, `join` or `from_mpi`.

    All ranks must make the same calls in the same order. A peer that dies, stalls beyond HCCL_EXEC_TIMEOUT or makes
    another call gives a `RankError`, and Ctrl-C ends a wait. Any call that raises fails the group on every rank.
    """

    __slots__ = ("__weakref__", "_handle", "_rank", "_size")
    _handle: _native.Communicator | None
    _rank: int
    _size: int

    def __init__(self) -> None:
        raise TypeError("a Communicator comes from for_threads(), join() or from_mpi()")

    @classmethod
    def _around(cls, handle: _native.Communicator) -> Communicator:
        comm = cls.__new__(cls)
        comm._handle, comm._rank, comm._size = handle, handle.rank(), handle.size()
        return comm

    @classmethod
    def for_threads(cls, size: int) -> list[Communicator]:
        """All the ranks of a group at once, one for each thread."""
        return [cls._around(handle) for handle in _native.for_threads(size)]

    @staticmethod
    def new_root() -> str:
        """The text by which processes on one host find each other. One makes it and hands it to the others."""
        return _native.new_root()

    @classmethod
    def join(cls, root: str, rank: int, size: int) -> Communicator:
        """Waits for all the ranks that give this root, up to HCCL_CONNECT_TIMEOUT."""
        return cls._around(_native.join(root, rank, size))

    @classmethod
    def from_mpi(cls, comm: Any) -> Communicator:
        """From an mpi4py communicator, for many hosts. All its ranks must call this."""
        # mpi4py's groups, types and requests have handles too, whose numbers would name some other communicator.
        mistaken = type(comm).__module__ == "mpi4py.MPI" and not isinstance(comm, sys.modules["mpi4py.MPI"].Comm)
        if mistaken or not hasattr(comm, "py2f"):
            raise wrong_kind("comm", comm, "an mpi4py communicator")
        return cls._around(_native.from_mpi(comm.py2f()))

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    def close(self) -> None:
        """Leaves the group. It waits for nobody, and disturbs only peers that still need this rank.

        Any thread may call it. A call under way on another then stops waiting, and fails the group.
        """
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.close()

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Communicator:
        return self

    def __deepcopy__(self, memo: object) -> Communicator:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Communicator serves only its own process and cannot be pickled; see Communicator.join")

    def __repr__(self) -> str:
        return f"<qfuse.Communicator, rank {self._rank} of {self._size}>"


def handle_of(comm: Communicator) -> _native.Communicator:
    if not isinstance(comm, Communicator):
        raise wrong_kind("comm", comm, "a qfuse.Communicator")
    if (handle := comm._handle) is None:
        raise ArgumentError("comm is closed, but must be open")
    return handle


def abandon(comm: object, cause: BaseException) -> None:
    """Tells the peers that this rank will not make the call that they wait for."""
    if isinstance(comm, Communicator) and (handle := comm._handle) is not None:
        handle.abandon(summary_of(cause).encode(errors="replace").decode())


@contextmanager
def abandoning(comm: object) -> Iterator[None]:
    """Abandons the group if the body raises. The operators spell this out, to save a microsecond."""
    try:
        yield
    except BaseException as error:
        abandon(comm, error)
        raise


def pair_of(scales: ExchangeScales | None, name: str) -> tuple[Array, Array]:
    if scales is None:
        return None, None
    if not isinstance(scales, tuple) or len(scales) != 2:
        raise wrong_kind(name, scales, "an ExchangeScales")
    return scales
