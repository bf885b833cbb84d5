"""Lets the native step append to a cache of transformers in place.

A dynamic cache copies all its keys and values for each new token. Here its layers' tensors are views of one storage
that has room to grow. A view is never written to once a layer has held it, so whoever keeps one sees no change. If the
layers hold other tensors, as after a reordering of beams, those are copied to a new storage.
"""

from collections.abc import Sequence
from functools import cache as cached
from operator import is_
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

Heads = tuple[int, int]  # how many key heads, and their size

_SPARE_POSITIONS = 64


@cached
def _kinds() -> Any:
    from transformers import cache_utils

    return cache_utils


def is_known(cache: Any, blocks: int) -> bool:
    """Whether its classes are transformers' own, with their own way to append."""
    kinds = _kinds()
    if cache is None:
        return True
    if type(cache) not in (kinds.DynamicCache, kinds.StaticCache) or cache.offloading or "update" in vars(cache):
        return False
    if len(cache.layers) < blocks and cache.layer_class_to_replicate is not kinds.DynamicLayer:
        return False
    known = {kinds.DynamicLayer, kinds.DynamicSlidingWindowLayer, kinds.StaticLayer, kinds.StaticSlidingWindowLayer}
    return known.issuperset(map(type, cache.layers))


def _suits(states: object, hidden: Tensor, heads: Heads, positions: int) -> bool:
    return (
        type(states) is Tensor
        and states.shape == (len(hidden), heads[0], positions, heads[1])
        and states.dtype == hidden.dtype
        and states.is_cpu
        and not states.requires_grad
    )


class _Growing:
    """Dynamic layers that have the same heads and window, and their storage: [tensor][sequence][head][position]."""

    def __init__(self, layers: list[Any], heads: Heads, window: int | None) -> None:
        self._layers, self._heads, self._window = layers, heads, window
        self._storage: Any = None
        self._held: Sequence[Tensor | None] = ()
        # The positions that the layers hold, and the end of those that the step writes.
        self._start = self._stop = self._end = 0
        # The first that the step sees, and its views from there on.
        self._seen = 0
        self._views: Sequence[Tensor] = ()

    def open(self, hidden: Tensor) -> Sequence[Tensor] | None:
        """Each layer's keys and values, with room for the new tokens last. None if the layers hold something else."""
        tokens, storage = hidden.shape[1], self._storage
        held = [states for layer in self._layers for states in (layer.keys, layer.values)]
        is_ours = storage is not None and all(map(is_, held, self._held))
        suits = is_ours and storage.shape[1] == len(hidden) and storage.dtype == hidden.dtype
        has_room = suits and self._stop + tokens <= storage.shape[3]
        # What keeps replacing the tensors will do so again, so it gets no spare room.
        if not has_room and not self._adopt(held, hidden, spare=is_ours or storage is None):
            return None
        self._end = self._stop + tokens
        self._seen = self._start if self._window is None else max(self._start, self._stop - self._window + 1)
        self._views = self._between(self._seen, self._end)
        return self._views

    def _adopt(self, held: list[Any], hidden: Tensor, spare: bool) -> bool:
        lengths = {0 if states is None or states.numel() == 0 else states.shape[-2] for states in held}
        length = lengths.pop()
        if lengths or (length > 0 and not all(_suits(states, hidden, self._heads, length) for states in held)):
            return False
        needed = length + hidden.shape[1]
        room = needed + (_SPARE_POSITIONS + needed // 8) * spare
        storage = hidden.new_empty(len(held), len(hidden), self._heads[0], room, self._heads[1])
        # Saving a view saves all of its storage.
        storage[:, :, :, needed:].zero_()
        for place, states in zip(storage[:, :, :, :length], held, strict=True) if length > 0 else ():
            place.copy_(states)
        self._storage, self._start, self._stop, self._held = storage, 0, length, held
        return True

    def _between(self, start: int, stop: int) -> Sequence[Tensor]:
        # Autograd's record of each view would take most of the time.
        with torch._C._AutoDispatchBelowADInplaceOrView():
            views: Sequence[Tensor] = self._storage.narrow(3, start, stop - start).unbind()
        return views

    def commit(self) -> None:
        tokens, window = self._end - self._stop, self._window
        self._stop = self._end
        if window is not None:
            for layer in self._layers:
                layer.cumulative_length += tokens
            if not any(layer.record_past for layer in self._layers):
                self._start = max(self._start, self._stop - window + 1)
        self._held = views = self._views if self._start == self._seen else self._between(self._start, self._stop)
        for layer, keys, values in zip(self._layers, views[::2], views[1::2], strict=True):
            if not layer.is_initialized:
                layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values


class _Fixed:
    """Static layers, which have their room already."""

    def __init__(self, layers: list[Any], heads: Heads, window: int | None) -> None:
        self._layers, self._heads = layers, heads
        self._tokens = 0

    def open(self, hidden: Tensor) -> Sequence[Tensor] | None:
        """As `_Growing.open`. It is None for a window that is full, since that moves its positions."""
        self._tokens, views = hidden.shape[1], []
        for layer in self._layers:
            positions = int(layer.get_seq_length()) + self._tokens
            if not layer.is_initialized:
                empty = hidden.new_empty(len(hidden), self._heads[0], 0, self._heads[1])
                layer.lazy_initialization(empty, empty)
            both = (layer.keys, layer.values)
            fit = (_suits(one, hidden, self._heads, layer.max_cache_len) and one.is_contiguous() for one in both)
            if positions > layer.max_cache_len or not all(fit):
                return None
            views += [states.narrow(2, 0, positions) for states in both]
        return views

    def commit(self) -> None:
        for layer in self._layers:
            layer.cumulative_length.add_(self._tokens)
            if layer.is_sliding:
                layer.cumulative_length_int += self._tokens


class OpenCache:
    """What the native step remembers of a cache from one call to the next."""

    def __init__(self, layers: list[Any], heads: list[Heads]) -> None:
        self._layers, self._heads = layers, heads
        alike: dict[tuple[bool, Heads, int | None], list[int]] = {}
        for index, (layer, own) in enumerate(zip(layers, heads, strict=True)):
            alike.setdefault((layer.is_compileable, own, getattr(layer, "sliding_window", None)), []).append(index)
        self._groups = [
            (indices, (_Fixed if fixed else _Growing)([layers[index] for index in indices], own, window))
            for (fixed, own, window), indices in alike.items()
        ]

    @classmethod
    def of(cls, cache: Any, heads: list[Heads]) -> "OpenCache":
        """For a cache that is known, and for blocks with these heads."""
        while len(cache.layers) < len(heads):
            cache.layers.append(cache.layer_class_to_replicate())
        layers, found = cache.layers[: len(heads)], _OPEN.get(cache)
        if found is None or found._layers != layers or found._heads != heads:
            found = _OPEN[cache] = cls(layers, heads)
        return found

    def open(self, hidden: Tensor) -> list[Tensor] | None:
        """The keys and the values of each block in turn. Nothing that the cache holds changes before `commit`."""
        views: list[Any] = [None] * (2 * len(self._layers))
        for indices, group in self._groups:
            own = group.open(hidden)
            if own is None or len(indices) == len(self._layers):
                return None if own is None else list(own)
            for place, index in enumerate(indices):
                views[2 * index : 2 * index + 2] = own[2 * place : 2 * place + 2]
        return views

    def commit(self) -> None:
        for _, group in self._groups:
            group.commit()


_OPEN: WeakKeyDictionary[Any, OpenCache] = WeakKeyDictionary()


def forget(cache: object) -> None:
    """Lets go of the storage, for a cache that something else is about to append to."""
    if isinstance(cache, _kinds().Cache) and cache.__hash__ is not None:
        _OPEN.pop(cache, None)


def without_cache(hidden: Tensor, heads: list[Heads]) -> list[Tensor]:
    """Room for one block's keys and values, which all blocks with such heads use in turn."""
    rooms = {own: hidden.new_empty(2, len(hidden), own[0], hidden.shape[1], own[1]).unbind() for own in set(heads)}
    return [states for own in heads for states in rooms[own]]
