"""Converts a Hugging Face model."""

from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from qfuse._arrays import float_type_name
from qfuse._communicator import Communicator, abandoning, handle_of
from qfuse._errors import ArgumentError, choice, wrong_kind
from qfuse._operators import EXCHANGES
from qfuse._schemes import WEIGHT_FORMS
from qfuse.torch._blocks import FusedGPT2Block, FusedLlamaBlock, Layers
from qfuse.torch._head import Int8Head, probe_tokens
from qfuse.torch._linear import QuantizedLinear, RowParallelLinear

Model = TypeVar("Model", bound=nn.Module)
Family = type[FusedGPT2Block] | type[FusedLlamaBlock]

_FAMILIES: dict[str, Family] = {
    "gpt2": FusedGPT2Block,
    "llama": FusedLlamaBlock,
    "mistral": FusedLlamaBlock,
    "qwen2": FusedLlamaBlock,
    "qwen3": FusedLlamaBlock,
}


def family_of(config: Any, ranks: int = 1) -> Family:
    """Refuses a model that cannot run on so many ranks."""
    family = choice("the model's type", config.model_type, _FAMILIES)
    if getattr(config, "add_cross_attention", False):
        raise ArgumentError("the model has cross-attention, but must be a decoder alone")
    if getattr(config, "quantization_config", None) is not None:
        raise ArgumentError("the model is quantized already, but must have float weights")
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    if ranks > heads:
        raise ArgumentError(f"there are {ranks} ranks, but the model's {heads} key heads serve at most {heads}")
    return family


def _check_model(model: Any, comm: Communicator | None) -> Family:
    if not isinstance(model, nn.Module) or not hasattr(model, "base_model"):
        raise wrong_kind("model", model, f"a Hugging Face model of type {', '.join(_FAMILIES)}")
    if any(isinstance(module, QuantizedLinear) for module in model.modules()):
        raise ArgumentError("model is converted already, but must have float weights")
    float_type_name(model.dtype, "the model's dtype")
    return family_of(model.config, 1 if comm is None else handle_of(comm).size())


def _check_calibration(tokens: Tensor | None, exchange: str, config: Any) -> None:
    if (tokens is None) == (exchange == "int8"):
        given = "absent" if tokens is None else "given"
        raise ArgumentError(f"calibration is {given}, but the int8 exchange, and only that, needs sample token ids")
    if tokens is None:
        return
    if not isinstance(tokens, Tensor):
        raise wrong_kind("calibration", tokens, "a tensor of token ids")
    most = config.max_position_embeddings
    if tokens.dtype != torch.int64 or tokens.dim() != 2 or tokens.numel() == 0 or tokens.shape[1] > most:
        raise ArgumentError(
            f"calibration is {tokens.dtype} of shape {tuple(tokens.shape)}, but must be int64 of shape "
            f"(texts, 1 to {most})"
        )
    if tokens.min() < 0 or tokens.max() >= config.vocab_size:
        raise ArgumentError(
            f"calibration has ids from {tokens.min()} to {tokens.max()}, but may have 0 to {config.vocab_size - 1}"
        )


@cache
def _fused_class(family: Family, block: type) -> type:
    return type(f"Fused{block.__name__}", (family, block), {})


def _install(family: Any, block: Any, replacements: dict[str, object]) -> None:
    for path, value in replacements.items():
        owner, _, name = path.rpartition(".")
        setattr(block.get_submodule(owner), name, value)
    block.__class__ = _fused_class(family, block.__class__)


def _calibrate(model: Any, tokens: Tensor) -> None:
    """In one pass, so that each layer's samples carry the errors of those before it."""

    def before_call(layer: RowParallelLinear, inputs: tuple[Tensor, ...]) -> None:
        layer.calibrate(inputs[0])

    layers = [module for module in model.modules() if isinstance(module, RowParallelLinear)]
    hooks = [layer.register_forward_pre_hook(before_call) for layer in layers]
    try:
        model.base_model(tokens, use_cache=False)
    finally:
        for hook in hooks:
            hook.remove()


def _int8_head(model: Any) -> Int8Head:
    tokens = probe_tokens(model.config.vocab_size, model.config.max_position_embeddings)
    return Int8Head(model.lm_head, model.base_model(tokens.to(model.device), use_cache=False)[0])


def convert(
    model: Model,
    scheme: str = "int8",
    *,
    comm: Communicator | None = None,
    exchange: str = "plain",
    calibration: Tensor | None = None,
    float_head: bool = False,
) -> Model:
    """Turns a Hugging Face GPT-2, Llama, Mistral, Qwen2 or Qwen3 model into this rank's part of it, in place.

    The blocks' weights and activations get `scheme`. Every rank converts the same model and then gives it the same
    inputs. The int8 `exchange` needs `calibration`: the token ids, (texts, length), of some sample text. The
    language-model head, which every rank has whole, becomes int8 unless `float_head` is set.
    """
    with abandoning(comm), torch.no_grad():
        family = _check_model(model, comm)
        choice("scheme", scheme, WEIGHT_FORMS)
        choice("exchange", exchange, EXCHANGES)
        _check_calibration(calibration, exchange, model.config)
        # All is made before any is put in, so that a refusal leaves the model whole.
        blocks = family.blocks_of(model)
        replacements = [family.replacements(block, Layers(scheme, comm, exchange)) for block in blocks]
        model.eval().requires_grad_(False)
        if hasattr(model, "lm_head") and not float_head:
            model.lm_head = _int8_head(model)
        for block, own in zip(blocks, replacements, strict=True):
            _install(family, block, own)
        if calibration is not None:
            _calibrate(model, calibration)
    return model
