"""Has one of transformers' attentions compute with a rank's heads, or with all of them."""

from functools import cache
from typing import Any

from torch import Tensor

from qfuse.torch._shares import Heads, Split


class WholeCache:
    """Lets an attention compute all heads, while the cache holds only this rank's, as it does on the fused path."""

    def __init__(self, cache: Any, heads: Split) -> None:
        self._cache, self._heads = cache, heads

    def update(self, keys: Tensor, values: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
        own = [self._heads.own(states.movedim(1, -1)).movedim(-1, 1).contiguous() for states in (keys, values)]
        cached = self._cache.update(*own, *arguments, **options)
        return tuple([self._heads.gather(states.movedim(1, -1)).movedim(-1, 1).contiguous() for states in cached])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)


class _OwnConfig:
    """The model's configuration with this rank's count of heads, for an attention that cuts a merged layer by it."""

    def __init__(self, config: Any) -> None:
        self._config, self.num_attention_heads = config, config.num_attention_heads

    def __getattr__(self, name: str) -> Any:
        # A copy is asked for attributes before it has any.
        if name == "_config" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._config, name)


class _CacheByQuery:
    """Gives each query head a key head of its own, since transformers knows only groups of one size."""

    def __init__(self, cache: Any, key_of_query: list[int]) -> None:
        self._cache, self._key_of_query = cache, key_of_query

    def update(self, keys: Tensor, values: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
        cached = (keys, values) if self._cache is None else self._cache.update(keys, values, *arguments, **options)
        return tuple([states[:, self._key_of_query] for states in cached])


class UnevenAttention:
    """The first base of an attention whose groups of query heads are cut between ranks."""

    _key_of_query: list[int] | None

    def forward(self, *arguments: Any, **options: Any) -> Any:
        if self._key_of_query is not None:
            given = options.pop("past_key_values", options.get("cache"))
            options["cache"] = _CacheByQuery(given, self._key_of_query)
        return super().forward(*arguments, **options)  # type: ignore[misc]


@cache
def _uneven_class(attention: type) -> type:
    return type(f"Uneven{attention.__name__}", (UnevenAttention, attention), {})


def adopt_attention(attention: Any, heads: Heads, merged: bool) -> None:
    """`merged` says that one layer gives its queries, keys and values."""
    if merged and hasattr(attention, "num_key_value_heads"):
        attention.config = _OwnConfig(attention.config)
    if heads.uneven:
        attention.__class__ = _uneven_class(attention.__class__)


def set_heads(attention: Any, heads: Heads, whole: bool) -> None:
    """Each family's attention has some of these attributes."""
    queries, keys = [one.whole if whole else one.stop - one.start for one in (heads.queries, heads.keys)]
    by_query = heads.uneven and not whole
    counts = {"num_heads": queries, "split_size": queries * attention.head_dim}
    counts |= {"num_key_value_heads": keys, "num_key_value_groups": 1 if by_query else queries // keys}
    for name, count in counts.items():
        if hasattr(attention, name):
            setattr(attention, name, count)
    if isinstance(getattr(attention, "config", None), _OwnConfig):
        attention.config.num_attention_heads = queries
    if heads.uneven:
        own = range(heads.queries.start, heads.queries.stop)
        attention._key_of_query = [query // heads.group - heads.keys.start for query in own] if by_query else None
