"""Keeps the ranks of one model in step.

A sum of partial results looks the same whatever each rank was asked. So the ranks compare their inputs, settle their
errors together, and share their random draws.
"""

import hashlib
import os
import secrets
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import qfuse
from qfuse import _native
from qfuse._communicator import Communicator, abandon
from qfuse._errors import ArgumentError, Error, RankError
from qfuse.torch import _ops
from qfuse.torch._library import for_graph, name_of, named, register

# What a rank tells the others: a digest that must match theirs, a number of up to 1024 bits, and words for an error.
_RECORD = struct.Struct("16s128s368s")
# Ranks may round differently, as PyTorch does with another thread count or CPU.
_ROUNDING = 1e-3
SECONDS_TO_FAIL_ALIKE = 5.0
_INTERPRETER = secrets.randbits(64)
_DRAWS = (torch.multinomial, Tensor.multinomial, torch.rand_like)


def digest_of(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.blake2b(digest_size=6)
    for tensor in tensors:
        values = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else torch.int64)
        digest.update(str(values.shape).encode() + values.numpy().tobytes())
    return digest.hexdigest()


def _fail(comm: Communicator, message: str) -> NoReturn:
    error = RankError(message)
    abandon(comm, error)
    raise error


def _records(comm: Communicator, doing: str, number: int, words: str) -> list[tuple[bytes, bytes, bytes]]:
    digest = hashlib.blake2b(doing.encode(), digest_size=16).digest()
    table = bytearray(_RECORD.size * comm.size)
    own = (digest, number.to_bytes(128, "little"), words.encode(errors="replace"))
    _RECORD.pack_into(table, _RECORD.size * comm.rank, *own)
    # Each rank adds zeros to the others' records.
    integers = np.frombuffer(table, np.int64)
    qfuse.all_reduce(integers, comm, out=integers)
    return list(_RECORD.iter_unpack(table))


def _numbers(comm: Communicator, records: list[tuple[bytes, bytes, bytes]]) -> list[int]:
    for rank, record in enumerate(records):
        if record[0] != records[0][0]:
            first, other = (one[2].rstrip(b"\0").decode(errors="replace") for one in (records[0], record))
            _fail(comm, f"all ranks must make the same call, but rank 0 {first}, and rank {rank} {other}")
    return [int.from_bytes(record[1], "little") for record in records]


def agree(comm: Communicator, doing: str, number: int = 0, detail: str = "") -> list[int]:
    """Fails the group unless all ranks are `doing` the same. Returns each rank's `number`."""
    return _numbers(comm, _records(comm, doing, number, doing + detail))


def _fingerprint(tensors: list[Tensor], comm: Communicator) -> int:
    """Quick, and the same on ranks whose tensors have the same bits. Where it cannot tell, it differs."""
    try:
        return _native.fingerprint(tensors)
    except (ArgumentError, TypeError):
        return comm.rank


def settle(comm: Communicator, error: BaseException) -> None:
    """Fails the group, unless every rank has met an error at this point: then they are still in step."""
    if not isinstance(error, Exception):
        abandon(comm, error)
        return
    # A peer that is still computing makes another call, which fails the group at once. A finished one makes none.
    deadline = threading.Timer(SECONDS_TO_FAIL_ALIKE, abandon, (comm, error))
    deadline.start()
    try:
        with suppress(Error):
            agree(comm, "raised", detail=f" {type(error).__name__}: {error}")
    finally:
        deadline.cancel()


def _in_words(inputs: dict[str, Tensor]) -> str:
    """The same for inputs that mean the same."""
    mask = inputs.get("attention_mask")
    if mask is not None and mask.dim() == 2 and mask.all():
        inputs = {name: tensor for name, tensor in inputs.items() if tensor is not mask}
    return ", ".join(
        f"{name} {tensor.item() if tensor.dim() == 0 else f'{tuple(tensor.shape)} #{digest_of([tensor])}'}"
        for name, tensor in inputs.items()
    )


def _union_of_marks(comm: Communicator, model: str, inputs: dict[str, Tensor], marks: Sequence[int]) -> list[int]:
    own, doing = sum(1 << mark for mark in set(marks)), f"ran {model}"
    records = _records(comm, f"{doing} {list(inputs)} {_fingerprint(list(inputs.values()), comm)}", own, doing)
    digests, _, words = map(set, zip(*records, strict=True))
    if len(digests) > 1 and len(words) == 1:
        doing += f" on {_in_words(inputs)}"
        records = _records(comm, doing, own, doing)
    union = 0
    for number in _numbers(comm, records):
        union |= number
    return [mark for mark in range(union.bit_length()) if union >> mark & 1]


def _compare_inputs(inputs: list[Tensor], names: str, model: str, marks: list[int], comm: str) -> Tensor:
    """Returns a copy of the first input, which keeps this call in a graph, ahead of the model's own."""
    group = named(comm, "comm", Communicator)
    if _union_of_marks(group, model, dict(zip(names.split(","), inputs, strict=True)), marks) != marks:
        _fail(group, f"rank {group.rank} lacks a hook that another has, but a traced model needs the same on all ranks")
    return inputs[0].clone(memory_format=torch.contiguous_format)


def _compare_values(x: Tensor, what: str, comm: str) -> Tensor:
    """Returns a copy of `x`, as `_compare_inputs` does."""
    _expect_alike(x, what, comm)
    return x.clone(memory_format=torch.contiguous_format)


def _expect_alike(x: Tensor, what: str, comm: str) -> None:
    group = named(comm, "comm", Communicator)
    fingerprints = np.zeros(group.size, np.uint64)
    fingerprints[group.rank] = _fingerprint([x], group)
    if len(set(qfuse.all_reduce(fingerprints, group, out=fingerprints).tolist())) == 1:
        return
    own = x.detach().float().contiguous()
    distance = qfuse.all_reduce(own, group).div_(group.size).sub_(own).norm(dim=-1)
    if (distance > _ROUNDING * own.norm(dim=-1)).any():
        _fail(
            group,
            f"rank {group.rank} and another have different {what}, but must have the same; give all ranks the same "
            "weights, settings and hooks that change values",
        )


_COMPARE_INPUTS = register("compare_inputs", _compare_inputs, lambda inputs, *_: _ops.fake_copy(inputs[0]))
_COMPARE_VALUES = _ops.register_by_rows("compare_values", _compare_values, _ops.fake_copy, 0)


def alike(x: Tensor, what: str, comm_name: str) -> Tensor:
    """`x`, after a check that all ranks have it. All ranks must call."""
    if _ops.is_traced():
        checked: Tensor = _COMPARE_VALUES(_ops.detached(x), what, for_graph(comm_name))
        return checked
    _expect_alike(x, what, comm_name)
    return x


class Lockstep:
    """What a model on several ranks shares with its blocks."""

    def __init__(self, comm: Communicator, model: str) -> None:
        self.comm, self.comm_name, self._model = comm, name_of(comm), model
        # During a call: the numbers, from 1, of the blocks that any rank must run module by module, and 0 if any rank
        # has a hook on a block itself.
        self.marks: list[int] = []

    def begin(self, inputs: dict[str, Tensor], marks: list[int]) -> Tensor:
        """Compares the ranks' inputs, and joins their marks. Returns what to use as the first input."""
        first = next(iter(inputs.values()))
        if not _ops.is_traced():
            self.marks = _union_of_marks(self.comm, self._model, inputs, marks)
            return first
        # A graph is fixed before it can learn what the other ranks have.
        self.marks = [mark for mark in marks if mark > 0]
        tensors = [_ops.detached(tensor) for tensor in inputs.values()]
        checked: Tensor = _COMPARE_INPUTS(tensors, ",".join(inputs), self._model, self.marks, for_graph(self.comm_name))
        return checked


class SharedDraws(TorchFunctionMode):
    """Gives every rank rank 0's result of the random draws that `generate` makes. All ranks must make one.

    Each process's generator advances as it would for a model on one rank, so a seed means the same.
    """

    def __init__(self, lockstep: Lockstep) -> None:
        super().__init__()
        self._lockstep = lockstep
        processes = agree(lockstep.comm, "began to sample", _INTERPRETER << 32 | os.getpid())
        # Ranks that are threads share a generator, and only the first of them may use it.
        self._uses_generator = processes.index(processes[lockstep.comm.rank]) == lockstep.comm.rank

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, arguments: Any = (), options: dict[str, Any] | None = None
    ) -> Any:
        options = options or {}
        if function not in _DRAWS:
            return function(*arguments, **options)
        source = arguments[0] if arguments else options["input"]
        if function is not torch.rand_like:
            alike(source, "probabilities to sample from", self._lockstep.comm_name)
        if not self._uses_generator and options.get("generator") is None:
            options = options | {"generator": torch.Generator(source.device)}
        drawn = function(*arguments, **options)
        comm = self._lockstep.comm
        shared = qfuse.all_reduce(drawn.cpu() if comm.rank == 0 else torch.zeros_like(drawn, device="cpu"), comm)
        return drawn.copy_(shared)
