"""Runs a function on the GPU that QFUSE_TEST_GPU names.

real    PyTorch's current GPU
sm_90   the stand-in that runs on the host; its folder in the build must be in LD_LIBRARY_PATH
unset   none: the CPU takes its place, to rehearse
"""

import os
from contextlib import nullcontext

import pytest
import torch

import qfuse

CHOSEN = os.environ.get("QFUSE_TEST_GPU")
REAL = CHOSEN == "real"
DEVICE = "cuda" if REAL else "cpu"

if CHOSEN == "sm_90":
    from disguise import disguised
else:
    disguised = nullcontext

needs_back_end = pytest.mark.skipif(not CHOSEN, reason="the CPU is in the GPU's place")
needs_real_gpu = pytest.mark.skipif(not REAL, reason="there is no GPU")


def moved(value, device):
    """Keeps a tensor's strides and alignment, which choose the kernel."""
    if isinstance(value, torch.Tensor):
        whole = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value.untyped_storage())
        copy = whole.to(device, copy=True).untyped_storage()
        return torch.empty(0, dtype=value.dtype, device=device).set_(
            copy, value.storage_offset(), value.shape, value.stride()
        )
    if isinstance(value, qfuse.Quantized):
        return qfuse.Quantized(
            *moved((value.codes, value.scales), device),
            value.granularity,
            code_type=value.code_type,
            dtype=value.dtype,
            zero_points=moved(value.zero_points, device),
            rotated=value.rotated,
        )
    if isinstance(value, dict):
        return {name: moved(part, device) for name, part in value.items()}
    return [moved(part, device) for part in value] if isinstance(value, list | tuple) else value


def on_gpu(function, *arguments, **options):
    """The arguments go to the GPU, and the results come back."""
    with disguised():
        return moved(function(*moved(arguments, DEVICE), **moved(options, DEVICE)), "cpu")


def normal(*shape, dtype=torch.bfloat16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + 1000 * seed)).to(dtype)


def assert_same(result, expected):
    """To the bit, but for a NaN's sign and payload."""
    if isinstance(expected, qfuse.Quantized):
        assert torch.equal(result.codes.view(torch.uint8), expected.codes.view(torch.uint8))
        assert_same(result.scales, expected.scales)
    elif isinstance(expected, list | tuple):
        for part, expected_part in zip(result, expected, strict=True):
            assert_same(part, expected_part)
    else:
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
