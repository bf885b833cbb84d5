"""Converts a Hugging Face model: checks all of it, makes all its layers, and only then puts them in."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn

from qfuse._arrays import float_type_name
from qfuse._communicator import Communicator, abandoning
from qfuse._errors import ArgumentError, choice, wrong_kind
from qfuse._operators import EXCHANGES
from qfuse.torch._blocks import adopt, unknown_parts
from qfuse.torch._families import FAMILIES, Family, family_of
from qfuse.torch._floats import check_linear, has_other_forward, weight_and_bias
from qfuse.torch._head import QuantizedHead, probe_tokens
from qfuse.torch._layout import layers_of, layout_of
from qfuse.torch._linear import ParallelLinear, RowParallelLinear
from qfuse.torch._lockstep import Lockstep, digest_of
from qfuse.torch._model import mark_converted
from qfuse.torch._recipes import HEAD, Recipe, overridden, recipe_of
from qfuse.torch._shares import size_of
from qfuse.torch._weights import source_of

Model = TypeVar("Model", bound=nn.Module)
Recipes = Mapping[str, Recipe | None]

# The ids of the base models that threads are converting.
_CLAIMED: set[int] = set()
_CLAIMS_LOCK = threading.Lock()


def _transformers_models(model: Any) -> list[Any]:
    """The model that has the head, if there is one, and last its base model. An adapter may be wrapped around them."""
    if isinstance(model, nn.Module) and hasattr(model, "base_model"):
        base: Any = model
        while getattr(base, "base_model", base) is not base:
            base = base.base_model
        # Wrappers hand on attributes, so this asks the class.
        ours = [module for module in model.modules() if hasattr(type(module), "base_model_prefix")]
        if base in ours:
            return [*(one for one in ours if one is not base and one.base_model is base), base]
    raise wrong_kind("model", model, f"a Hugging Face model of type {', '.join(FAMILIES)}")


@contextmanager
def _claimed(base: nn.Module) -> Iterator[None]:
    with _CLAIMS_LOCK:
        if id(base) in _CLAIMED:
            raise ArgumentError("model is being converted by another thread, but each rank must have its own copy")
        _CLAIMED.add(id(base))
    try:
        yield
    finally:
        _CLAIMED.remove(id(base))


def _check_model(model: Any, comm: Communicator | None) -> Family:
    if any(isinstance(module, ParallelLinear) for module in model.modules()):
        raise ArgumentError("model is converted already, but must have float weights; each rank needs its own copy")
    float_type_name(model.dtype, "the model's dtype")
    if getattr(model.config, "quantization_config", None) is not None:
        raise ArgumentError("the model is quantized already, but must have float weights; qfuse.torch.load reads such")
    return family_of(model.config, size_of(comm))


def layer_names(model: Any, family: Family) -> list[list[str]]:
    """The names of each linear layer, for `overrides` to match."""
    places: dict[nn.Module, list[str]] = {block: [] for block in family.blocks_of(model)}
    for name, module in model.named_modules(remove_duplicate=False):
        if module in places:
            places[module].append(name)
    names = [[f"{name}.{path}" for name in own] for own in places.values() for path in family.linears]
    return names + [[HEAD]] * hasattr(model, HEAD)


def _check_block(block: nn.Module, name: str, family: Family) -> None:
    parts = dict(block.named_modules(remove_duplicate=False))
    for path in family.linears:
        if path not in parts:
            raise ArgumentError(f"{name} has no {path}, but must have each of {', '.join(family.linears)}")
        check_linear(parts[path], f"{name}.{path}")


def _check_head(head: nn.Module) -> None:
    try:
        check_linear(head, "lm_head")
    except (ArgumentError, TypeError) as error:
        raise type(error)(f"{error}; float_head=True keeps it as it is") from None


def check_calibration(tokens: Tensor | None, exchange: str, config: Any) -> None:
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


def _put(undo: ExitStack, entries: Any, name: str, value: object) -> None:
    """Changes an entry of a module's dictionary until `undo` unwinds."""
    undo.callback(entries.__setitem__, name, entries[name])
    entries[name] = value


def _put_module(undo: ExitStack, block: nn.Module, path: str, module: nn.Module) -> None:
    owner, _, name = path.rpartition(".")
    _put(undo, block.get_submodule(owner)._modules, name, module)


def _restore(module: nn.Module, kind: type, attributes: dict[str, Any]) -> None:
    module.__class__ = kind
    vars(module).clear()
    vars(module).update(attributes)


def _freeze(undo: ExitStack, model: nn.Module) -> None:
    """From here on, `undo` also restores each module's class and plain attributes."""
    for module in model.modules():
        undo.callback(_restore, module, type(module), dict(vars(module)))
        # A `forward` that only repeats the class's would hide the converted one.
        if not has_other_forward(module):
            vars(module).pop("forward", None)
    for weight in model.parameters():
        if weight.requires_grad:
            undo.callback(weight.requires_grad_)
    model.eval().requires_grad_(False)


class _Weightless(nn.Module):
    """Computes as a float layer does, but like a quantized one has no weight to read."""

    def __init__(self, layer: Any, name: str, reader: str) -> None:
        super().__init__()
        self._weight, self.bias = weight_and_bias(layer)
        self.out_features, self.in_features = self._weight.shape
        self._name, self._reader = name, reader

    @property
    def weight(self) -> NoReturn:
        raise ArgumentError(
            f"{self._reader} has a forward of its own that reads {self._name}.weight, but must only call that layer, "
            "since a quantized one has no such tensor"
        )

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self._weight, self.bias)


def _probe(base: Any, family: Family, unknown: dict[nn.Module, list[str]], names: dict[nn.Module, str]) -> Tensor:
    """The float model's last hidden states for some tokens. This also tries the code that qfuse does not know."""
    with ExitStack() as undo:
        for block, paths in unknown.items():
            for path in family.linears if paths else ():
                nearest = max(paths, key=lambda part: path.startswith(part) * len(f"{part}."))
                layer = _Weightless(
                    block.get_submodule(path), f"{names[block]}.{path}", f"{names[block]}.{nearest}".strip(".")
                )
                _put_module(undo, block, path, layer)
        # The caller's hooks expect the caller's inputs.
        for module in base.modules():
            _put(undo, vars(module), "_forward_hooks", OrderedDict())
            _put(undo, vars(module), "_forward_pre_hooks", OrderedDict())
        tokens = probe_tokens(base.config.vocab_size, base.config.max_position_embeddings)
        samples: Tensor = base(tokens.to(base.device), use_cache=False, output_hidden_states=False)[0]
    return samples


def _description(blocks: list[nn.Module], family: Family, recipe: Recipe, others: Recipes) -> str:
    """What the ranks compare of their models. A few weights of each layer tell two checkpoints apart."""
    weights = (weight_and_bias(block.get_submodule(path))[0] for block in blocks for path in family.linears)
    model = f"the {recipe.name} model #{digest_of(weight.diagonal() for weight in weights)}"
    digest = hashlib.blake2b(repr(sorted(others.items())).encode(), digest_size=6).hexdigest()
    return f"{model} with overrides #{digest}" if others else model


def calibrate_model(base: Any, tokens: Tensor) -> None:
    """In one pass, so that each layer's samples carry the errors of those before it."""

    def calibrating(layer: RowParallelLinear) -> Any:
        def product(x: Any, residual: Tensor | None = None) -> Tensor:
            layer.calibrate(x, widen=True)
            return type(layer)._product(layer, x, residual)

        return product

    with ExitStack() as undo:
        # Not a hook, which would take the block off the path that it will run on.
        for layer in base.modules():
            if isinstance(layer, RowParallelLinear):
                vars(layer)["_product"] = calibrating(layer)
                undo.callback(vars(layer).pop, "_product")
        base(tokens, use_cache=False, output_hidden_states=False)


def convert(
    model: Model,
    scheme: str = "int8",
    *,
    comm: Communicator | None = None,
    exchange: str = "plain",
    calibration: Tensor | None = None,
    float_head: bool = False,
    activations: str | None = None,
    rotate: bool = False,
    overrides: Mapping[str, str | None] | None = None,
) -> Model:
    """Turns a Hugging Face model into this rank's part of it, in place.

    It may be a GPT-2, Llama, Mistral, Qwen2, Qwen3, Phi-3, Gemma 2, Gemma 3, SmolLM3 or Granite.
    The blocks' weights and activations get `scheme`. Every rank converts the same model and then gives it the same
    inputs. The int8 `exchange` needs `calibration`: the token ids, (texts, length), of some sample text. The
    language-model head, which every rank has whole, becomes int8 unless `float_head` is set. After any error the model
    is as it was.

    `activations` gives the activations another scheme than the weights' own. `rotate` multiplies each 32 inputs, and
    the weight's matching columns, by a Hadamard matrix before quantizing, which spreads outliers. `overrides` maps
    patterns of layer names, such as "*.down_proj" or "lm_head", to another scheme, or to None for floats. The first
    pattern that matches a layer wins.
    """
    with abandoning(comm), torch.no_grad(), ExitStack() as claim, ExitStack() as undo:
        models = _transformers_models(model)
        top, base = models[0], models[-1]
        claim.enter_context(_claimed(base))
        family = _check_model(top, comm)
        recipe = recipe_of(scheme, activations, rotate)
        choice("exchange", exchange, EXCHANGES)
        check_calibration(calibration, exchange, top.config)
        names = {module: name for name, module in top.named_modules()}
        # A block may be in the list twice.
        blocks = list(dict.fromkeys(family.blocks_of(base)))
        for block in blocks:
            _check_block(block, names[block], family)
        others = overridden(layer_names(top, family), overrides, activations, rotate, float_head)
        head_recipe = None if float_head else others.get(HEAD, recipe_of("int8"))
        head = None if head_recipe is None else getattr(top, HEAD, None)
        if head is not None:
            _check_head(head)

        _freeze(undo, model)
        layouts = []
        for block in blocks:
            recipes = {path: others.get(f"{names[block]}.{path}", recipe) for path in family.linears}
            sources = {path: source_of(block.get_submodule(path), own) for path, own in recipes.items()}
            layouts.append(layout_of(block, names[block], family, sources, comm, exchange))
        layers = [layers_of(layout, family, comm, exchange) for layout in layouts]
        unknown = {block: unknown_parts(block, family) for block in blocks}
        if head is not None or any(unknown.values()):
            samples = _probe(base, family, unknown, names)
        lockstep = None
        if comm is not None and comm.size > 1:
            lockstep = Lockstep(comm, _description(blocks, family, recipe, others))

        if head is not None and head_recipe is not None:
            tied = any(head.weight is weight for weight in base.parameters())
            _put_module(undo, top, HEAD, QuantizedHead(head, samples, tied, head_recipe).eval())
        for block, own in zip(blocks, layers, strict=True):
            for path, layer in own.items():
                _put_module(undo, block, path, layer)
        for number, (block, layout) in enumerate(zip(blocks, layouts, strict=True), 1):
            adopt(block, family, layout.heads, not unknown[block], number, lockstep)
        for one in models:
            mark_converted(one, family, lockstep)
        if calibration is not None:
            calibrate_model(base, calibration)
        undo.pop_all()
    return model
