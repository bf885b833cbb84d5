"""The blocks of each family of models, on the fused operators.

A block keeps its class as a base and all its modules but the linear layers, so that caches, masks and recorded outputs
stay those of transformers. It has two paths:

- The fused path reads the norms' weights and calls the layers itself. Its first add is part of its second norm, and its
  second add is part of its last all-reduce.
- The plain path is the float block's own `forward`, so each module is called, and takes and gives what its float one
  did. A block takes it when a part has a hook, or code that the fused path does not know.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from qfuse.torch._floats import forward_owner, has_hooks, weight_and_bias
from qfuse.torch._guards import Guarded
from qfuse.torch._linear import ColumnParallelLinear, QKVParallelLinear, RowParallelLinear
from qfuse.torch._lockstep import Lockstep, alike
from qfuse.torch._norm import NORMS, add_norm, add_norm_quant, is_fusable, terms_of
from qfuse.torch._recipes import ROTATED_RUN, Recipe, usual_multiple
from qfuse.torch._shares import Split

# PyTorch's modules that treat each feature by itself, and so can work on a rank's share.
_ELEMENTWISE = ("Dropout", "Identity", "GELU", "SiLU", "ReLU", "Hardtanh", "LeakyReLU", "Hardswish", "Sigmoid", "Tanh")


class Layer(NamedTuple):
    """What a linear layer becomes. Shares are cut at multiples of `multiple_of`."""

    kind: type[ColumnParallelLinear] | type[RowParallelLinear]
    multiple_of: int


Recipes = Mapping[str, Recipe | None]  # by the layers' paths in a block


def _heads_together(block: nn.Module, output: str, recipes: Recipes, width: int, ranks: int) -> int:
    """How many key heads go to a rank as one, where each gives `width` inputs to the layer `output`.

    That keeps the rotation's runs whole, unless it would leave a rank without heads.
    """
    recipe, inputs = recipes[output], weight_and_bias(block.get_submodule(output))[0].shape[1]
    run = math.lcm(width, ROTATED_RUN if recipe is not None and recipe.rotate else 1)
    return run // width if math.ceil(inputs / run) >= ranks else 1


def _inner_multiple(block: nn.Module, output: str, recipes: Recipes, ranks: int) -> int:
    """The MLP's layers must cut its features alike, whatever their schemes."""
    inputs = weight_and_bias(block.get_submodule(output))[0].shape[1]
    return usual_multiple([recipe for path, recipe in recipes.items() if path.startswith("mlp.")], inputs, ranks)


def _common_tokens(recipes: list[Recipe | None]) -> Recipe | None:
    """A recipe whose tokens suit all these layers, if there is one."""
    forms = {None if recipe is None else (recipe.activations, recipe.rotate) for recipe in recipes}
    return recipes[0] if len(forms) == 1 else None


class _Part(NamedTuple):
    """A module as the fused path knows it."""

    name: str
    forward: Callable[..., Any]
    parts: tuple["_Part", ...]


def _parts_of(module: nn.Module) -> tuple[_Part, ...]:
    return tuple(
        _Part(name, type(part).forward, _parts_of(part)) for name, part in module._modules.items() if part is not None
    )


def _are_untouched(module: nn.Module, parts: tuple[_Part, ...]) -> bool:
    modules = module._modules
    for name, forward, inner in parts:
        part = modules.get(name)
        if part is None or type(part).forward is not forward or "forward" in part.__dict__:
            return False
        if part._forward_pre_hooks or (part._forward_hooks and has_hooks(part)):
            return False
        if inner and not _are_untouched(part, inner):
            return False
    return True


class _WholeCache:
    """Lets an attention compute all heads, while the cache holds only this rank's, as it does on the fused path."""

    def __init__(self, cache: Any, heads: Split) -> None:
        self._cache, self._heads = cache, heads

    def update(self, keys: Tensor, values: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
        own = [self._heads.own(states.movedim(1, -1)).movedim(-1, 1).contiguous() for states in (keys, values)]
        cached = self._cache.update(*own, *arguments, **options)
        return tuple([self._heads.gather(states.movedim(1, -1)).movedim(-1, 1).contiguous() for states in cached])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)


@cache
def _fused_class(family: type, block: type) -> type:
    return type(f"Fused{block.__name__}", (family, block), {})


class FusedBlock(Guarded):
    """The first base of a converted block, before its float class."""

    BLOCKS: ClassVar[str]  # the name of the base model's list of blocks
    LINEARS: ClassVar[tuple[str, ...]]  # the first gives the keys
    _NORMS: ClassVar[dict[str, tuple[str, ...]]]  # and the layers that read each
    _CLASSES: ClassVar[tuple[str, ...]]  # of transformers, whose `forward` the fused path stands for, or keeps

    @classmethod
    def blocks_of(cls, model: Any) -> nn.ModuleList:
        blocks: nn.ModuleList = getattr(model.base_model, cls.BLOCKS)
        return blocks

    @classmethod
    @abstractmethod
    def layers_of(cls, block: Any, recipes: Recipes, ranks: int) -> dict[str, Layer]:
        """By their paths in the float block."""

    @classmethod
    def unknown_parts(cls, block: nn.Module) -> list[str]:
        """The paths of the modules that the fused path cannot stand for. The block's own is empty."""
        known = (*cls._CLASSES, *NORMS, *_ELEMENTWISE)

        def is_known(path: str, part: nn.Module) -> bool:
            if path in cls._NORMS:
                return is_fusable(part)
            activations = [one.__name__ for one in type(part).__mro__ if one.__module__ == "transformers.activations"]
            return forward_owner(part) in (*known, *activations)

        parts = block.named_modules(remove_duplicate=False)
        inside_linears = tuple(f"{path}." for path in cls.LINEARS)
        return [path for path, part in parts if not f"{path}.".startswith(inside_linears) and not is_known(path, part)]

    @classmethod
    def adopt(cls: Any, block: Any, fusable: bool, number: int, lockstep: Lockstep | None) -> None:
        """Completes a block whose linear layers are replaced. `number` counts the model's blocks from 1."""
        block.__class__ = _fused_class(cls, block.__class__)
        block._prepare(fusable, number, lockstep)

    def _prepare(self, fusable: bool, number: int, lockstep: Lockstep | None) -> None:
        self._number, self._lockstep = number, lockstep
        self._parts = _parts_of(self) if fusable else None
        self._layers: list[Any] = [self.get_submodule(path) for path in self.LINEARS]
        recipes = {path: layer._recipe for path, layer in zip(self.LINEARS, self._layers, strict=True)}
        self._tokens = {norm: _common_tokens([recipes[path] for path in paths]) for norm, paths in self._NORMS.items()}
        self._hooked_layers = [layer for layer in self._layers if layer._float_hooks.remain()]
        # On the instance it would hide this class's.
        self._instance_forward = vars(self).pop("forward", None)
        self._heads = None
        if lockstep is not None:
            keys, size = self._layers[0]._split, self.get_submodule(self.LINEARS[0].partition(".")[0]).head_dim
            self._heads = Split(keys.start // size, keys.stop // size, keys.features // size, keys.comm_name)
        self._set_whole(False)

    def needs_plain_path(self) -> bool:
        if self._parts is None or self.training or _global_forward_hooks or _global_forward_pre_hooks:
            return True
        if self._instance_forward is not None:
            return True
        for layer in self._hooked_layers:
            if layer._float_hooks.remain():
                return True
        return not _are_untouched(self, self._parts)

    def marks(self) -> list[int]:
        """What this rank tells the others of this block; see `Lockstep.marks`."""
        return [0] * has_hooks(self) + [self._number] * self.needs_plain_path()

    def forward(self, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        lockstep = self._lockstep
        plain = self.needs_plain_path()
        if lockstep is not None:
            plain = plain or self._number in lockstep.marks
            # The embeddings may differ between ranks, and so may anything that a hook has seen.
            if self._number == 1 or lockstep.marks:
                hidden_states = alike(hidden_states, f"inputs to block {self._number - 1}", lockstep.comm_name)
        return (self._plain if plain else self._fused)(hidden_states, *arguments, **options)

    @abstractmethod
    def _fused(self, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        """Takes the float block's arguments."""

    def _plain(self, *arguments: Any, **options: Any) -> Any:
        forward = self._instance_forward or super().forward
        if self._heads is None:
            return forward(*arguments, **options)
        arguments = tuple([self._with_all_heads(argument) for argument in arguments])
        options = {name: self._with_all_heads(option) for name, option in options.items()}
        self._set_whole(True)
        try:
            return forward(*arguments, **options)
        finally:
            self._set_whole(False)

    def _with_all_heads(self, argument: object) -> object:
        is_cache = hasattr(argument, "get_seq_length")
        return _WholeCache(argument, self._heads) if is_cache and self._heads is not None else argument

    def _set_whole(self, whole: bool) -> None:
        for layer in self._layers:
            layer._whole = whole

    def _normed(self, norm: str, x: Tensor, residual: Tensor | None = None) -> Any:
        recipe = self._tokens[norm]
        module: Any = self._modules[norm]
        if recipe is not None:
            return add_norm_quant(x, residual, recipe, *terms_of(module))
        # Each layer then quantizes for itself. A float32 norm in a 16-bit model may give float32.
        normed, total = add_norm(x, residual, module)
        return normed.to(total.dtype), total


class FusedGPT2Block(FusedBlock):
    BLOCKS = "h"
    LINEARS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
    _NORMS: ClassVar = {"ln_1": ("attn.c_attn",), "ln_2": ("mlp.c_fc",)}
    _CLASSES = ("GPT2Block", "GPT2Attention", "GPT2MLP")

    @classmethod
    def layers_of(cls, block: Any, recipes: Recipes, ranks: int) -> dict[str, Layer]:
        head = block.attn.head_dim
        head *= _heads_together(block, "attn.c_proj", recipes, head, ranks)
        inner = _inner_multiple(block, "mlp.c_proj", recipes, ranks)
        return {
            "attn.c_attn": Layer(QKVParallelLinear, head),
            "attn.c_proj": Layer(RowParallelLinear, head),
            "mlp.c_fc": Layer(ColumnParallelLinear, inner),
            "mlp.c_proj": Layer(RowParallelLinear, inner),
        }

    def _set_whole(self: Any, whole: bool) -> None:
        FusedBlock._set_whole(self, whole)
        if self._heads is not None:
            attention, heads = self.attn, self._heads
            attention.num_heads = heads.features if whole else heads.stop - heads.start
            attention.split_size = attention.num_heads * attention.head_dim

    def _fused(self: Any, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        attended, _ = self._modules["attn"](self._normed("ln_1", hidden_states)[0], *arguments, **options)
        tokens, hidden_states = self._normed("ln_2", attended, hidden_states)
        mlp = self._modules["mlp"]._modules
        inner, activation = mlp["c_fc"].forward(tokens), mlp["act"]
        if type(activation).__name__ == "NewGELUActivation":
            # The same function, in one pass instead of eight.
            return mlp["c_proj"].forward(nn.functional.gelu(inner, approximate="tanh"), hidden_states)
        return mlp["c_proj"].forward(activation(inner), hidden_states)


class FusedLlamaBlock(FusedBlock):
    BLOCKS = "layers"
    LINEARS = (
        *(f"self_attn.{name}_proj" for name in "kqvo"),
        *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
    )
    _NORMS: ClassVar = {
        "input_layernorm": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "post_attention_layernorm": ("mlp.gate_proj", "mlp.up_proj"),
    }
    _CLASSES = tuple(
        family + part
        for family in ("Llama", "Mistral", "Qwen2", "Qwen3")
        for part in ("DecoderLayer", "Attention", "MLP")
    )

    @classmethod
    def layers_of(cls, block: Any, recipes: Recipes, ranks: int) -> dict[str, Layer]:
        head, queries = block.self_attn.head_dim, block.self_attn.num_key_value_groups
        head *= _heads_together(block, "self_attn.o_proj", recipes, head * queries, ranks)
        # The query heads that share a key head go with it.
        group = head * queries
        inner = _inner_multiple(block, "mlp.down_proj", recipes, ranks)
        return {
            "self_attn.q_proj": Layer(ColumnParallelLinear, group),
            "self_attn.k_proj": Layer(ColumnParallelLinear, head),
            "self_attn.v_proj": Layer(ColumnParallelLinear, head),
            "self_attn.o_proj": Layer(RowParallelLinear, group),
            "mlp.gate_proj": Layer(ColumnParallelLinear, inner),
            "mlp.up_proj": Layer(ColumnParallelLinear, inner),
            "mlp.down_proj": Layer(RowParallelLinear, inner),
        }

    def _fused(self: Any, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        if arguments:
            # The block and its attention take theirs in different orders.
            return self._plain(hidden_states, *arguments, **options)
        attended, _ = self._modules["self_attn"](self._normed("input_layernorm", hidden_states)[0], **options)
        tokens, hidden_states = self._normed("post_attention_layernorm", attended, hidden_states)
        mlp = self._modules["mlp"]._modules
        inner = mlp["act_fn"](mlp["gate_proj"].forward(tokens)) * mlp["up_proj"].forward(tokens)
        return mlp["down_proj"].forward(inner, hidden_states)
