import copy
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qfuse


def sum_of_ranks(comm, factor):
    return qfuse.all_reduce(np.int64([comm.rank, comm.size]) * factor, comm).tolist()


@pytest.mark.parametrize("exchange", ["plain", "int8", "fp8"])
def test_a_sharded_layer_counts_its_bias_once(exchange):
    x, weight = np.random.default_rng(1).standard_normal((2, 2, 40, 64), np.float32)

    def shard(comm):
        q, w = qfuse.quantize(x[comm.rank], "int8"), qfuse.quantize(weight[comm.rank], "int8")
        partial = qfuse.linear(q, w)
        scales, clipping = qfuse.calibrate(partial, comm=comm)
        assert clipping == qfuse.count_clipping(partial, scales, comm=comm) == qfuse.Clipping(3200, 0, 1600, 0)
        options = {"exchange": exchange, "exchange_scales": scales if exchange == "int8" else None}
        fused = qfuse.linear(q, w, bias=np.full(40, 100, np.float32), comm=comm, **options)
        np.testing.assert_array_equal(fused, qfuse.all_reduce(partial, comm, **options) + 100)
        return fused

    first, second = qfuse.run_ranks(shard, 2)
    np.testing.assert_array_equal(first, second)
    exact = x[0] @ weight[0].T + x[1] @ weight[1].T
    assert np.linalg.norm(first - 100 - exact) < 0.05 * np.linalg.norm(exact)


def test_the_exchanges_have_the_limits_that_the_docs_give():
    def rank(comm):
        steps = qfuse.ExchangeScales(*np.ones((2, 1), np.float32))
        nan = qfuse.all_reduce(np.float32([np.nan]), comm, exchange="int8", exchange_scales=steps)
        one = qfuse.Quantized(np.int8([[1]]), np.float32([1]), "row")
        large = qfuse.Quantized(one.codes, np.float32([[70000, -60000][comm.rank]]), "row")
        return [nan.item(), *(qfuse.linear(large, one, comm=comm, dtype=f"float{n}").item() for n in (16, 32))]

    assert qfuse.run_ranks(rank, 2) == [[0, np.inf, 10000]] * 2


def test_a_call_refused_in_python_fails_the_peers():
    first, second = qfuse.Communicator.for_threads(2)
    with pytest.raises(TypeError):
        qfuse.all_reduce([1], first)
    with pytest.raises(qfuse.RankError, match=r"rank 0 gave up.*x is a list"):
        sum_of_ranks(second, 1)
    second.close()
    with pytest.raises(qfuse.ArgumentError, match="closed"):
        sum_of_ranks(second, 1)


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


class BadScales(tuple):
    def __len__(self):
        raise Unprintable


ONES = np.ones((2, 32), np.float32)
TOKENS = qfuse.quantize(ONES, "int8")


@pytest.mark.parametrize(
    "call",
    [
        lambda comm: qfuse.linear(TOKENS, ONES, comm=comm),
        lambda comm: qfuse.linear(TOKENS, TOKENS, comm=comm, out=np.empty((2, 2), np.float32), dtype="float16"),
        lambda comm: qfuse.linear(TOKENS, TOKENS, comm=comm, exchange_scales=BadScales()),
        lambda comm: qfuse.all_reduce(np.ma.masked_equal(ONES, 1), comm),
        lambda comm: qfuse.all_reduce(ONES, comm, exchange="\0\ud800"),
        lambda comm: qfuse.calibrate(ONES, comm=comm, headroom=None),
        lambda comm: qfuse.count_clipping([], None, comm=comm),
    ],
)
def test_whatever_a_call_raises_reaches_both_ranks(call):
    comms = qfuse.Communicator.for_threads(2)
    with pytest.raises((TypeError, qfuse.ArgumentError, Unprintable)):
        call(comms[0])
    for comm in comms:
        with pytest.raises(qfuse.RankError, match="rank 0 gave up"):
            sum_of_ranks(comm, 1)


def test_a_call_on_a_busy_communicator_fails_the_group():
    first, second = qfuse.Communicator.for_threads(2)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(sum_of_ranks, first, 1) for _ in range(2)]
    assert {type(call.exception()) for call in calls} == {qfuse.ArgumentError, qfuse.RankError}
    with pytest.raises(qfuse.RankError, match="rank 0 gave up a call: comm is in use"):
        sum_of_ranks(second, 1)


@pytest.mark.parametrize(
    ("handler", "raised", "words"),
    [
        (qfuse.Communicator.close, qfuse.RankError, "closed"),
        (lambda comm: sum_of_ranks(comm, 1), qfuse.ArgumentError, "in use"),
    ],
)
def test_a_signal_handler_that_uses_the_communicator_ends_its_wait(handler, raised, words):
    first, second = qfuse.Communicator.for_threads(2)
    usual = signal.signal(signal.SIGUSR1, lambda *_: handler(first))
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    with pytest.raises(raised, match=words):
        sum_of_ranks(first, 1)
    signal.signal(signal.SIGUSR1, usual)
    with pytest.raises(qfuse.RankError, match=f"rank 0 gave up.*{words}"):
        sum_of_ranks(second, 1)


def test_closing_from_another_thread_ends_a_wait():
    first, second = qfuse.Communicator.for_threads(2)
    threading.Timer(0.3, first.close).start()
    for comm in (first, second):
        with pytest.raises(qfuse.RankError, match=r"rank 0 gave up.*closed"):
            sum_of_ranks(comm, 1)


def test_a_copy_of_a_communicator_is_the_same_rank():
    first, second = qfuse.Communicator.for_threads(2)
    assert copy.copy(first) is copy.deepcopy(first) is first
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(second)


@pytest.mark.parametrize("joining", [False, True])
def test_ctrl_c_ends_a_wait(joining):
    # A shell's background jobs start with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    comms = qfuse.Communicator.for_threads(2)
    # The timer's thread can run only if the wait has released the GIL.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        qfuse.Communicator.join(qfuse.Communicator.new_root(), 0, 2) if joining else sum_of_ranks(comms[0], 1)


@pytest.mark.skipif("mpi" not in qfuse.info()["transports"] or not shutil.which("mpirun"), reason="needs MPI")
def test_a_communicator_comes_from_mpi4py():
    program = """
from mpi4py import MPI
import numpy as np, qfuse
world = MPI.COMM_WORLD
comm = qfuse.Communicator.from_mpi(world.Split(world.rank % 2))
assert qfuse.all_reduce(np.int32([world.rank]), comm) == [2, 4][world.rank % 2]
try:
    qfuse.Communicator.from_mpi(world.group)
except TypeError as error:
    assert "comm is a Group" in str(error)
else:
    raise AssertionError("a group was taken for a communicator")
"""
    options = [
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ]
    subprocess.run(["mpirun", *options, "-n", "4", sys.executable, "-c", program], check=True, timeout=120)
