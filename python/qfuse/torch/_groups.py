"""Communicators for programs that `torch.distributed` starts, or that were written for an NPU."""

import socket
from typing import Any

import torch.distributed as dist

from qfuse._communicator import Communicator, handle_of
from qfuse._errors import ArgumentError
from qfuse.torch._library import name_of

# An NPU program keeps only the name.
_KEPT: set[Communicator] = set()


def communicator(group: dist.ProcessGroup | None = None) -> Communicator:
    """From a process group on one host, by default the world. All its ranks must call this.

    The group only introduces the ranks; their sums then go through shared memory.
    """
    if not dist.is_initialized():
        raise ArgumentError("torch.distributed has no group yet, but needs one; call init_process_group first")
    rank = dist.get_rank(group)
    if rank < 0:
        raise ArgumentError(f"group lacks this process, rank {dist.get_rank()}, but only its members may call this")
    offers: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(offers, (socket.gethostname(), Communicator.new_root()), group)
    hosts, roots = zip(*offers, strict=True)
    if len(set(hosts)) > 1:
        raise ArgumentError(
            f"group spans the hosts {', '.join(sorted(set(hosts)))}, but must be on one; see Communicator.from_mpi"
        )
    return Communicator.join(roots[0], rank, len(offers))


def hcom_of(comm: Communicator) -> str:
    """The `hcom` that `npu_mm_all_reduce_base` takes for this rank. It serves until `comm` is closed."""
    handle_of(comm)
    _KEPT.add(comm)
    return name_of(comm)
