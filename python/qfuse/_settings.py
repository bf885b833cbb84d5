"""What this installation is, and how many threads it uses."""

from typing import Any

from qfuse import _native, _placement


def info() -> dict[str, Any]:
    """The version, instruction set, threads, transports, back ends, kernels and placement, as `qfuse info` prints.

    It loads neither MPI nor CUDA. Child processes try them instead, which can take a second.
    """
    return {
        "version": _native.version(),
        "instruction_set": _native.instruction_set(),
        "threads": _native.threads(),
        "transports": _native.transports(),
        "backends": _native.backends(),
        "matmul_kernels": _native.matmul_kernels(),
        "placement": _placement.describe(),
    }


def set_threads(threads: int) -> None:
    """Sets the most threads that a call uses. 0 restores the default: QFUSE_THREADS, or a rank's share of the cores.

    Calls on PyTorch tensors run on PyTorch's threads, so `torch.set_num_threads` limits them too.
    """
    _native.set_threads(threads)
