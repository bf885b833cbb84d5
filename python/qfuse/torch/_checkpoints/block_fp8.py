"""transformers' `fp8`, in which DeepSeek and Qwen publish: E4M3 codes with a scale for each 128 x 128."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from qfuse.torch._checkpoints.awq_gptq import expect
from qfuse.torch._checkpoints.tensors import FLOATS, Tensors
from qfuse.torch._recipes import recipe_of
from qfuse.torch._weights import BLOCK_SIDE, Codes, Source


class BlockFp8:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        expect(settings, "weight_block_size", [BLOCK_SIDE, BLOCK_SIDE])
        expect(settings, "activation_scheme", "dynamic")

    def source(self, tensors: Tensors, name: str, module: nn.Module, shape: tuple[int, int]) -> Source | None:
        # Despite their name, the scales multiply.
        scales_name = f"{name}.weight_scale_inv"
        if scales_name not in tensors and tensors[f"{name}.weight"].dtype in FLOATS:
            return None
        codes = tensors.take(f"{name}.weight", shape, [torch.float8_e4m3fn])
        blocks = tuple(-(-size // BLOCK_SIDE) for size in shape)
        scales = tensors.take(scales_name, blocks, [*FLOATS, torch.float8_e8m0fnu, torch.uint8])
        return Source(
            Codes(shape, "e4m3", BLOCK_SIDE, BLOCK_SIDE, codes.read, scales.read), None, recipe_of("fp8_block")
        )
