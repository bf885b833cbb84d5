"""What a layer is made from: floats or codes, in memory or in a file, of which a rank reads only its share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import qfuse
from qfuse._arrays import Array, empty, type_name
from qfuse._errors import ArgumentError
from qfuse._schemes import TOKEN_FORMS, WEIGHT_FORMS, form_of
from qfuse.torch._floats import weight_and_bias
from qfuse.torch._recipes import ROTATED_RUN, Recipe
from qfuse.torch._shares import Multiples

# Gives some rows and columns of a matrix.
Reader = Callable[[slice, slice], Array]

BLOCK_SIDE = 128
LEAST_GROUP = 32
# So many weights are read at once, which bounds the memory that floats take on their way to being codes.
_FLOAT_CHUNK = 1 << 22
_CODE_CHUNK = 1 << 24


def reader_of(matrix: Array) -> Reader:
    return lambda rows, columns: matrix[rows, columns]


def chunks_of(rows: Sequence[slice], width: int, size: int = _FLOAT_CHUNK) -> list[slice]:
    """Each has about `size` elements, in whole blocks of rows."""
    step = BLOCK_SIDE * max(1, size // width // BLOCK_SIDE)
    return [slice(first, min(first + step, run.stop)) for run in rows for first in range(run.start, run.stop, step)]


def _stacked(read: Callable[[slice], Sequence[Array]], chunks: Sequence[slice]) -> list[Array]:
    """Reads some arrays a chunk of rows at a time. One with fewer rows than the first has one for each block."""
    if len(chunks) == 1:
        return list(read(chunks[0]))
    total, done = sum(run.stop - run.start for run in chunks), 0
    wholes: list[Array] = []
    for chunk in chunks:
        parts = read(chunk)
        if not wholes:
            heights = [1 if len(part) == len(parts[0]) else BLOCK_SIDE for part in parts]
            for part, height in zip(parts, heights, strict=True):
                wholes.append(empty(part, (math.ceil(total / height), *part.shape[1:]), type_name(part.dtype)))
        for whole, part, height in zip(wholes, parts, heights, strict=True):
            whole[done // height : done // height + len(part)] = part
        done += len(parts[0])
    return wholes


def _arrays_of(quantized: qfuse.Quantized) -> list[Array]:
    return [part for part in (quantized.codes, quantized.scales, quantized.zero_points) if part is not None]


def _quantized(arrays: Sequence[Array], code_type: str, granularity: str, rotated: bool) -> qfuse.Quantized:
    codes, scales, zero_points = (*arrays, None)[:3]
    return qfuse.Quantized(codes, scales, granularity, code_type=code_type, zero_points=zero_points, rotated=rotated)


def stored_bytes(quantized: qfuse.Quantized) -> int:
    """Unlike the packed size, this is the same on every machine."""
    return sum(part.nbytes for part in _arrays_of(quantized))


def _token_multiple(recipe: Recipe | None) -> int:
    """Keeps the tokens' scale blocks and the rotation's runs whole."""
    if recipe is None or not recipe.is_dynamic:
        return 1
    return math.lcm(TOKEN_FORMS[recipe.activations].block, ROTATED_RUN if recipe.rotate else 1)


@dataclass(frozen=True)
class Floats:
    """An (n, k) weight. Each share is quantized by itself, so a cut inside a scale's block starts a new block."""

    shape: tuple[int, int]
    read: Reader

    @classmethod
    def of(cls, weight: Tensor) -> "Floats":
        return cls((weight.shape[0], weight.shape[1]), reader_of(weight))

    def cuts(self, recipe: Recipe | None, of_inputs: bool) -> Multiples:
        needed = 1 if recipe is None else WEIGHT_FORMS[recipe.scheme].block
        return Multiples(needed, math.lcm(needed, _token_multiple(recipe)))

    def head_cuts(self, recipe: Recipe | None, of_inputs: bool) -> Multiples:
        return Multiples(1, ROTATED_RUN if of_inputs and recipe is not None and recipe.rotate else 1)

    def floats(self, rows: Sequence[slice], columns: slice) -> Tensor:
        """A copy, since a view of a share would keep the whole weight alive."""

        def read(chunk: slice) -> list[Tensor]:
            return [self.read(chunk, columns).clone(memory_format=torch.contiguous_format)]

        share: Tensor = _stacked(read, chunks_of(rows, columns.stop - columns.start))[0]
        return share

    def codes(self, rows: Sequence[slice], columns: slice, recipe: Recipe) -> qfuse.Quantized:
        if len(rows) > 1:
            share = Floats.of(self.floats(rows, columns))
            return share.codes([slice(0, share.shape[0])], slice(0, share.shape[1]), recipe)

        def read(chunk: slice) -> list[Array]:
            values = self.read(chunk, columns).contiguous()
            return _arrays_of(qfuse.quantize(values, recipe.scheme, rotate=recipe.rotate))

        form = WEIGHT_FORMS[recipe.scheme]
        arrays = _stacked(read, chunks_of(rows, columns.stop - columns.start))
        return _quantized(arrays, form.code_type, form.granularity, recipe.rotate)


@dataclass(frozen=True)
class Codes:
    """An (n, k) weight that is quantized already. A share has the very values that the whole has."""

    shape: tuple[int, int]
    code_type: str
    # The rows and the columns that a scale covers; 0 stands for all.
    height: int
    depth: int
    # Its columns count elements, and it gives two 4-bit codes in each byte.
    read_codes: Reader
    read_scales: Reader
    read_zero_points: Reader | None = None
    rotated: bool = False

    @classmethod
    def of(cls, weight: qfuse.Quantized) -> "Codes":
        if len(weight.shape) != 2 or 0 in weight.shape:
            raise ArgumentError(f"linear has shape {weight.shape}, but must have (out_features, in_features)")
        # The library checks the scales against the codes, which slices would hide.
        weight.pack()
        form, (rows, depth) = form_of(weight.code_type, weight.granularity), weight.shape
        height = {"tensor": 0, "block_128x128": BLOCK_SIDE}.get(form.granularity, 1)

        def by_blocks(array: Array) -> Reader:
            return reader_of(array.reshape(math.ceil(rows / height) if height else 1, -1))

        def read_codes(rows: slice, columns: slice) -> Array:
            return weight.codes[rows, columns.start // form.codes_per_byte : columns.stop // form.codes_per_byte]

        zero_points = None if weight.zero_points is None else by_blocks(weight.zero_points)
        block = form.block if form.block > 1 else 0
        return cls(
            (rows, depth),
            form.code_type,
            height,
            block,
            read_codes,
            by_blocks(weight.scales),
            zero_points,
            weight.rotated,
        )

    @property
    def scheme(self) -> str:
        """The named scheme that takes the same activations."""
        if self.code_type == "int8":
            return "int8_group" if self.depth or self.read_zero_points else "int8"
        if self.depth and self.code_type not in ("int4", "e2m1"):
            return "fp8_block" if self.height == BLOCK_SIDE else "mxfp8"
        return next(name for name, form in WEIGHT_FORMS.items() if form.code_type == self.code_type)

    def cuts(self, recipe: Recipe | None, of_inputs: bool) -> Multiples:
        if not of_inputs:
            return Multiples(max(self.height, 1), max(self.height, 1))
        needed = self.depth if self.height == BLOCK_SIDE else 1
        if self.depth or self.rotated or self.code_type == "int4":
            needed = math.lcm(needed, LEAST_GROUP)
        return Multiples(needed, math.lcm(needed, self.depth or 1, _token_multiple(recipe)))

    def head_cuts(self, recipe: Recipe | None, of_inputs: bool) -> Multiples:
        return self.cuts(recipe, of_inputs)

    def floats(self, rows: Sequence[slice], columns: slice) -> Tensor:
        share: Tensor = self.codes(rows, columns).dequantize()
        return share

    def codes(self, rows: Sequence[slice], columns: slice, recipe: Recipe | None = None) -> qfuse.Quantized:
        for runs, of_inputs in ((rows, False), ([columns], True)):
            needed = self.cuts(recipe, of_inputs).needed
            for cut in (end for run in runs for end in (run.start, run.stop)):
                if cut % needed and cut != self.shape[of_inputs]:
                    raise ArgumentError(f"its codes would be cut at {cut}, but can be only at multiples of {needed}")

        # A group of integers that is cut, or is longer than any granularity, becomes shorter ones with its scale.
        depth = math.gcd(self.depth, BLOCK_SIDE, columns.start) if self.depth else 0
        groups = [first // self.depth for first in range(columns.start, columns.stop, depth)] if depth else [0]

        def read(chunk: slice) -> list[Array]:
            height, count = self.height or self.shape[0], chunk.stop - chunk.start
            blocks = slice(chunk.start // height, math.ceil(chunk.stop / height))
            arrays = [self.read_codes(chunk, columns)]
            for reader in filter(None, (self.read_scales, self.read_zero_points)):
                part = reader(blocks, slice(groups[0], groups[-1] + 1))
                part = part if depth == self.depth else part[:, [group - groups[0] for group in groups]]
                arrays.append(part if self.height else part[[0] * count])
            return arrays

        if self.height == BLOCK_SIDE:
            granularity = "block_128x128"
        else:
            granularity = "row" if not depth else "mx" if self.scheme.startswith("mx") else f"block_1x{depth}"
        chunks = chunks_of(rows, columns.stop - columns.start, _CODE_CHUNK)
        return _quantized(_stacked(read, chunks), self.code_type, granularity, self.rotated)


class Source(NamedTuple):
    """All that a layer is made from. `recipe` is None for one that stays in floats."""

    weight: Floats | Codes
    bias: Tensor | None
    recipe: Recipe | None
    # The step of a recipe whose activations are static.
    input_scale: float | None = None
    # The float layer, whose hooks go on running.
    module: nn.Module | None = None


def source_of(linear: Any, recipe: Recipe | None) -> Source:
    """For a float layer that `check_linear` has passed."""
    weight, bias = weight_and_bias(linear)
    return Source(Floats.of(weight), bias, recipe, module=linear)
