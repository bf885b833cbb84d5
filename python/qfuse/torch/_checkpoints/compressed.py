"""The compressed-tensors format, which vLLM and transformers read: from its layers to codes, and back."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from compressed_tensors import __version__
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from compressed_tensors.transform import TransformConfig
from compressed_tensors.utils.match import match_targets
from torch import Tensor, nn

import qfuse
from qfuse._errors import ArgumentError
from qfuse.torch._checkpoints.files import Flaw
from qfuse.torch._checkpoints.tensors import FLOATS, Tensors
from qfuse.torch._checkpoints.words import SIGN_BITS, check_order, group_depth, transposed, unpacked
from qfuse.torch._recipes import BFLOAT16, Recipe, partners_of
from qfuse.torch._weights import BLOCK_SIDE, Codes, Reader, Source

_CODE_TYPES = {("int", 8): "int8", ("int", 4): "int4", ("float", 8): "e4m3", ("float", 4): "e2m1"}
_FORMATS = {
    "naive-quantized": ("int8", "e4m3"),
    "int-quantized": ("int8",),
    "float-quantized": ("e4m3",),
    "mxfp8-quantized": ("e4m3",),
    "pack-quantized": ("int8", "int4"),
    "mxfp4-pack-quantized": ("e2m1",),
}
_MX = {"type": "float", "strategy": "group", "group_size": 32, "scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
# The format's own rule for MX scales avoids most clipping, as mxfp8_ceil does. This note asks for OCP's instead.
_ROUNDS_DOWN = {"scale_rounding": "floor"}

# What is written for each scheme. The format has no E5M2, HiFloat8 or rotation that transformers would apply.
_WEIGHTS: dict[str, dict[str, Any]] = {
    "int8": {"strategy": "channel"},
    "int8_group": {"strategy": "group", "group_size": 32},
    "int4": {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False, "zp_dtype": torch.int8},
    "fp8_e4m3": {"type": "float", "strategy": "channel"},
    "fp8_block": {"type": "float", "strategy": "block", "block_structure": [BLOCK_SIDE, BLOCK_SIDE]},
    "mxfp8": _MX,
    "mxfp8_ceil": _MX,
    "mxfp4": _MX | {"num_bits": 4},
}
_INPUTS: dict[str, dict[str, Any] | None] = {
    "int8": {"strategy": "token"},
    "int8_group": None,  # which is what a layer without any gets when it is read
    "fp8_e4m3": {"type": "float", "strategy": "token"},
    "fp8_block": {"type": "float", "strategy": "group", "group_size": BLOCK_SIDE},
    "mxfp8": _MX | {"observer_kwargs": _ROUNDS_DOWN},
    "mxfp8_ceil": _MX,
    "mxfp4": _MX | {"num_bits": 4},
}


def _described(one: QuantizationArgs) -> str:
    size = one.block_structure or (one.group_size if one.strategy in ("group", "tensor_group") else "")
    strategy = getattr(one.strategy, "value", one.strategy)
    words = f"{'' if one.symmetric else 'asymmetric '}{one.num_bits}-bit {getattr(one.type, 'value', one.type)}"
    return f"{words} by {strategy} {size}".strip()


def _is_mx(one: QuantizationArgs) -> bool:
    return (one.type, one.strategy, one.group_size) == ("float", "group", 32)


def _block_of(weights: QuantizationArgs, code_type: str | None, columns: int) -> tuple[int, int] | None:
    """As `Codes.height` and `depth`, if a kernel takes such weights."""
    if code_type is None or not (weights.symmetric or (weights.type == "int" and weights.strategy != "tensor")):
        return None
    if _is_mx(weights):
        return 1, 32
    if weights.strategy in ("tensor", "channel") and code_type != "e2m1":
        return int(weights.strategy == "channel"), 0
    if weights.strategy == "group" and weights.type == "int":
        return 1, group_depth(weights.group_size, columns)
    is_block = code_type == "e4m3" and weights.block_structure == [BLOCK_SIDE, BLOCK_SIDE]
    return (BLOCK_SIDE, BLOCK_SIDE) if is_block else None


def _activations_of(inputs: QuantizationArgs | None, scheme: str) -> str | None:
    """For weights in `scheme`, if a kernel takes the pair. Scales that are found at run time may be finer."""
    partners = partners_of(scheme)
    if inputs is None:
        return "int8_group" if "int8_group" in partners else BFLOAT16
    code_type = _CODE_TYPES.get((inputs.type, inputs.num_bits))
    by_rows = {"int8": "int8", "e4m3": "fp8_e4m3"}.get(code_type or "") if inputs.symmetric else None
    if inputs.dynamic is not True:
        return f"{by_rows}_static" if inputs.strategy == "tensor" and by_rows in partners else None
    if _is_mx(inputs):
        rounded = "mxfp8" if inputs.observer_kwargs == _ROUNDS_DOWN else "mxfp8_ceil"
        wishes = [{"e4m3": rounded, "e2m1": "mxfp4"}.get(code_type or "")]
    else:
        wishes = [by_rows] if inputs.strategy in ("token", "tensor") else []
        wishes.append({"int8": "int8_group", "e4m3": "fp8_block"}.get(code_type or ""))
    return next((wish for wish in wishes if wish in partners), None)


class Compressed:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        sparsity, transforms = settings.get("sparsity_config") or {}, settings.get("transform_config")
        if sparsity.get("format", "dense") != "dense":
            raise Flaw(f"whose sparsity_config has the format {sparsity['format']!r}, but must have dense weights")
        try:
            self._config = QuantizationConfig.model_validate(settings)
            groups = TransformConfig.model_validate(transforms).config_groups if transforms else {}
        except (ValueError, KeyError, NotImplementedError) as error:
            raise Flaw(f"whose quantization_config is not one that compressed-tensors takes: {error}") from None
        if self._config.kv_cache_scheme is not None:
            raise Flaw("which has a kv_cache_scheme, but must leave the cache in floats")
        for name, group in groups.items():
            if any(one.is_online() for one in group.apply):
                raise Flaw(f"whose transform_config applies {name!r} at run time, but may change only the weights")
        self._schemes = {target: one for one in self._config.config_groups.values() for target in one.targets}

    def source(self, tensors: Tensors, name: str, module: nn.Module, shape: tuple[int, int]) -> Source | None:
        stored = tensors[f"{name}.weight_packed" if f"{name}.weight_packed" in tensors else f"{name}.weight"]
        if stored.dtype in FLOATS and f"{name}.weight_scale" not in tensors:
            return None
        targets = match_targets(stored.name.rpartition(".")[0], module, self._schemes)
        targets = targets or match_targets(name, module, self._schemes)
        scheme = self._schemes[targets[0]] if targets else None
        if scheme is None or scheme.weights is None:
            raise Flaw(f"whose {name} is quantized, but is no target of its quantization_config")
        if scheme.output_activations is not None:
            raise Flaw(f"whose {name} has output_activations, but must leave its results in floats")
        weight, inputs = self._codes(tensors, name, shape, scheme), scheme.input_activations
        if (activations := _activations_of(inputs, weight.scheme)) is None:
            raise Flaw(
                f"whose {name} has {'dynamic' if inputs.dynamic else 'static'} input_activations of "
                f"{_described(inputs)}, for which no kernel takes its weights of {_described(scheme.weights)}"
            )
        scale = None
        if inputs is not None and not inputs.dynamic:
            stored = tensors.take(f"{name}.input_scale", (1,))
            if not 0 < (scale := stored.whole().item()) < math.inf:
                raise Flaw(f"whose {stored.name} is {scale}, but must be finite and above 0")
        # Some versions saved these for symmetric codes too.
        for spare in (f"{name}.input_zero_point", f"{name}.weight_zero_point"):
            if spare in tensors.unused and not tensors[spare].whole().float().any():
                del tensors.unused[spare]
        return Source(weight, None, Recipe(weight.scheme, activations, False), scale)

    def _codes(self, tensors: Tensors, name: str, shape: tuple[int, int], scheme: QuantizationScheme) -> Codes:
        weights, layout = scheme.weights, getattr(scheme.format, "value", scheme.format) or self._config.format
        (rows, columns), bits = shape, weights.num_bits
        code_type = _CODE_TYPES.get((weights.type, bits))
        block = _block_of(weights, code_type, columns)
        if block is None or code_type is None or code_type not in _FORMATS.get(layout, ()):
            raise Flaw(
                f"whose {name} has weights of {_described(weights)} in the format {layout!r}, but must have int8, "
                "int4, FP8 (by tensor, channel or 128 x 128), MXFP8 or MXFP4 ones, compressed"
            )
        height, depth = block
        blocks = (-(-rows // height) if height else 1, -(-columns // depth) if depth else 1)
        is_packed = layout == "pack-quantized"
        if code_type == "e2m1":
            codes = _bytes_of(tensors, f"{name}.weight_packed", (rows, columns // 2), torch.uint8, bits, 0)
        elif is_packed:
            words = (rows, -(-columns * bits // 32))
            codes = _bytes_of(tensors, f"{name}.weight_packed", words, torch.int32, bits, SIGN_BITS[bits])
            sizes = tensors.take(f"{name}.weight_shape", (2,), [torch.int64, torch.int32])
            if (found := tuple(sizes.whole().tolist())) != shape:
                raise Flaw(f"whose {sizes.name} is {found}, but by its configuration must be {shape}")
        else:
            codes = tensors.take(
                f"{name}.weight", shape, [torch.int8 if code_type == "int8" else torch.float8_e4m3fn]
            ).read
        exponents = [torch.uint8, torch.float8_e8m0fnu]
        scales = tensors.take(f"{name}.weight_scale", blocks, exponents if _is_mx(weights) else FLOATS)
        zero_points: Reader | None = None
        if not weights.symmetric and is_packed:
            words = (-(-rows * bits // 32), blocks[1])
            stored = tensors.take(f"{name}.weight_zero_point", words, [torch.int32])
            zero_points = transposed(unpacked(transposed(stored.read), bits))
        elif not weights.symmetric:
            zero_points = tensors.take(f"{name}.weight_zero_point", blocks, [torch.int8]).read
        if f"{name}.weight_g_idx" in tensors:
            check_order(tensors.take(f"{name}.weight_g_idx", (columns,), [torch.int32]), depth)
        return Codes(shape, code_type, height, depth, codes, scales.read, zero_points)


def _bytes_of(tensors: Tensors, name: str, shape: tuple[int, int], dtype: torch.dtype, bits: int, flip: int) -> Reader:
    """Words along k are little-endian, so their bytes are in the codes' order."""
    stored = tensors.take(name, shape, [dtype]).as_bytes()

    def read(rows: slice, columns: slice) -> Tensor:
        codes = stored.read(rows, slice(columns.start * bits // 8, columns.stop * bits // 8)).bitwise_xor_(flip)
        return codes.view(torch.int8) if bits == 8 else codes

    return read


def _layout_of(recipe: Recipe) -> str:
    if recipe.scheme.startswith("mx"):
        return "mxfp4-pack-quantized" if recipe.scheme == "mxfp4" else "mxfp8-quantized"
    if recipe.activations == "int8_group":
        return "pack-quantized"
    return "int-quantized" if recipe.scheme == "int8" else "float-quantized"


def check_holds(name: str, module: nn.Module, shape: tuple[int, int], recipe: Recipe) -> None:
    """Refuses a layer that the format cannot hold, or that transformers could not run from it."""
    if recipe.rotate or recipe.scheme not in _WEIGHTS or recipe.activations not in _INPUTS:
        raise ArgumentError(
            f"the recipe is {recipe.name}, but compressed-tensors holds only {', '.join(_WEIGHTS)}, and no rotation; "
            "qfuse.torch.load and qfuse generate apply any recipe as they read the float model"
        )
    if not isinstance(module, nn.Linear):
        raise ArgumentError(f"{name} is a {type(module).__name__}, but compressed-tensors holds only Linear layers")
    sides = (_WEIGHTS[recipe.scheme], _INPUTS[recipe.activations] or {})
    multiple = math.lcm(4, *(side.get("group_size", 1) for side in sides))
    if shape[1] % multiple:
        raise ArgumentError(
            f"{name} has {shape[1]} inputs, but compressed-tensors holds {recipe.name} only for multiples of "
            f"{multiple}; choose another scheme, or override that layer's"
        )


def tensors_of(weight: qfuse.Quantized, recipe: Recipe) -> dict[str, Tensor]:
    """By their names within the layer."""
    codes, scales, layout = weight.codes, weight.scales, _layout_of(recipe)
    scales = scales.view(torch.uint8) if weight.granularity == "mx" else scales.view(len(scales), -1)
    if layout != "pack-quantized":
        return {"weight_packed" if recipe.scheme == "mxfp4" else "weight": codes, "weight_scale": scales}
    words = codes.view(torch.uint8).bitwise_xor(SIGN_BITS[4 if recipe.scheme == "int4" else 8]).view(torch.int32)
    tensors = {"weight_packed": words, "weight_scale": scales, "weight_shape": torch.tensor(weight.shape)}
    if weight.zero_points is not None:
        unsigned = nn.functional.pad(weight.zero_points.int() + 8, (0, 0, 0, -len(codes) % 8)).unflatten(0, (-1, 8))
        tensors["weight_zero_point"] = (unsigned << torch.arange(0, 32, 4)[:, None]).sum(1).int()
    return tensors


def settings_of(recipes: Mapping[str, Recipe | None], usual: Recipe) -> dict[str, Any]:
    """The quantization_config, given every linear layer's recipe."""
    groups = {}
    # The group for all the rest comes last.
    for number, recipe in enumerate(
        sorted(dict.fromkeys(filter(None, recipes.values())), key=lambda one: one == usual)
    ):
        inputs = _INPUTS[recipe.activations]
        groups[f"group_{number}"] = QuantizationScheme(
            targets=["Linear"] if recipe == usual else [name for name, own in recipes.items() if own == recipe],
            weights=QuantizationArgs(**_WEIGHTS[recipe.scheme]),
            input_activations=None if inputs is None else QuantizationArgs(**inputs, dynamic=True),
            format=_layout_of(recipe),
        )
    layouts = {_layout_of(recipe) for recipe in filter(None, recipes.values())}
    config = QuantizationConfig(
        config_groups=groups,
        format=layouts.pop() if len(layouts) == 1 else "mixed-precision",
        quantization_status="compressed",
        ignore=[name for name, recipe in recipes.items() if recipe is None],
    )
    return {**config.model_dump(mode="json"), "version": __version__}
