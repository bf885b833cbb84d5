"""Runs all of a model's blocks in one native call.

The base model's own `forward` still runs, so the embeddings, positions, masks and cosines are those of
transformers. It runs on a twin whose blocks only note what they are given, and the last of them makes the call.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from qfuse import _native
from qfuse._communicator import abandoning, handle_of
from qfuse.torch import _native_cache, _ops
from qfuse.torch._blocks import FusedBlock
from qfuse.torch._floats import is_library_function
from qfuse.torch._guards import watch_gradients
from qfuse.torch._lockstep import alike
from qfuse.torch._native_blocks import NativeBlocks
from qfuse.torch._native_cache import OpenCache

# The base model's tensors, on which the blocks' results depend. The first two are alternatives.
INPUTS = ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "token_type_ids")
# The native step needs any other argument to be None or False.
_SERVED = frozenset((*INPUTS, "cache", "past_key_values", "use_cache", "return_dict"))

# Not on the models, whose copies must not share them.
_DESCRIBED: WeakKeyDictionary[nn.Module, NativeBlocks] = WeakKeyDictionary()


def cache_in(given: Mapping[str, Any]) -> Any:
    """From a base model's arguments."""
    cache = given.get("cache")
    return given.get("past_key_values") if cache is None else cache


def _is_plain_call(base: Any, given: Mapping[str, Any]) -> bool:
    if _ops.is_traced() or torch._C._is_any_autocast_enabled() or _global_forward_hooks or _global_forward_pre_hooks:
        return False
    if not _SERVED.issuperset(given):
        others = (value for name, value in given.items() if name not in _SERVED)
        if "is_causal" in given or not all(value is None or value is False for value in others):
            return False
    settings = vars(base.config)
    if settings.get("output_hidden_states") or settings.get("_output_attentions") or "is_causal" in settings:
        return False
    return settings.get("_attn_implementation_internal") in ("sdpa", "eager")


def native_blocks(base: Any, given: Mapping[str, Any]) -> NativeBlocks | None:
    """The description of this base model's blocks, if a call with these arguments can take the native step."""
    count = base.config.num_hidden_layers
    if not _is_plain_call(base, given) or not _native_cache.is_known(cache_in(given), count):
        return None
    described = _DESCRIBED.get(base)
    if described is not None and len(described.blocks) <= count and described.describes(base):
        return described
    owner = base._modules.get(base._blocks_name)
    _DESCRIBED.pop(base, None)
    is_list = all(
        getattr(type(owner), name, None) is getattr(nn.ModuleList, name) for name in ("__getitem__", "__iter__")
    )
    if not is_list or not 0 < len(owner) <= count:
        return None
    if not all(isinstance(block, FusedBlock) and not block.marks() for block in owner):
        return None
    # Other code may do anything between the blocks.
    if not is_library_function(base._float_class.forward) or owner[0]._family.final_norm not in base._modules:
        return None
    described = _DESCRIBED[base] = NativeBlocks(base)
    return described


def _visible(mask: object) -> Tensor | None:
    """As bytes, if it is one mask for all heads that only hides positions."""
    if type(mask) is not Tensor or mask.dim() != 4 or mask.shape[1] != 1 or not mask.is_cpu:
        return None
    if mask.is_floating_point():
        hides, mask = mask <= torch.finfo(mask.dtype).min, mask == 0
        if not (mask | hides).all():
            return None
    return mask.contiguous().view(torch.uint8) if mask.dtype == torch.bool else None


class _Step:
    """One call of the base model."""

    def __init__(self, described: NativeBlocks, is_eager: bool) -> None:
        self._described, self._is_eager = described, is_eager
        self._calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        self._is_normed = False

    def note(self, hidden: Tensor, *arguments: Any, **options: Any) -> Tensor:
        self._calls.append((arguments, options))
        return hidden

    def finish(self, hidden: Tensor, *arguments: Any, **options: Any) -> Tensor:
        self._calls.append((arguments, options))
        cache = arguments[0] if arguments else cache_in(options)
        result = self._run(hidden, cache)
        if result is not None:
            self._is_normed = self._described.takes_final_norm(result.dtype)
            return result
        _native_cache.forget(cache)
        for block, (arguments, options) in zip(self._described.blocks, self._calls, strict=True):
            hidden = block(hidden, *arguments, **options)
        return hidden

    def final_norm(self, hidden: Tensor) -> Any:
        return hidden if self._is_normed else self._described.final_norm(hidden)

    def _run(self, hidden: Tensor, cache: Any) -> Tensor | None:
        """None, with nothing changed, if the blocks must run one by one after all."""
        described = self._described
        if type(hidden) is not Tensor or hidden.dim() != 3 or not hidden.is_cpu or hidden.numel() == 0:
            return None
        decoder = described.decoder(hidden.dtype)
        if decoder is None or (described.caps_scores and not self._is_eager):
            return None
        opened = None if cache is None else OpenCache.of(cache, described.heads)
        states = _native_cache.without_cache(hidden, described.heads) if opened is None else opened.open(hidden)
        inputs = None if states is None else self._inputs(hidden, states)
        if states is None or inputs is None:
            return None

        lockstep, comm = described.blocks[0]._lockstep, described.comm
        if lockstep is not None:
            # The embeddings may differ between ranks.
            alike(hidden, "inputs to block 0", lockstep.comm_name)
        if hidden.requires_grad:
            watch_gradients(hidden)
        result = hidden.detach().clone(memory_format=torch.contiguous_format)
        with abandoning(comm):
            _native.run_decoder(decoder, result, states, *inputs, None if comm is None else handle_of(comm))
        if opened is not None:
            opened.commit()
        return result

    def _inputs(self, hidden: Tensor, states: list[Tensor]) -> tuple[list[int], list[Tensor], list[Tensor]] | None:
        """The index of each block's mask and rotation, and then those."""
        choices: list[int] = []
        masks: list[Tensor] = []
        rotations: list[Tensor] = []
        known: dict[tuple[int, int], tuple[int, int]] = {}
        for index, (arguments, options) in enumerate(self._calls):
            mask = arguments[1] if arguments else options.get("attention_mask")
            angles = options.get("position_embeddings")
            choice = known.get((id(mask), id(angles)))
            if choice is None:
                visible = self._checked_mask(mask, hidden, states[2 * index].shape[2])
                if visible is False or (angles is not None and angles[0].shape[1] != hidden.shape[1]):
                    return None
                choice = (-1 if visible is None else len(masks), len(rotations) // 2)
                known[id(mask), id(angles)] = choice
                masks += [] if visible is None else [visible]
                rotations += angles or ()
            choices += choice
        return choices, masks, rotations

    def _checked_mask(self, mask: object, hidden: Tensor, positions: int) -> Tensor | Literal[False] | None:
        """None for the causal one, and False for one that the native step lacks."""
        sequences, tokens, _ = hidden.shape
        if mask is None:
            # Otherwise PyTorch's attention would not be causal, or would count the positions from the first.
            return None if tokens == 1 or (positions == tokens and not self._is_eager) else False
        visible = _visible(mask)
        if visible is None or len(visible) not in (1, sequences) or visible.shape[2] != tokens:
            return False
        # A static cache's further positions must be hidden.
        if visible.shape[3] != positions and (visible.shape[3] < positions or visible[..., positions:].any()):
            return False
        return visible


def call_natively(forward: Callable[..., Any], base: Any, described: NativeBlocks, arguments: Any, options: Any) -> Any:
    """`forward` is the base model's float one."""
    step = _Step(described, base.config._attn_implementation == "eager")
    twin = object.__new__(type(base))
    vars(twin).update(vars(base))
    vars(twin)[base._blocks_name] = [step.note] * (len(described.blocks) - 1) + [step.finish]
    vars(twin)[described.final_norm_name] = step.final_norm
    return forward(twin, *arguments, **options)
