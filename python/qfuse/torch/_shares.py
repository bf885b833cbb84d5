"""Which features and heads a rank gets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qfuse._communicator import Communicator, handle_of
from qfuse._errors import ArgumentError
from qfuse.torch import _ops
from qfuse.torch._library import for_graph


class Share(NamedTuple):
    """A rank's part of so many features, or heads."""

    start: int
    stop: int
    whole: int
    repeated: int = 0  # an earlier rank has the first so many too

    @property
    def size(self) -> int:
        return self.stop - self.start

    def times(self, factor: int) -> "Share":
        return Share(self.start * factor, self.stop * factor, self.whole * factor, self.repeated * factor)


class Multiples(NamedTuple):
    """Features can be cut at multiples of `needed`, and are best cut at those of `wanted`."""

    needed: int = 1
    wanted: int = 1

    def chosen(self, features: int, ranks: int) -> int:
        return self.wanted if math.ceil(features / self.wanted) >= ranks else self.needed


def common(multiples: Iterable[Multiples]) -> Multiples:
    needed, wanted = zip(*multiples, strict=True)
    return Multiples(math.lcm(*needed), math.lcm(*needed, *wanted))


def size_of(comm: Communicator | None) -> int:
    return 1 if comm is None else handle_of(comm).size()


def _part(whole: int, multiple_of: int, index: int, parts: int) -> Share:
    """As evenly as the multiple allows. The first parts are the larger ones."""
    each, extra = divmod(math.ceil(whole / multiple_of), parts)
    start, stop = (min((part * each + min(part, extra)) * multiple_of, whole) for part in (index, index + 1))
    return Share(start, stop, whole)


def share_of(features: int, multiple_of: int, comm: Communicator | None) -> Share:
    if not isinstance(multiple_of, int) or multiple_of < 1:
        raise ArgumentError(f"multiple_of is {multiple_of!r}, but must be an integer of 1 or more")
    if comm is None:
        return Share(0, features, features)
    units = math.ceil(features / multiple_of)
    if units < size_of(comm):
        raise ArgumentError(
            f"comm has {comm.size} ranks, but {features} features in runs of {multiple_of}, which keep heads or scale "
            f"blocks whole, serve at most {units}"
        )
    return _part(features, multiple_of, comm.rank, comm.size)


class Heads(NamedTuple):
    """A rank's query heads, and the key heads that serve them."""

    queries: Share
    keys: Share
    size: int
    # Some rank's key heads serve different numbers of its query heads.
    uneven: bool = False

    @property
    def group(self) -> int:
        return self.queries.whole // self.keys.whole


def _together(width: int, multiple: int) -> int:
    """The fewest runs of `width` features that end at a multiple."""
    return math.lcm(width, multiple) // width


def _by_key_heads(
    queries: int, keys: int, size: int, query_cuts: Multiples, key_cuts: Multiples, ranks: int
) -> list[Share]:
    """Each rank's query heads. They go with their key head, unless there are more ranks than key heads."""
    group = queries // keys
    unit = Multiples(
        math.lcm(_together(group * size, query_cuts.needed), _together(size, key_cuts.needed)),
        math.lcm(_together(group * size, query_cuts.wanted), _together(size, key_cuts.wanted)),
    ).chosen(keys, ranks)
    if math.ceil(keys / unit) >= ranks:
        return [_part(keys, unit, rank, ranks).times(group) for rank in range(ranks)]

    query_unit = _together(size, query_cuts.needed)
    most = math.ceil(keys / unit) if unit > 1 else keys * math.ceil(group / query_unit)
    if ranks > most:
        raise ArgumentError(
            f"comm has {ranks} ranks, but {queries} query heads and {keys} key heads of {size} features, with scale "
            f"blocks kept whole, serve at most {most}"
        )
    peers = [_part(ranks, 1, key, keys).size for key in range(keys)]
    owns = [(key, _part(group, query_unit, peer, count)) for key, count in enumerate(peers) for peer in range(count)]
    return [Share(key * group + own.start, key * group + own.stop, queries) for key, own in owns]


def heads_of(
    queries: int,
    keys: int,
    size: int,
    query_cuts: Multiples,
    key_cuts: Multiples,
    comm: Communicator | None,
    *,
    evens_out: bool,
) -> Heads:
    """With `evens_out`, groups of query heads are cut wherever that leaves the busiest rank less to do.

    The cuts are those that the layers allow in the queries' and the keys' features.
    """
    rank, ranks, group = 0 if comm is None else comm.rank, size_of(comm), queries // keys

    def keys_of(own: Share) -> Share:
        return Share(own.start // group, math.ceil(own.stop / group), keys, int(own.start % group > 0))

    choices = [_by_key_heads(queries, keys, size, query_cuts, key_cuts, ranks)]
    unit = _together(size, query_cuts.wanted)
    if evens_out and _together(size, key_cuts.wanted) == 1 and math.ceil(queries / unit) >= ranks:
        choices.append([_part(queries, unit, other, ranks) for other in range(ranks)])
    shares = min(choices, key=lambda shares: max(own.size + keys_of(own).size for own in shares))
    return Heads(shares[rank], keys_of(shares[rank]), size, shares is not choices[0])


def slices_of(shares: Iterable[Share]) -> list[slice]:
    """In a dimension that holds the wholes of these shares one after another."""
    slices: list[slice] = []
    origin = 0
    for share in shares:
        start = slices.pop().start if slices and slices[-1].stop == origin + share.start else origin + share.start
        slices.append(slice(start, origin + share.stop))
        origin += share.whole
    return slices


@dataclass(frozen=True)
class Split:
    """Goes between a whole last dimension and this rank's share of it.

    A merged layer has several shares, such as one each of its queries, keys and values.
    """

    shares: tuple[Share, ...]
    comm_name: str

    def own(self, whole: Tensor) -> Tensor:
        parts = whole.split([share.whole for share in self.shares], -1)
        return torch.cat([part[..., one.start : one.stop] for part, one in zip(parts, self.shares, strict=True)], -1)

    def gather(self, own: Tensor) -> Tensor:
        """All ranks must call. Each adds zeros to the others' shares, so the sum is exact."""
        parts = own.detach().split([share.stop - share.start for share in self.shares], -1)
        padded = [
            nn.functional.pad(part[..., one.repeated :], (one.start + one.repeated, one.whole - one.stop))
            for part, one in zip(parts, self.shares, strict=True)
        ]
        joined = padded[0] if len(padded) == 1 else torch.cat(padded, -1)
        whole: Tensor = _ops.all_reduce(joined, for_graph(self.comm_name))
        return whole
