"""Every call runs on a thread with 64 KiB of stack. One that needs more kills the interpreter, so it gets its own."""

import subprocess
import sys

PROGRAM = """
import os
import threading
import numpy as np
import qfuse

def strided(*shape):
    return np.ones((*shape[:-1], 2 * shape[-1]), np.float32)[..., ::2]

def rank(comm):
    assert qfuse.info()
    for rows in (2, 300):
        x, row = strided(rows, 256), strided(256)
        scales, _ = qfuse.calibrate(256 * x, comm=comm, headroom=2)
        qfuse.add_norm_quant_static(x, row, row, scales=row, residual=x)
        for scheme in qfuse.SCHEMES:
            q, _ = qfuse.add_norm_quant(x, row, row, residual=x, scheme=scheme)
            np.testing.assert_allclose(q.dequantize(), 1, rtol=0.01)
            weight = qfuse.quantize(strided(256, 256), scheme)
            for exchange, given in (("plain", weight), ("int8", weight.pack()), ("fp8", weight.pack())):
                options = {"exchange": exchange, "exchange_scales": scales if exchange == "int8" else None}
                y = qfuse.linear(q, given, bias=row, residual=x, out=strided(rows, 256), comm=comm, **options)
                np.testing.assert_allclose(y, 256 * comm.size + 2, rtol=0.05)
                qfuse.all_reduce(256 * x, comm, out=y, **options)
                np.testing.assert_allclose(y, 256 * comm.size, rtol=0.05)
    return comm.size

np.testing.assert_allclose(1, 1)  # Imports what it needs, which takes more stack than any call.
threading.stack_size(max(64 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
for size in (1, 2):
    threads = [threading.Thread(target=lambda c=c: print(rank(c))) for c in qfuse.Communicator.for_threads(size)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""


def test_every_call_fits_a_small_stack():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=120, check=False)
    assert (ended.returncode, "".join(ended.stdout.split())) == (0, "122"), ended.stderr
