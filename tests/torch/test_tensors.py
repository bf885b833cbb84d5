"""The base API on PyTorch tensors."""

import os
import subprocess
import sys

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
import torch
from tiny import normal
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import qfuse


def bytes_of(array):
    return (array if isinstance(array, np.ndarray) else array.contiguous().view(torch.uint8).numpy()).tobytes()


@pytest.mark.parametrize("scheme", qfuse.SCHEMES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_give_tensors_with_numpys_bits(scheme, dtype):
    def layer(x, residual, gamma, weight):
        q, total = qfuse.add_norm_quant(x, gamma[0], residual=residual, scheme=scheme)
        return q.codes, q.scales, total, q.dequantize(), qfuse.linear(q, qfuse.quantize(weight, scheme).pack())

    # Large enough for several threads, and strided.
    torch.set_num_threads(2)
    parts = [slice(0, 200, 2), slice(1, 200, 2), slice(0, 1), slice(200, None)]
    values = normal(500, 400, dtype=getattr(torch, dtype))
    same = np.frombuffer(bytes_of(values), dtype).reshape(values.shape)
    tensors, arrays = (layer(*[whole[part, 8:] for part in parts]) for whole in (values, same))
    for tensor, array in zip(tensors, arrays, strict=True):
        assert type(tensor) is torch.Tensor
        assert (tuple(tensor.shape), str(tensor.dtype)) == (array.shape, f"torch.{array.dtype}")
        assert bytes_of(tensor) == bytes_of(array)


def test_nothing_is_copied():
    codes, scales, whole = torch.ones(3, 8, dtype=torch.int8), torch.ones(3), torch.zeros(3, 7)
    q = qfuse.Quantized(codes, scales, "row")
    codes[0] = 2
    out = whole[:, 1::2]
    assert qfuse.linear(q, q, out=out) is out
    assert whole[0].tolist() == [0, 32, 0, 16, 0, 16, 0]


def test_parameters_and_tensors_without_rows_or_dimensions_are_taken():
    weight = qfuse.quantize(torch.nn.Parameter(torch.ones(3, 8)), "int8")
    assert qfuse.linear(qfuse.quantize(torch.ones(0, 8), "int8"), weight).shape == (0, 3)
    assert qfuse.linear(qfuse.quantize(torch.ones(8), "int8"), weight).tolist() == pytest.approx([8] * 3)
    assert qfuse.run_ranks(lambda comm: qfuse.all_reduce(torch.tensor(3), comm).item(), 2) == [6, 6]


def freed():
    view = torch.ones(4, 8)[1:]
    view.untyped_storage().resize_(0)
    return view


@pytest.mark.parametrize(
    ("words", "make"),
    [
        ("sparse_coo tensor", lambda: torch.ones(4, 8).to_sparse()),
        ("on meta", lambda: torch.ones(4, 8, device="meta")),
        ("memory of its own", lambda: TwoTensor(torch.ones(4, 8), torch.ones(4, 8))),
        ("memory of its own", lambda: TwoTensor(torch.ones(4, 8), torch.ones(4, 8))[1:]),
        ("memory of its own", freed),
        ("negated", lambda: torch.ones(4, 8, dtype=torch.complex64).conj().imag),
        ("type torch.bool", lambda: torch.ones(4, 8, dtype=torch.bool)),
        ("type float64", lambda: torch.ones(4, 8, dtype=torch.float64)),
        ("9 dimensions", lambda: torch.ones([1] * 9)),
    ],
)
def test_an_odd_tensor_is_refused(words, make):
    with pytest.raises(qfuse.ArgumentError, match=f"values .*{words}"):
        qfuse.quantize(make(), "int8")


def alone():
    return qfuse.Communicator.for_threads(1)[0]


ONES = qfuse.quantize(torch.ones(2, 4), "int8")
WRITES = {
    "linear": lambda out: qfuse.linear(ONES, ONES, out=out),
    "linear onto its residual": lambda out: qfuse.linear(ONES, ONES, residual=out, out=out),
    "all_reduce": lambda out: qfuse.all_reduce(torch.full((2, 2), 4.0), alone(), out=out),
    "all_reduce into a view": lambda out: qfuse.all_reduce(np.float32([4, 4]), alone(), out=out[0]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_autograd_learns_that_out_was_overwritten(write):
    weight, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (weight * saved).sum()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inputs_keep_their_versions_and_an_inference_tensor_needs_none():
    residual = torch.ones(2, 2)
    with torch.inference_mode():
        out = torch.empty(2, 2)
    assert qfuse.linear(ONES, ONES, residual=residual, out=out).tolist() == [[5, 5], [5, 5]]
    assert residual._version == 0


CALLS = {
    "quantize": lambda x: qfuse.quantize(x, "int8").scales,
    "dequantize": lambda x: qfuse.Quantized(ONES.codes, x[0], "row").dequantize(),
    "linear": lambda x: qfuse.linear(ONES, ONES, residual=x),
    "linear with out": lambda x: qfuse.linear(ONES, ONES, out=x.clone()),
    "add_norm_quant": lambda x: qfuse.add_norm_quant(x, x[0], residual=x)[1],
    "add_norm_quant_static": lambda x: qfuse.add_norm_quant_static(x, x[0], scales=x[0])[0],
    "all_reduce": lambda x: qfuse.all_reduce(x, alone()),
    "calibrate": lambda x: qfuse.calibrate(x)[0].sum,
}
TRACERS = {
    "make_fx": lambda call, x: make_fx(call)(x),
    "make_fx before dispatch": lambda call, x: make_fx(call, pre_dispatch=True)(x),
    "make_fx with symbols": lambda call, x: make_fx(call, tracing_mode="symbolic", _allow_non_fake_inputs=True)(x),
    # What torch.jit.trace runs, in the versions that have it.
    "jit": torch.jit._get_trace_graph,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_tracer_that_would_miss_the_work_is_refused(trace, call):
    with pytest.raises(qfuse.ArgumentError, match=r"is tracing this call.*layers of qfuse.torch"):
        trace(call, torch.ones(2, 2))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_modes_that_record_no_graph_are_welcome(call):
    x = normal(2, 2).abs()
    expected = call(x)
    with FlopCounterMode(display=False), torch.device("cpu"):
        assert torch.equal(call(x), expected)


# Prints how many threads did a good share of the work in calls on a tensor.
BUSY_THREADS = """
import os, threading, time, torch, qfuse

def run_times():
    tasks = os.listdir("/proc/self/task")
    # Linux numbers a thread's CPU clock after the thread.
    return {task: time.clock_gettime(~int(task) << 3 | 6) for task in tasks}

def count():
    before = run_times()
    while time.thread_time() - before[str(threading.get_native_id())] < 0.2:
        qfuse.quantize(x, "hif8")
    print(sum(spent - before.get(task, 0) > 0.02 for task, spent in run_times().items()), flush=True)

def on_a_new_thread():
    thread = threading.Thread(target=count)
    thread.start()
    thread.join()

def in_a_forked_child(threads):
    if os.fork() == 0:
        torch.set_num_threads(threads)
        count()
        os._exit(0)
    os.wait()

torch.set_num_threads(2)
x = torch.ones(1024, 4096)
"""


@pytest.mark.skipif(qfuse.info()["threads"] < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("bind", "steps"),
    [
        ("true", {"count()": 2, "on_a_new_thread()": 2, "qfuse.set_threads(1); count()": 1}),
        (
            "false",
            {
                "count()": 2,
                "in_a_forked_child(1)": 1,
                "in_a_forked_child(2)": 2,
                "torch.set_num_threads(1); on_a_new_thread()": 1,
            },
        ),
    ],
)
def test_calls_on_tensors_use_as_many_threads_as_pytorch(bind, steps):
    settings = {"OMP_PROC_BIND": bind, "OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", BUSY_THREADS + "\n".join(steps)]
    counts = subprocess.check_output(command, env=os.environ | settings, timeout=120).split()
    assert dict(zip(steps, map(int, counts), strict=True)) == steps


def test_calls_on_tensors_start_no_threads_beside_pytorchs():
    program = """
import os, torch, qfuse
torch.set_num_threads(2)
qfuse.set_threads(2)
x = torch.ones(2048, 2048).exp()
threads = lambda: len(os.listdir("/proc/self/task"))
before = threads()
qfuse.quantize(x, "int8")
assert threads() == before
qfuse.quantize(x.numpy(), "int8")
assert threads() == before + 1
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.parametrize(
    "program",
    ["import qfuse.torch", "from qfuse._cli import main; sys.exit(main(['eval', 'model', '--text', 'text']))"],
)
def test_a_missing_extra_is_named(program):
    hidden = f"import sys; sys.modules['torch'] = None; {program}"
    result = subprocess.run([sys.executable, "-c", hidden], capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "needs torch; install qfuse with its extra, qfuse[torch]" in result.stderr
