"""Small integers in 32-bit words, as checkpoints pack them: unsigned, and the first in the lowest bits."""

import torch
from torch import Tensor

from qfuse.torch._checkpoints.files import Flaw
from qfuse.torch._checkpoints.tensors import Stored
from qfuse.torch._weights import LEAST_GROUP, Reader

# Flipping each one's top bit turns these into two's complement, less half their range, and back.
SIGN_BITS = {4: 0x88, 8: 0x80}


def group_depth(size: object, columns: int) -> int:
    """As `Codes.depth`, for a configuration's group size."""
    if size == -1 or (isinstance(size, int) and size >= columns):
        return 0
    if not isinstance(size, int) or size <= 0 or size % LEAST_GROUP:
        raise Flaw(f"whose group_size is {size!r}, but must be a multiple of {LEAST_GROUP}, or -1 for whole rows")
    return size


def check_order(groups: Stored, depth: int) -> None:
    """For a tensor that gives each column's group."""
    (columns,) = groups.shape
    if not torch.equal(groups.whole().long(), torch.arange(columns) // (depth or columns)):
        raise Flaw(
            f"whose {groups.name} reorders the columns, as desc_act does, but each group's columns must be neighbours"
        )


def transposed(read: Reader) -> Reader:
    return lambda rows, columns: read(columns, rows).T.contiguous()


def unpacked(read_words: Reader, bits: int, order: list[int] | None = None) -> Reader:
    """As int8, for words along the rows. Element `i` of a word lies at its place `order[i]`."""
    per_word = 32 // bits

    def read(rows: slice, columns: slice) -> Tensor:
        first = columns.start // per_word
        values: Tensor = read_words(rows, slice(first, -(-columns.stop // per_word))).view(torch.uint8)
        if bits == 4:
            values = torch.stack([values & 15, values >> 4], -1).flatten(1)
        if order is not None:
            words = values.unflatten(1, (-1, per_word))
            values = torch.stack([words[..., place] for place in order], -1).flatten(1)
        origin = first * per_word
        return (values[:, columns.start - origin : columns.stop - origin] - (1 << bits - 1)).view(torch.int8)

    return read


def paired(values: Tensor) -> Tensor:
    """From int8 to two in a byte, along the first dimension."""
    halves = values.view(torch.uint8)
    return halves[0::2] & 15 | halves[1::2] << 4
