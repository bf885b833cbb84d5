"""AWQ and GPTQ: 4-bit integers with a scale and a zero point for each group, all stored as (k, n)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from qfuse.torch._checkpoints.files import Flaw
from qfuse.torch._checkpoints.tensors import Stored, Tensors
from qfuse.torch._checkpoints.words import SIGN_BITS, check_order, group_depth, paired, transposed, unpacked
from qfuse.torch._recipes import recipe_of
from qfuse.torch._weights import Codes, Reader, Source

_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]
_WORDS = (torch.int32,)


def expect(settings: Mapping[str, Any], key: str, *allowed: object) -> Any:
    """The first of `allowed` is the default."""
    value = settings.get(key, allowed[0])
    value = value.lower() if isinstance(value, str) else value
    if value not in allowed:
        raise Flaw(f"whose quantization_config has {key} = {value!r}, but must have {' or '.join(map(repr, allowed))}")
    return value


class _Grouped:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        expect(settings, "bits", 4)
        # GPTQModel notes here what it does to a layer at run time. The tensors look the same with and without.
        for key in ("rotation", "activation", "adapter"):
            if settings.get(key):
                raise Flaw(f"whose quantization_config has {key} = {settings[key]!r}, but must have no {key}")
        self._group_size = settings.get("group_size", 128)

    def source(self, tensors: Tensors, name: str, module: nn.Module, shape: tuple[int, int]) -> Source | None:
        if f"{name}.qweight" not in tensors:
            return None
        rows, columns = shape
        if rows % 8 or columns % 8:
            raise Flaw(f"whose {name} has the shape {shape}, but for packed codes both sizes must be multiples of 8")
        depth = group_depth(self._group_size, columns)
        groups = -(-columns // depth) if depth else 1
        codes = self._codes(tensors, name, shape, depth)
        scales = tensors.take(f"{name}.scales", (groups, rows))
        zero_points = self._zero_points(tensors.take(f"{name}.qzeros", (groups, rows // 8), _WORDS))
        weight = Codes(shape, "int4", 1, depth, codes, transposed(scales.read), transposed(zero_points))
        # Older writers gave every layer a bias.
        is_spare = getattr(module, "bias", None) is None and f"{name}.bias" in tensors
        if is_spare and not tensors[f"{name}.bias"].whole().any():
            tensors.take(f"{name}.bias", (rows,))
        return Source(weight, None, recipe_of("int4"))

    def _codes(self, tensors: Tensors, name: str, shape: tuple[int, int], depth: int) -> Reader:
        raise NotImplementedError

    def _zero_points(self, words: Stored) -> Reader:
        raise NotImplementedError


class Awq(_Grouped):
    """Its words run along n, in an order of their own. Symmetric codes have stored zero points too."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        expect(settings, "version", "gemm", None)
        expect(settings, "format", "gemm")
        if settings.get("backend") == "llm-awq":
            raise Flaw("whose quantization_config has backend = 'llm-awq', but must be in AutoAWQ's gemm layout")

    def _codes(self, tensors: Tensors, name: str, shape: tuple[int, int], depth: int) -> Reader:
        read = unpacked(tensors.take(f"{name}.qweight", (shape[1], shape[0] // 8), _WORDS).read, 4, _AWQ_ORDER)
        return transposed(lambda rows, columns: paired(read(rows, columns)))

    def _zero_points(self, words: Stored) -> Reader:
        return unpacked(words.read, 4, _AWQ_ORDER)


class Gptq(_Grouped):
    """Its codes' words run along k, and its zero points' along n."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        expect(settings, "is_marlin_format", False)
        expect(settings, "pack_dtype", "int32")
        key = "checkpoint_format" if settings.get("checkpoint_format") else "format"
        self._less_one = expect(settings, key, "gptq", "gptq_v2") == "gptq"
        self._borrows = "gptqmodel" in str(settings.get("meta"))
        self._reordered = bool(settings.get("desc_act"))

    def _codes(self, tensors: Tensors, name: str, shape: tuple[int, int], depth: int) -> Reader:
        if self._reordered or f"{name}.g_idx" in tensors:
            check_order(tensors.take(f"{name}.g_idx", shape[1:], _WORDS), depth)
        words = transposed(tensors.take(f"{name}.qweight", (shape[1] // 8, shape[0]), _WORDS).read)

        def read(rows: slice, columns: slice) -> Tensor:
            own: Tensor = words(rows, slice(columns.start // 8, columns.stop // 8))
            return own.flatten().view(torch.uint8).view(len(own), -1) ^ SIGN_BITS[4]

        return read

    def _zero_points(self, words: Stored) -> Reader:
        """The first format stores each less one. GPTQModel subtracts from whole words, so a 0 borrows from the next."""
        if not self._less_one:
            return unpacked(words.read, 4)
        if self._borrows:
            return unpacked(lambda rows, columns: words.read(rows, columns) + 0x11111111, 4)
        read = unpacked(words.read, 4)
        return lambda rows, columns: (read(rows, columns) + 9) % 16 - 8
