"""The tensors in a checkpoint's files.

safetensors checks each file and lists its tensors, but the bytes are read here. Its own slices either read the whole
tensor, or map the file, whose pages then count as the process's memory.
"""

import hashlib
import math
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from qfuse._arrays import type_name
from qfuse._errors import Error
from qfuse.torch._checkpoints.files import Flaw

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_TYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}
_SAMPLE_BYTES = 256


@dataclass(frozen=True)
class Stored:
    """A tensor in a file."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    path: Path
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def as_bytes(self) -> "Stored":
        return replace(self, dtype=torch.uint8, shape=(*self.shape[:-1], self.shape[-1] * self.dtype.itemsize))

    def whole(self) -> Tensor:
        return self._spans([0], self.nbytes).view(self.dtype).view(self.shape)

    def read(self, rows: slice, columns: slice) -> Tensor:
        """A tensor of fewer than two dimensions counts as one column."""
        size, count, width = self.dtype.itemsize, rows.stop - rows.start, columns.stop - columns.start
        pitch = size * math.prod(self.shape[1:])
        if size * width == pitch:
            data = self._spans([rows.start * pitch], count * pitch)
        else:
            data = self._spans(
                [row * pitch + size * columns.start for row in range(rows.start, rows.stop)], size * width
            )
        return data.view(self.dtype).view(count, width)

    def sample(self) -> bytes:
        count = min(self.nbytes, _SAMPLE_BYTES)
        return self._spans([(self.nbytes - count) // 2], count).numpy().tobytes()

    def _spans(self, starts: list[int], length: int) -> Tensor:
        data = torch.empty(len(starts) * length, dtype=torch.uint8, device="cpu")
        target, done = data.numpy().data, 0
        try:
            with self.path.open("rb", buffering=0) as file:
                for start in starts:
                    origin, end = self.offset + start - done, done + length
                    while done < end:
                        if not (count := os.preadv(file.fileno(), [target[done:end]], origin + done)):
                            raise OSError("it has become shorter")
                        done += count
        except OSError as error:
            raise Error(f"{self.name} cannot be read from {self.path}: {error}") from None
        return data


def _tensors_in(path: Path) -> list[Stored]:
    try:
        with safe_open(path, "pt", backend="pread") as file:
            slices = [(name, file.get_slice(name)) for name in file.offset_keys()]
            listed = [(name, one.get_dtype(), tuple(one.get_shape())) for name, one in slices]
        end = path.stat().st_size
    except (SafetensorError, OSError) as error:
        raise Flaw(f"whose weights cannot be loaded, since {path.name} is cut short or damaged: {error}") from None
    tensors = []
    # safetensors has seen to it that they follow each other without a gap, to the end of the file.
    for name, dtype, shape in reversed(listed):
        if dtype not in _TYPES:
            raise Flaw(f"whose {name} has the type {dtype}, but must have one of {', '.join(_TYPES)}")
        end -= math.prod(shape) * _TYPES[dtype].itemsize
        tensors.append(Stored(name, _TYPES[dtype], shape, path, end))
    return tensors


class Tensors:
    """By the names that the model has for them. It keeps track of which are used."""

    def __init__(self, paths: Iterable[Path], rename: Callable[[str], str]) -> None:
        self._all: dict[str, Stored] = {}
        for stored in (stored for path in paths for stored in _tensors_in(path)):
            if (first := self._all.setdefault(rename(stored.name), stored)) is not stored:
                raise Flaw(
                    f"which has one tensor twice: {first.name} in {first.path.name}, and {stored.name} in "
                    f"{stored.path.name}"
                )
        self.unused = dict(self._all)

    def __contains__(self, name: str) -> bool:
        return name in self._all

    def __getitem__(self, name: str) -> Stored:
        if name not in self._all:
            raise Flaw(f"which lacks the tensor {name}")
        return self._all[name]

    def take(self, name: str, shape: tuple[int, ...], dtypes: Collection[torch.dtype] = FLOATS) -> Stored:
        """One number may have any shape."""
        stored = self[name]
        if stored.dtype not in dtypes:
            raise Flaw(
                f"whose {stored.name} has the type {type_name(stored.dtype)}, but by its configuration must have "
                f"{' or '.join(map(type_name, dtypes))}"
            )
        if stored.shape != shape and not math.prod(stored.shape) == math.prod(shape) == 1:
            raise Flaw(f"whose {stored.name} has shape {stored.shape}, but by its configuration must have {shape}")
        self.unused.pop(name, None)
        return replace(stored, shape=shape)

    def digest(self) -> str:
        """A few bytes of each tensor tell two checkpoints apart."""
        samples = b"".join(self._all[name].sample() for name in sorted(self._all))
        return hashlib.blake2b(samples, digest_size=6).hexdigest()
