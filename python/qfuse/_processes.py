"""Ranks as child processes, which never outlive their launcher.

Each child gets its job through a socket, and sends back a report. A thread of the launcher serves each socket, so a
child that stops halfway through a message holds up nobody. The calling thread watches the processes.
"""

import ctypes
import multiprocessing
import os
import pickle
import signal
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.reduction import ForkingPickler
from threading import Thread
from typing import Any, NamedTuple

from qfuse._communicator import Communicator
from qfuse._errors import Error, RankError, summary_of
from qfuse._outcomes import Outcome, failure, run_as
from qfuse._placement import places_for, starting_at

# After a first error the other ranks have this long to report theirs and to clean up.
GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.02
_USUAL_EXEC_TIMEOUT = 1836
_PR_SET_PDEATHSIG = 1


class _Raised(NamedTuple):
    """An exception on its way to the launcher."""

    pickles: list[bytes]  # ways to make it again, the most faithful first
    summary: str
    traceback: str
    echo: bool


def _without_init(kind: type[BaseException], arguments: tuple[object, ...], state: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(state)
    return error


def _packed(error: BaseException) -> _Raised:
    # Pickle calls an exception's class with its `args`, which need not be what its __init__ takes.
    pickles = []
    for form in (error, (type(error), error.args, vars(error)), (type(error), error.args, {})):
        with suppress(Exception):
            pickles.append(pickle.dumps(form))
    return _Raised(pickles, summary_of(error), "".join(traceback.format_exception(error)), failure(error).echo)


def _unpacked(raised: _Raised, rank: int) -> BaseException:
    remade: list[BaseException] = []
    for pickled in raised.pickles:
        with suppress(Exception):
            form = pickle.loads(pickled)
            remade.append(_without_init(*form) if isinstance(form, tuple) else form)
    # Among equals, such as where the text holds an address, `max` takes the first.
    error = max(remade, key=lambda error: summary_of(error) == raised.summary, default=None)
    text = f"rank {rank} raised {raised.summary}\n\n{raised.traceback}"
    if error is None:
        return Error(text)
    error.__cause__ = Error(text)
    return error


def _report(job: bytes, root: str, rank: int, size: int) -> bytes:
    try:
        function, arguments = pickle.loads(job)
        outcome = run_as(Communicator.join(root, rank, size), function, arguments)
        if outcome.error is None:
            return bytes(ForkingPickler.dumps(outcome))
    except BaseException as error:
        outcome = failure(error)
    assert outcome.error is not None
    return pickle.dumps(_packed(outcome.error))


def _serve(line: socket.socket, launcher: int, root: str, rank: int, size: int) -> None:
    """All that a child does."""
    # The kernel's signal reaches a rank even if it is stopped, or busy with the GIL held.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != launcher:
        return
    # A daemon may start no processes, but a rank may.
    multiprocessing.current_process().daemon = False
    line.setblocking(True)
    with suppress(OSError, EOFError), line, line.makefile("rwb") as stream:
        pickle.dump(_report(pickle.load(stream), root, rank, size), stream)
        stream.flush()
        # PyTorch fetches a tensor's memory from its sender while unpickling, so stay until the launcher hangs up.
        stream.read()


class _Child:
    """The launcher's side of one rank."""

    def __init__(self, job: bytes, root: str, rank: int, size: int) -> None:
        self._rank = rank
        self._outcome: Outcome | None = None
        self._ended = False
        self._stopped_seconds = 0.0
        self._line, theirs = socket.socketpair()
        self._line.setblocking(True)
        # Python ends daemons when it exits, where it would wait for others.
        self._process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(theirs, os.getpid(), root, rank, size), name=f"qfuse rank {rank}", daemon=True
        )
        self._thread = Thread(target=self._converse, args=(job,), name=self._process.name)
        with theirs:
            self._process.start()
        self._thread.start()

    def _converse(self, job: bytes) -> None:
        # A broken line means that the process has ended, and `poll` says how.
        with suppress(OSError, EOFError, pickle.UnpicklingError), self._line.makefile("rwb") as stream:
            pickle.dump(job, stream)
            stream.flush()
            self._outcome = self._outcome_in(pickle.load(stream))
        self._hang_up()

    def _outcome_in(self, report: bytes) -> Outcome:
        try:
            found: Outcome | _Raised = pickle.loads(report)
        except Exception as cause:
            error = Error(f"rank {self._rank} gave a result that cannot be unpickled: {summary_of(cause)}")
            error.__cause__ = cause
            return Outcome(error=error)
        return Outcome(error=_unpacked(found, self._rank), echo=found.echo) if isinstance(found, _Raised) else found

    def _hang_up(self) -> None:
        """What has arrived can still be read. Unlike closing, it works though the rank's own children hold the line."""
        self._line.shutdown(socket.SHUT_RDWR)

    def _end(self, what_happened: str | None) -> None:
        if not self._ended:
            self._process.kill()
        self._process.join()
        self._ended = True
        self._hang_up()
        self._thread.join()
        if self._outcome is None and what_happened is not None:
            self._outcome = Outcome(error=RankError(f"rank {self._rank} {what_happened}"))

    @property
    def outcome(self) -> Outcome:
        """Empty while the rank runs, and for one that was killed because of another."""
        return self._outcome or Outcome()

    def poll(self) -> bool:
        """Whether the process has ended. Call it every _POLL_SECONDS."""
        if self._ended:
            return True
        try:
            state = os.waitid(os.P_PID, self._process.pid or 0, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
            self._ended = state is not None and state.si_code != os.CLD_STOPPED
        except ChildProcessError:
            # Reaped already, which the system itself does if the program ignores SIGCHLD.
            self._ended = True
        if self._ended:
            self._end(_death(self._process.exitcode))
            return True
        # No peer may be waiting that could time out. Polls are counted, so suspending the whole job adds nothing.
        self._stopped_seconds = 0.0 if state is None else self._stopped_seconds + _POLL_SECONDS
        if self._stopped_seconds > 0:
            limit = float(os.environ.get("HCCL_EXEC_TIMEOUT") or _USUAL_EXEC_TIMEOUT)
            if 0 < limit < self._stopped_seconds:
                self._end(f"was stopped by a signal for longer than HCCL_EXEC_TIMEOUT, {limit:g} s")
        return False

    def close(self) -> None:
        self._end(None)
        self._line.close()


def _death(status: int | None) -> str:
    if status is None:
        return "died"
    if status < 0:
        names = {member.value: member.name for member in signal.Signals}
        return f"died of signal {names.get(-status, -status)}"
    return (
        f"died with exit status {status}. If it could not import the program, see its output, and call run_ranks under "
        'if __name__ == "__main__"'
    )


def _wait_for(children: Sequence[_Child], done: Callable[[], bool]) -> None:
    while not all([child.poll() for child in children]) and not done():
        time.sleep(_POLL_SECONDS)


def _job(function: Callable[..., object], arguments: Sequence[object]) -> bytes:
    try:
        return bytes(ForkingPickler.dumps((function, arguments)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"function and arguments must be picklable to reach other processes: {error}") from error


def on_processes(function: Callable[..., object], size: int, arguments: Sequence[object]) -> list[Outcome]:
    root = Communicator.new_root()
    children: list[_Child] = []
    with ExitStack() as closing:
        for rank, place in enumerate(places_for(size)):
            # A pickle for each, since one that hands over shared memory can be loaded only once.
            job = _job(function, arguments)
            with starting_at(place):
                children.append(_Child(job, root, rank, size))
                closing.callback(children[-1].close)
        try:
            _wait_for(children, lambda: any(child.outcome.error is not None for child in children))
        finally:
            # Also after Ctrl-C, which a terminal sends to the ranks too.
            deadline = time.monotonic() + GRACE_SECONDS
            _wait_for(children, lambda: time.monotonic() > deadline)
    return [child.outcome for child in children]
