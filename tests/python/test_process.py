"""qfuse leaves the process that uses it as it found it, and lets it exit."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("quick_interpreters")


def run(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_info_loads_no_library_and_tells_whether_mpi_would_load():
    program = """
import os, qfuse
libraries = lambda: {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
before = libraries(), os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")
listed = "mpi" in qfuse.info()["transports"]
assert (libraries(), os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")) == before
try:
    qfuse.Communicator.from_mpi(type("Comm", (), {"py2f": lambda self: 0})())
except qfuse.Error as error:
    print(listed == ("MPI is not running" in str(error)))
"""
    assert run("-c", program) == "True\n"


DAEMONS = """
import sys, threading, time, numpy as np, qfuse

def rank(comm):
    comm.rank or qfuse.all_reduce(small, comm)
    threading.Event().wait()

def refused():
    try:
        qfuse.quantize(small.astype(int), "int8")
    except qfuse.ArgumentError:
        pass

def repeat(call):
    while True:
        call()

class SlowExit:
    # Gives the daemons time to ask for the GIL while the interpreter is being taken down.
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

small, large = np.ones((1, 8), np.float32), np.ones((512, 4096), np.float32)
if __name__ == "__main__":
    comms = qfuse.Communicator.for_threads(2)
    sys.modules["slow_exit"] = SlowExit()
    for call in (
        lambda: qfuse.quantize(large, "int8"),
        lambda: qfuse.all_reduce(small, comms[0]),
        lambda: qfuse.Communicator.join(qfuse.Communicator.new_root(), 0, 2),
        lambda: qfuse.run_ranks(rank, 2),
        lambda: qfuse.run_ranks(rank, 2, processes=True),
        qfuse.info,
        refused,
    ):
        threading.Thread(target=repeat, args=(call,), daemon=True).start()
    time.sleep(0.5)
"""


def test_the_program_may_end_while_daemon_threads_are_in_calls(tmp_path):
    (tmp_path / "daemons.py").write_text(DAEMONS)
    run(tmp_path / "daemons.py")
