"""A model's blocks, on the fused operators.

A block keeps its class as a base and all its modules but the linear layers, so that caches, masks and recorded outputs
stay those of transformers. It has two paths:

- The fused path reads the norms' weights and calls the layers itself. Its first add is part of its second norm, and its
  second add is part of its last all-reduce.
- The plain path is the float block's own `forward`, so each module is called, and takes and gives what its float one
  did. A block takes it when a part has a hook, or code that the fused path does not know.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from qfuse.torch._attention import WholeCache, adopt_attention, set_heads
from qfuse.torch._families import Family
from qfuse.torch._floats import forward_owner, has_hooks
from qfuse.torch._guards import Guarded
from qfuse.torch._lockstep import Lockstep, alike
from qfuse.torch._norm import NORMS, add_norm, add_norm_quant, adds_one, is_fusable, terms_of
from qfuse.torch._recipes import Recipe
from qfuse.torch._shares import Heads, Split

# PyTorch's modules that treat each feature by itself, and so can work on a rank's share.
_ELEMENTWISE = ("Dropout", "Identity", "GELU", "SiLU", "ReLU", "Hardtanh", "LeakyReLU", "Hardswish", "Sigmoid", "Tanh")


def unknown_parts(block: nn.Module, family: Family) -> list[str]:
    """The paths of the modules that the fused path cannot stand for. The block's own is empty."""
    known = (*family.classes, *NORMS, *_ELEMENTWISE)
    norms = [family.attention_norm, family.query_norm, family.key_norm, family.attention_output_norm]
    norms += [family.mlp_norm, family.mlp_output_norm]

    def is_known(path: str, part: nn.Module) -> bool:
        if path in norms:
            return is_fusable(part) and adds_one(part) == family.norm_adds_one
        activations = [one.__name__ for one in type(part).__mro__ if one.__module__ == "transformers.activations"]
        return forward_owner(part) in (*known, *activations)

    parts = block.named_modules(remove_duplicate=False)
    inside_linears = tuple(f"{path}." for path in family.linears)
    return [path for path, part in parts if not f"{path}.".startswith(inside_linears) and not is_known(path, part)]


def _common_tokens(recipes: list[Recipe | None]) -> Recipe | None:
    """A recipe whose tokens suit all these layers, if there is one."""
    forms = {(one.activations, one.rotate) if one is not None and one.is_dynamic else None for one in recipes}
    return recipes[0] if len(forms) == 1 and None not in forms else None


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


@cache
def _fused_class(block: type) -> type:
    return type(f"Fused{block.__name__}", (FusedBlock, block), {})


def adopt(block: Any, family: Family, heads: Heads, fusable: bool, number: int, lockstep: Lockstep | None) -> None:
    """Completes a block whose linear layers are replaced. `number` counts the model's blocks from 1."""
    block.__class__ = _fused_class(block.__class__)
    block._prepare(family, heads, fusable, number, lockstep)


class FusedBlock(Guarded):
    """The first base of a converted block, before its float class."""

    def _prepare(self, family: Family, heads: Heads, fusable: bool, number: int, lockstep: Lockstep | None) -> None:
        self._family, self._heads, self._number, self._lockstep = family, heads, number, lockstep
        self._layers: dict[str, Any] = {path: self.get_submodule(path) for path in family.linears}
        readers = {family.attention_norm: family.qkv, family.mlp_norm: family.gate_up}
        self._tokens = {
            norm: _common_tokens([self._layers[path]._recipe for path in paths]) for norm, paths in readers.items()
        }
        self._hooked_layers = [layer for layer in self._layers.values() if layer._float_hooks.remain()]
        # On the instance it would hide this class's.
        self._instance_forward = vars(self).pop("forward", None)
        self._key_split = None
        if lockstep is not None:
            self._key_split = Split((heads.keys,), lockstep.comm_name)
            adopt_attention(self.get_submodule(family.attention), heads, len(family.qkv) == 1)
            self._set_whole(False)
        self._parts = _parts_of(self) if fusable else None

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

    def _fused(self, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        """Takes the float block's arguments."""
        family = self._family
        if arguments and (self._heads.uneven or not family.same_argument_order):
            return self._plain(hidden_states, *arguments, **options)
        if not arguments:
            # The block has a default for it, which some attentions lack.
            options.setdefault("attention_mask", None)
        tokens, _ = self._normed(family.attention_norm, hidden_states)
        attended, _ = self._part(family.attention)(tokens, *arguments, **options)
        attended = self._for_residual(attended, family.attention_output_norm)
        tokens, hidden_states = self._normed(family.mlp_norm, attended, hidden_states)
        inner, down = self._inner(tokens), self._part(family.down)
        if family.mlp_output_norm is None and family.residual_multiplier is None:
            return down.forward(inner, hidden_states)
        return hidden_states + self._for_residual(down.forward(inner), family.mlp_output_norm)

    def _inner(self, tokens: Any) -> Any:
        """The input of the MLP's last layer."""
        family = self._family
        parts = [self._part(path).forward(tokens) for path in family.gate_up]
        if family.gated and len(parts) == 1:
            parts = parts[0].chunk(2, -1)
        activation = self._part(family.activation)
        # The same function, in one pass instead of eight.
        is_gelu = type(activation).__name__ == "NewGELUActivation"
        active = nn.functional.gelu(parts[0], approximate="tanh") if is_gelu else activation(parts[0])
        return active * parts[1] if family.gated else active

    def _for_residual(self, branch: Tensor, norm: str | None) -> Tensor:
        multiplier = self._family.residual_multiplier
        branch = branch if norm is None else self._part(norm)(branch)
        return branch if multiplier is None else branch * getattr(self, multiplier)

    def _part(self, path: str) -> Any:
        """As `get_submodule`, which takes microseconds."""
        part: Any = self
        for name in path.split("."):
            part = part._modules[name]
        return part

    def _plain(self, *arguments: Any, **options: Any) -> Any:
        forward = self._instance_forward or super().forward
        if self._key_split is None:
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
        return WholeCache(argument, self._key_split) if is_cache and self._key_split is not None else argument

    def _set_whole(self, whole: bool) -> None:
        for layer in self._layers.values():
            layer._whole = whole
        set_heads(self._part(self._family.attention), self._heads, whole)

    def _normed(self, norm: str, x: Tensor, residual: Tensor | None = None) -> Any:
        recipe = self._tokens[norm]
        module: Any = self._modules[norm]
        if recipe is not None:
            return add_norm_quant(x, residual, recipe, *terms_of(module))
        # Each layer then quantizes for itself. A float32 norm in a 16-bit model may give float32.
        normed, total = add_norm(x, residual, module)
        return normed.to(total.dtype), total
