"""What this installation is, and how many threads it uses."""

from typing import Any

from qfuse import _native, _placement


def info() -> dict[str, Any]:
    """The version, kernels, threads, placement, transports and back ends, as `qfuse info` prints them.

    It loads neither MPI nor CUDA. Child processes try them instead, which can take a second.
    """
    return {
        "version": _native.version(),
        "instruction_set": _native.instruction_set(),
        "matmul_kernels": dict(_native.matmul_kernels()),
        "threads": _native.threads(),
        "placement": _placement.describe(),
        "transports": _native.transports(),
        "backends": _native.backends(),
    }


def set_threads(threads: int) -> None:
    """Sets the most threads that a call uses. 0 restores the default: QFUSE_THREADS, or a rank's share of the cores.

    Calls on PyTorch tensors run on PyTorch's threads, so `torch.set_num_threads` limits them too.
    """
    _native.set_threads(threads)
