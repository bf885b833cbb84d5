import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import qfuse

both_launches = pytest.mark.parametrize("processes", [False, True])


def sum_of_ranks(comm, factor):
    return qfuse.all_reduce(np.int64([comm.rank, comm.size]) * factor, comm).tolist()


def second_rank_raises(comm):
    if comm.rank == 1:
        raise KeyError("lost key")
    sum_of_ranks(comm, 1)


def second_rank_dies(comm):
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    sum_of_ranks(comm, 1)


@both_launches
def test_results_come_back_in_rank_order(processes):
    assert qfuse.run_ranks(sum_of_ranks, 3, 10, processes=processes) == [[30, 90]] * 3
    assert qfuse.run_ranks(repr, 2, processes=processes) == [f"<qfuse.Communicator, rank {r} of 2>" for r in range(2)]


@both_launches
def test_the_first_cause_is_raised(processes):
    with pytest.raises(KeyError, match="lost key"):
        qfuse.run_ranks(second_rank_raises, 3, processes=processes)


def test_a_dead_process_is_an_error():
    with pytest.raises(qfuse.RankError, match="died"):
        qfuse.run_ranks(second_rank_dies, 2, processes=True)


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


def test_a_call_refused_in_python_fails_the_peers():
    first, second = qfuse.Communicator.for_threads(2)
    with pytest.raises(TypeError):
        qfuse.all_reduce([1], first)
    with pytest.raises(qfuse.RankError, match=r"rank 0 gave up.*x is a list"):
        sum_of_ranks(second, 1)
    second.close()
    with pytest.raises(qfuse.ArgumentError, match="closed"):
        sum_of_ranks(second, 1)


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
