"""Divides a block's linear layers among the ranks, and makes this rank's."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import nn

from qfuse._communicator import Communicator
from qfuse._errors import ArgumentError
from qfuse.torch._families import Family
from qfuse.torch._linear import ParallelLinear
from qfuse.torch._shares import Heads, Share, common, heads_of, share_of, size_of
from qfuse.torch._unquantized import column_layer, row_layer
from qfuse.torch._weights import Source


class Layout(NamedTuple):
    """Both mappings go by the layers' paths in the block."""

    name: str
    sources: Mapping[str, Source]
    shares: Mapping[str, tuple[Share, ...]]
    heads: Heads


def _by_layer(paths: tuple[str, ...], shares: tuple[Share, ...]) -> dict[str, tuple[Share, ...]]:
    return {paths[0]: shares} if len(paths) == 1 else {path: (one,) for path, one in zip(paths, shares, strict=True)}


def layout_of(
    block: nn.Module, name: str, family: Family, sources: Mapping[str, Source], comm: Communicator | None, exchange: str
) -> Layout:
    """It reads no weight. The layers that share features cut them alike, whatever their schemes."""
    size: int = block.get_submodule(family.attention).head_dim  # type: ignore[assignment]
    qkv, output = [sources[path] for path in family.qkv], sources[family.output]
    gate_up, down = [sources[path] for path in family.gate_up], sources[family.down]
    queries, features = output.weight.shape[1] // size, down.weight.shape[1]
    keys = (sum(one.weight.shape[0] for one in qkv) // size - queries) // 2

    qkv_cuts = [one.weight.head_cuts(one.recipe, False) for one in qkv]
    query_cuts = common([qkv_cuts[0], output.weight.head_cuts(output.recipe, True)])
    mlp_cuts = common([*(one.weight.cuts(one.recipe, False) for one in gate_up), down.weight.cuts(down.recipe, True)])
    try:
        # The int8 exchange is for slow links, where the ranks wait for transfers and not for each other.
        heads = heads_of(queries, keys, size, query_cuts, common(qkv_cuts[-2:]), comm, evens_out=exchange != "int8")
        inner = share_of(features, mlp_cuts.chosen(features, size_of(comm)), comm)
    except ArgumentError as error:
        raise ArgumentError(f"{name} cannot be split: {error}") from None

    query, key = heads.queries.times(size), heads.keys.times(size)
    shares = _by_layer(family.qkv, (query, key, key)) | {family.output: (query,)}
    shares |= _by_layer(family.gate_up, (inner, inner) if family.gated else (inner,)) | {family.down: (inner,)}
    return Layout(name, sources, shares, heads)


def layers_of(layout: Layout, family: Family, comm: Communicator | None, exchange: str) -> dict[str, ParallelLinear]:
    layers: dict[str, ParallelLinear] = {}
    for path, shares in layout.shares.items():
        try:
            if path in (family.output, family.down):
                layers[path] = row_layer(layout.sources[path], comm, shares[0], exchange)
            else:
                layers[path] = column_layer(layout.sources[path], comm, *shares)
        except ArgumentError as error:
            raise ArgumentError(f"{layout.name}.{path} cannot be converted: {error}") from None
    return layers
