"""Describes a model's blocks for the native step, and notices when the description stops being true."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from qfuse import _native
from qfuse._errors import ArgumentError
from qfuse.torch._blocks import FusedBlock
from qfuse.torch._floats import forward_owner, has_hooks, is_library_function, tensor_of
from qfuse.torch._native_linear import NativeLinear, native_linear
from qfuse.torch._norm import adds_one, is_fusable, terms_of

# By the class whose `forward` the module has.
_FUNCTIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "ReLU": "relu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
}
_GATED = {"silu": "swiglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh"}
# An attention finds these in its Python module, where other libraries may have replaced them.
_ATTENTION_FUNCTIONS = ("apply_rotary_pos_emb", "rotate_half", "eager_attention_forward")

_GENERATION: ContextVar[object] = ContextVar("generation", default=None)


class _NotNativeError(Exception):
    """The native step has nothing that is known to be equivalent."""


# The bindings read these two by their fields' names; include/qfuse/detail/decoder.h has their twins.


class _Norm(NamedTuple):
    gamma: Tensor
    beta: Tensor | None
    kind: int
    epsilon: float
    adds_one: bool


class _Block(NamedTuple):
    attention_norm: _Norm | None
    qkv: list[NativeLinear]
    query_norm: _Norm | None
    key_norm: _Norm | None
    output: NativeLinear
    after_attention: _Norm | None
    mlp_norm: _Norm | None
    gate_up: list[NativeLinear]
    down: NativeLinear
    after_mlp: _Norm | None
    head_size: int
    group: int
    first_member: int
    score_scale: float
    score_cap: float
    turns: bool
    activation: int
    branch_factor: float


def _need(condition: object) -> None:
    if not condition:
        raise _NotNativeError


def _linear(layer: Any) -> NativeLinear:
    described = native_linear(layer)
    if described is None:
        raise _NotNativeError
    return described


def _norm_at(block: FusedBlock, path: str | None) -> _Norm | None:
    return None if path is None else _norm(block._part(path))


def _norm(norm: nn.Module) -> _Norm:
    _, beta, kind, epsilon = terms_of(norm)
    return _Norm(tensor_of(norm, "weight"), beta, _native.NORMS[kind], epsilon, adds_one(norm))


def _activation(module: Any, gated: bool) -> int:
    owner = forward_owner(module)
    name = _FUNCTIONS.get(owner or "")
    if owner == "GELU":
        name = "gelu" if module.approximate == "none" else "gelu_tanh"
    name = _GATED.get(name or "") if gated else name
    if name is None:
        raise _NotNativeError
    return _native.ACTIVATIONS[name][0]


def _attention_tables(attention: nn.Module) -> list[dict[str, Any]]:
    """The dictionaries in which an attention looks up its functions: its Python module's, and the interface's two."""
    owner = next(kind for kind in type(attention).__mro__ if kind.__module__.startswith("transformers."))
    names = vars(sys.modules[owner.__module__])
    interface = names["ALL_ATTENTION_FUNCTIONS"]
    return [names, interface._global_mapping, interface._local_mapping]


def _block(block: Any, index: int) -> _Block:
    family = block._family
    attention = block._part(family.attention)
    _need(attention.layer_idx == index and attention.is_causal)
    _need(not any(part.training for part in block.modules()))
    names, *interfaces = _attention_tables(attention)
    functions = [names.get(name) for name in _ATTENTION_FUNCTIONS] + [table.get("sdpa") for table in interfaces]
    _need(all(function is None or is_library_function(function) for function in functions))
    _need(not any("eager" in table for table in interfaces))
    return _Block(
        attention_norm=_norm_at(block, family.attention_norm),
        qkv=[_linear(block._part(path)) for path in family.qkv],
        query_norm=_norm_at(block, family.query_norm),
        key_norm=_norm_at(block, family.key_norm),
        output=_linear(block._part(family.output)),
        after_attention=_norm_at(block, family.attention_output_norm),
        mlp_norm=_norm_at(block, family.mlp_norm),
        gate_up=[_linear(block._part(path)) for path in family.gate_up],
        down=_linear(block._part(family.down)),
        after_mlp=_norm_at(block, family.mlp_output_norm),
        head_size=attention.head_dim,
        group=block._heads.group,
        first_member=block._heads.queries.start % block._heads.group,
        score_scale=attention.scaling,
        score_cap=(getattr(attention, family.score_cap) or 0) if family.score_cap else 0,
        turns=bool(getattr(attention, family.rotary) if isinstance(family.rotary, str) else family.rotary),
        activation=_activation(block._part(family.activation), family.gated),
        branch_factor=getattr(block, family.residual_multiplier) if family.residual_multiplier else 1,
    )


class _Snapshot:
    """Every attribute, part, tensor and hook of some modules. Comparing them runs no Python for each."""

    def __init__(self, roots: list[nn.Module], more_tables: list[dict[str, Any]]) -> None:
        self._modules = [module for root in roots for module in root.modules()]
        self._tables: list[Any] = more_tables + [
            table
            for one in self._modules
            for table in (
                vars(one),
                one._modules,
                one._parameters,
                one._buffers,
                one._forward_hooks,
                one._forward_pre_hooks,
            )
        ]
        self._entries = self._read()
        self._kinds: list[Any] = list(map(type, self._modules))
        self._forwards = {kind: kind.forward for kind in self._kinds}
        self._tensors = [entry for entry in self._entries if isinstance(entry, Tensor)]
        # They keep the memory that the decoder reads, which `tensor.data = ...` would free.
        self._aliases = [tensor.detach() for tensor in self._tensors]
        self._addresses = list(map(Tensor.data_ptr, self._tensors))

    def _read(self) -> list[object]:
        return list(chain.from_iterable(map(dict.values, self._tables)))

    def holds(self) -> bool:
        entries = self._read()
        return (
            len(entries) == len(self._entries)
            and all(map(is_, entries, self._entries))
            and list(map(type, self._modules)) == self._kinds
            and all(kind.forward is forward for kind, forward in self._forwards.items())
            and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
        )


@contextmanager
def generating() -> Iterator[None]:
    """Within it the blocks are compared with their description once, and again only if a hook is registered."""
    token = _GENERATION.set(object())
    try:
        yield
    finally:
        _GENERATION.reset(token)


class NativeBlocks:
    """For blocks of which none has a hook or needs the plain path. They may still have no `decoder`."""

    def __init__(self, base: Any) -> None:
        self._owner = base._modules[base._blocks_name]
        self.blocks = blocks = list(self._owner)
        first, family = blocks[0], blocks[0]._family
        self.final_norm_name, self.final_norm = family.final_norm, base._modules[family.final_norm]
        self.comm = first._part(family.output)._comm
        # For each block, this rank's key heads and their size.
        self.heads = [
            (one._heads.keys.stop - one._heads.keys.start, one._part(family.attention).head_dim) for one in blocks
        ]
        self._snapshot = _Snapshot([self._owner, self.final_norm], _attention_tables(first._part(family.attention)))
        self._compared: object = None
        self._decoders: dict[torch.dtype, _native.Decoder | None] = {}
        try:
            self._description: list[_Block] | None = [_block(block, index) for index, block in enumerate(blocks)]
        except _NotNativeError:
            self._description = None
        self._final_norm = None
        if is_fusable(self.final_norm) and not has_hooks(self.final_norm) and terms_of(self.final_norm)[2] == "rms":
            self._final_norm = _norm(self.final_norm)
        self.caps_scores = any(block.score_cap for block in self._description or ())

    def takes_final_norm(self, dtype: torch.dtype) -> bool:
        """Whether the decoder for this type ends in it. A layer norm is one operator in PyTorch, and stays there."""
        return self._final_norm is not None and self._final_norm.gamma.dtype == dtype

    def decoder(self, dtype: torch.dtype) -> _native.Decoder | None:
        """For hidden states of this type."""
        if dtype not in self._decoders:
            self._decoders[dtype] = None
            # It is refused for a head that is too large, a norm's weight with strides, and the like.
            with suppress(ArgumentError):
                if self._description is not None:
                    like = torch.empty(0, dtype=dtype, device="cpu")
                    last = self._final_norm if self.takes_final_norm(dtype) else None
                    self._decoders[dtype] = _native.make_decoder(self._description, last, like)
        return self._decoders[dtype]

    def describes(self, base: Any) -> bool:
        """Whether this base model's blocks and final norm are still as they were."""
        generation, parts = _GENERATION.get(), base._modules
        now = (generation, RemovableHandle.next_id)
        if parts.get(base._blocks_name) is not self._owner or parts.get(self.final_norm_name) is not self.final_norm:
            return False
        if generation is None or now != self._compared:
            if not self._snapshot.holds():
                return False
            self._compared = now
        return True
