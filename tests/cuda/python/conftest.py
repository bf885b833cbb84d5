"""The PyTorch path on a GPU, against the CPU. scripts/check_gpu.sh runs these tests; gpu.py says on what."""

import os

import pytest
import torch
from gpu import REAL

import qfuse

# A hang becomes a failure.
os.environ.setdefault("HCCL_EXEC_TIMEOUT", "60")


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitized: small enough for compute-sanitizer, and reaches many kernels")


def pytest_sessionstart(session):
    print(f"qfuse from {qfuse.__file__}, PyTorch {torch.__version__}")
    if REAL and not torch.cuda.is_available():
        pytest.exit("PyTorch finds no GPU. To try the tests without one, give check_gpu.sh --rehearse.", returncode=1)
