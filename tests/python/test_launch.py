"""`run_ranks` brings back every rank's result or the first cause, and leaves no thread or process behind."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse import _processes

pytestmark = pytest.mark.usefixtures("quick_interpreters")
both_launches = pytest.mark.parametrize("processes", [False, True])


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before
    assert multiprocessing.active_children() == []


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(_processes, "GRACE_SECONDS", 0)


def sum_of_ranks(comm, factor=1):
    return comm.rank, qfuse.all_reduce(np.int64([comm.rank, comm.size]) * factor, comm).tolist()


def on_second_rank(comm, action, *arguments):
    return action(*arguments) if comm.rank == 1 else sum_of_ranks(comm)


def throw(kind, *arguments):
    raise kind(*arguments)


@both_launches
def test_results_come_back_in_rank_order(processes):
    assert qfuse.run_ranks(sum_of_ranks, np.int8(3), 10, processes=processes) == [(r, [30, 90]) for r in range(3)]


def second_rank_raises_and_others_wrap_it(comm):
    try:
        on_second_rank(comm, throw, KeyError, "lost key")
    except qfuse.RankError as error:
        raise RuntimeError("the step failed") from error


@both_launches
def test_the_first_cause_is_raised(processes):
    with pytest.raises(KeyError, match="lost key"):
        qfuse.run_ranks(second_rank_raises_and_others_wrap_it, 2, processes=processes)


class TwoArguments(Exception):
    def __init__(self, layer, reason):
        super().__init__(f"{layer}: {reason}")
        self.layer = layer


class OptionalArgument(TwoArguments):
    def __init__(self, layer, reason="unknown"):
        super().__init__(layer, reason)


class HoldsALock(TwoArguments):
    def __init__(self, layer, reason):
        super().__init__(layer, reason)
        self.lock = threading.Lock()


def test_an_exception_comes_back_with_its_rank_and_traceback():
    with pytest.raises(TwoArguments, match=r"^mlp: too wide$") as caught:
        qfuse.run_ranks(on_second_rank, 2, throw, TwoArguments, "mlp", "too wide", processes=True)
    assert caught.value.layer == "mlp"
    assert str(caught.value.__cause__).startswith("rank 1 raised TwoArguments: mlp: too wide")
    assert "in on_second_rank" in str(caught.value.__cause__)


def sent(error):
    return _processes._unpacked(_processes._packed(error), 1)


@pytest.mark.parametrize(
    "error", [OptionalArgument("mlp", "too wide"), HoldsALock("mlp", "too wide"), OSError(2, "gone", "file")]
)
def test_an_exception_keeps_its_type_and_text_whatever_pickle_makes_of_it(error):
    assert (type(sent(error)), str(sent(error))) == (type(error), str(error))


def test_an_exception_whose_class_cannot_travel_leaves_its_text():
    class Local(Exception):
        pass

    with pytest.raises(qfuse.Error, match="rank 1 raised Local: unseen"):
        raise sent(Local("unseen"))


def return_a_lock(_comm):
    return threading.Lock()


def return_an_exception(_comm):
    return TwoArguments("mlp", "too wide")


@pytest.mark.parametrize(
    ("function", "raised", "words"),
    [
        (return_a_lock, TypeError, "cannot pickle"),
        (return_an_exception, qfuse.Error, "rank 0 gave a result that cannot be unpickled"),
        (lambda comm: None, TypeError, "function and arguments must be picklable"),
    ],
)
def test_what_cannot_travel_is_named(function, raised, words):
    with pytest.raises(raised, match=words):
        qfuse.run_ranks(function, 1, processes=True)


def linger(rank):
    while Path(f"/proc/{rank}").exists():
        time.sleep(0.05)


def die_and_leave_a_child():
    """The child holds all the rank's descriptors until the launcher has reaped the rank."""
    multiprocessing.get_context("fork").Process(target=linger, args=(os.getpid(),)).start()
    os._exit(3)


@pytest.mark.parametrize(
    ("death", "words"),
    [((signal.raise_signal, signal.SIGKILL), "of signal SIGKILL"), ((die_and_leave_a_child,), "with exit status 3")],
)
def test_a_dead_rank_is_named(death, words):
    with pytest.raises(qfuse.RankError, match=f"rank 1 died {words}"):
        qfuse.run_ranks(on_second_rank, 2, *death, processes=True)


def second_rank_stops_and_first_raises(comm):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sum_of_ranks(comm)
    signal.raise_signal(signal.SIGSTOP) if comm.rank == 1 else throw(KeyError, "lost key")


def test_ranks_that_do_not_end_after_a_first_error_are_killed(no_grace, monkeypatch):
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "0")
    with pytest.raises(KeyError, match="lost key"):
        qfuse.run_ranks(second_rank_stops_and_first_raises, 2, processes=True)


def stop(_comm):
    signal.raise_signal(signal.SIGSTOP)


@pytest.mark.parametrize(
    ("job", "words"),
    [((on_second_rank, 2, signal.raise_signal, signal.SIGSTOP), "rank 1 "), ((stop, 1), "rank 0 was stopped")],
)
def test_a_stopped_rank_is_named_whether_or_not_a_peer_waits(no_grace, monkeypatch, job, words):
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "0.5")
    with pytest.raises(qfuse.RankError, match=f"{words}.*HCCL_EXEC_TIMEOUT"):
        qfuse.run_ranks(*job, processes=True)


def test_the_launcher_may_ignore_its_childrens_ends():
    program = """
import qfuse, signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(qfuse.run_ranks(repr, 1, processes=True))
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60)
    assert output == "['<qfuse.Communicator, rank 0 of 1>']\n"


def test_ctrl_c_ends_thread_ranks_that_wait():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    errors = []
    released = threading.Event()

    def rank(comm):
        if comm.rank == 1:
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)
            released.wait(60)
        else:
            with pytest.raises(qfuse.Error) as caught:
                sum_of_ranks(comm)
            errors.append(caught.value)
            released.set()

    with pytest.raises(KeyboardInterrupt):
        qfuse.run_ranks(rank, 2)
    assert "closed" in str(errors[0])


LAUNCHER = """
import os, signal, time, qfuse, qfuse._processes

def rank(comm):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.write(1, b"started\\n")
    signal.raise_signal(signal.SIGSTOP) if comm.rank else time.sleep(100)

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    qfuse._processes.GRACE_SECONDS = 0
    qfuse.run_ranks(rank, 2, processes=True)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_ranks_end_with_their_launcher(tmp_path, number):
    (tmp_path / "launcher.py").write_text(LAUNCHER)
    with subprocess.Popen([sys.executable, tmp_path / "launcher.py"], stdout=subprocess.PIPE) as launcher:
        assert [launcher.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
        launcher.send_signal(number)
        # The pipe stays open for as long as any rank lives.
        launcher.communicate(timeout=30)
    assert launcher.returncode == -number
