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


DAEMON = """
import sys, threading, time, numpy as np, qfuse

def rank(comm):
    comm.rank or qfuse.all_reduce(small, comm)
    threading.Event().wait()

def refused():
    try:
        qfuse.quantize(small.astype(int), "int8")
    except qfuse.ArgumentError:
        pass

def repeat():
    while True:
        eval(sys.argv[1])

class SlowExit:
    # Gives the daemon time to ask for the GIL while the interpreter is being taken down.
    def __del__(self, sleep=time.sleep):
        sleep(0.25)

small, large = np.ones((1, 8), np.float32), np.ones((512, 4096), np.float32)
if __name__ == "__main__":
    comms = qfuse.Communicator.for_threads(2)
    sys.modules["slow_exit"] = SlowExit()
    threading.Thread(target=repeat, daemon=True).start()
    time.sleep(0.1)
"""


@pytest.mark.parametrize(
    "call",
    [
        "qfuse.quantize(large, 'int8')",
        "qfuse.all_reduce(small, comms[0])",
        "qfuse.Communicator.join(qfuse.Communicator.new_root(), 0, 2)",
        "qfuse.info()",
        "refused()",
        "qfuse.run_ranks(rank, 2)",
        "qfuse.run_ranks(rank, 2, processes=True)",
    ],
)
def test_the_program_may_end_while_a_daemon_thread_is_in_a_call(tmp_path, call):
    (tmp_path / "daemon.py").write_text(DAEMON)
    run(tmp_path / "daemon.py", call)
