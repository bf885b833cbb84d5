"""Tiny quantized checkpoints. Each writer also returns the float model with the values that it stored.

compressed-tensors and transformers write and read their own. The AWQ and GPTQ writers are plain code of the tests'.
"""

import copy
import json
from types import SimpleNamespace

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load, save_file
from tiny import TEXTS, model_of
from tokenizers.pre_tokenizers import ByteLevel
from transformers import FineGrainedFP8Config, GPT2Tokenizer
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize


def blocky_model(kind="qwen2", **options):
    """Three ranks each get whole blocks of 128."""
    sizes = {"hidden_size": 128, "head_dim": 128, "num_attention_heads": 3, "intermediate_size": 512}
    return model_of(kind, **sizes | {"num_hidden_layers": 1} | options)


def save_tokenizer(folder, template=None):
    letters = {letter: number for number, letter in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = GPT2Tokenizer(vocab=letters, merges=[])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)


def edit(folder, change):
    """`change(tensors, config)` works in place."""
    tensors, config = (
        load((folder / "model.safetensors").read_bytes()),
        json.loads((folder / "config.json").read_text()),
    )
    change(tensors, config)
    save_file({name: one.contiguous() for name, one in tensors.items()}, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))


def _ranges(weight, arguments):
    rows, columns = weight.shape
    height, width = arguments.block_structure or (1, arguments.group_size or columns)
    if arguments.strategy == "tensor":
        return weight.aminmax()
    blocks = weight.view(rows // height, height, columns // width, width)
    return blocks.amin((1, 3)), blocks.amax((1, 3))


# The library would compile its FP4 packing, which takes seconds.
@torch.compiler.set_stance("force_eager")
def compressed(folder, model, weights, inputs=None, targets=("Linear",), ignore=("lm_head",)):
    """`weights` is the name of a preset, or arguments."""
    if isinstance(weights, str):
        scheme = preset_name_to_scheme(weights, list(targets))
    else:
        inputs = inputs and QuantizationArgs(**inputs)
        scheme = QuantizationScheme(
            targets=list(targets), weights=QuantizationArgs(**weights), input_activations=inputs
        )
    exact, model, seen = copy.deepcopy(model), copy.deepcopy(model), {}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, x: seen.update({layer: x[0].aminmax()}))
        for layer in model.modules()
        if isinstance(layer, torch.nn.Linear)
    ]
    model(TEXTS)
    for hook in hooks:
        hook.remove()

    config = QuantizationConfig(config_groups={"group": scheme}, ignore=list(ignore), quantization_status="frozen")
    apply_quantization_config(model, config, show_progress=False)
    layers = {name: layer for name, layer in model.named_modules() if hasattr(layer, "weight_scale")}
    for layer in layers.values():
        sides = {"weight": (*_ranges(layer.weight, scheme.weights), scheme.weights)}
        if hasattr(layer, "input_scale"):
            sides["input"] = (*seen[layer], scheme.input_activations)
        for side, arguments in sides.items():
            for name, value in zip(("scale", "zero_point"), calculate_qparams(*arguments), strict=True):
                getattr(layer, f"{side}_{name}").copy_(value)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    for name, layer in layers.items():
        exact.get_submodule(name).weight.copy_(layer.weight)
    return exact


def _by_layers(folder, model, settings, store):
    """`store(weight)` gives a layer's tensors and its values."""
    exact = copy.deepcopy(model)
    model.save_pretrained(folder)

    def change(tensors, config):
        config["quantization_config"] = settings
        for name, layer in exact.model.named_modules(prefix="model"):
            if isinstance(layer, torch.nn.Linear):
                stored, values = store(tensors.pop(f"{name}.weight"))
                tensors |= {f"{name}.{leaf}": one for leaf, one in stored.items()}
                layer.weight.copy_(values)

    edit(folder, change)
    return exact


def block_fp8(folder, model, scale_fmt):
    quantizer = SimpleNamespace(quantization_config=FineGrainedFP8Config(scale_fmt=scale_fmt))

    def store(weight):
        codes, scales = Fp8Quantize(quantizer).convert({"layer.weight": weight}).values()
        values = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)
        return {"weight": codes, "weight_scale_inv": scales}, values

    return _by_layers(folder, model, quantizer.quantization_config.to_dict(), store)


def _words(values, order=range(8)):
    """Along the rows. Place i of a word gets element order[i]."""
    return sum(values[:, element::8].long() << 4 * place for place, element in enumerate(order)).int()


def grouped(folder, model, method, group_size, **settings):
    def store(weight):
        groups = weight.T.unflatten(0, (-1, weight.shape[1] if group_size < 0 else group_size))
        scales = ((groups.amax(1) - groups.amin(1)) / 15).half()
        zeros = (-groups.amin(1) / scales).round()
        zeros[0, :2] = torch.tensor([0, 15])
        codes = (groups / scales[:, None] + zeros[:, None]).round().clamp(0, 15)
        values, codes = ((codes - zeros[:, None]) * scales[:, None]).flatten(0, 1).T, codes.flatten(0, 1)
        if method == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            return {"qweight": _words(codes, order), "qzeros": _words(zeros, order), "scales": scales}, values
        if "meta" in settings:
            qzeros = _words(zeros) - 0x11111111
        else:
            qzeros = _words(zeros if "checkpoint_format" in settings else (zeros - 1) % 16)
        g_idx = torch.arange(len(codes), dtype=torch.int32) // groups.shape[1]
        return {"qweight": _words(codes.T).T, "qzeros": qzeros, "scales": scales, "g_idx": g_idx}, values

    return _by_layers(folder, model, {"quant_method": method, "bits": 4, "group_size": group_size, **settings}, store)
