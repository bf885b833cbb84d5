"""The ranks of a command: those of mpirun or torchrun, or processes of its own."""

import argparse
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.reduction import DupFd
from typing import Any

from qfuse._communicator import Communicator, abandoning
from qfuse._errors import ArgumentError
from qfuse._launch import MOST_RANKS, run_ranks
from qfuse._placement import place_launched

# Open MPI's, and that of MPICH, Intel MPI and Slurm.
_MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def _launched() -> tuple[str, int] | None:
    """The launcher that started this process, and how many it started."""
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return "torchrun", int(os.environ["WORLD_SIZE"])
    return next((("mpirun", int(os.environ[name])) for name in _MPI_SIZES if name in os.environ), None)


def _join(launcher: str) -> Communicator:
    if launcher == "mpirun":
        if find_spec("mpi4py") is None:
            raise ModuleNotFoundError("under mpirun, qfuse needs mpi4py; install it with pip", name="mpi4py")
        return Communicator.from_mpi(import_module("mpi4py.MPI").COMM_WORLD)
    import torch.distributed as dist

    from qfuse.torch import communicator

    dist.init_process_group("gloo")
    try:
        return communicator()
    finally:
        dist.destroy_process_group()


def _run(comm: Communicator, module: str, options: argparse.Namespace, lent_input: Any = None) -> None:
    if comm.rank == 0:
        if lent_input is not None:
            sys.stdin = open(lent_input.detach())  # noqa: SIM115
        if hasattr(sys.stdin, "reconfigure"):
            sys.stdin.reconfigure(errors="surrogateescape", newline=None)
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="replace")
    import_module(module).run_rank(comm, options)


def on_ranks(module: str, options: argparse.Namespace, reads_input: bool) -> None:
    """Calls the module's `run_rank(comm, options)` on each rank. Only the ranks import it, which takes seconds."""
    ranks, launched = options.ranks, _launched()
    if ranks is not None and not 1 <= ranks <= MOST_RANKS:
        raise ArgumentError(f"--ranks is {ranks}, but must be from 1 to {MOST_RANKS}")
    if launched is not None and ranks not in (None, launched[1]):
        raise ArgumentError(f"--ranks is {ranks}, but must be left out, since {launched[0]} has started {launched[1]}")
    if reads_input:
        # The other ranks wait for as long as the user thinks. They still notice a rank that has died.
        os.environ.setdefault("HCCL_EXEC_TIMEOUT", "0")
    if launched is None and ranks not in (None, 1):
        run_ranks(_run, ranks, module, options, DupFd(sys.stdin.fileno()) if reads_input else None, processes=True)
        return
    comm = Communicator.for_threads(1)[0] if launched is None or launched[1] == 1 else _join(launched[0])
    with comm, abandoning(comm):
        place_launched(comm)
        _run(comm, module, options)
