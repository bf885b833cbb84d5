"""The base API on PyTorch tensors."""

import subprocess
import sys

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
import torch
from tiny import normal
from torch.testing._internal.two_tensor import TwoTensor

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
