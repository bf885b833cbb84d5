"""Packed linear layers beside llama.cpp's and ONNX Runtime's: floats in and out, so every side quantizes x as it goes.

The cases are named like "int4 x int8_group (16, 4096, 4096)": the weight's scheme, the activations', and (m, k, n).
"""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from contender import Contender, aligned_empty, copies_to_fill
from interleaved import in_turn
from run import Row, table

import qfuse

SIDE = 4096
# The bytes of weights to rotate over, and the values of m. Few rows wait for memory, so no cache may hold the weights.
ROWS = {512 << 20: (1, 2, 4, 16), 0: (128, 512)}


class Family(NamedTuple):
    """Our pairs of schemes that have the same peers."""

    pairs: tuple[tuple[str, str], ...]
    # Of the peers' weights in blocks of 32, or None for a scale for each row.
    block_bits: int | None
    # For one row, up to 16, and more.
    targets: tuple[float, float, float]
    # A side whose error is larger has computed something else.
    largest_error: float

    def target(self, m: int) -> float:
        return self.targets[(m > 1) + (m > 16)]


FAMILIES = (
    Family((("int4", "int8_group"), ("mxfp4", "int8_group")), 4, (1.2, 1.2, 1.6), 0.13),
    Family((("int8_group", "int8_group"), ("int8", "int8_group")), 8, (1.1, 1.1, 1.4), 0.015),
    Family((("int8", "int8"),), None, (1.2, 1.0, 1.0), 0.02),
)


class Layer:
    """Ours."""

    def __init__(self, pair: tuple[str, str], weights: np.ndarray, total_bytes: int) -> None:
        self.pair = pair
        quantized = qfuse.quantize(weights, pair[0])
        first = quantized.pack()
        self.copies = [first, *(quantized.pack() for _ in range(copies_to_fill(total_bytes, first.nbytes) - 1))]

    def contender(self, x: np.ndarray) -> Contender:
        scheme, y = self.pair[1], aligned_empty((len(x), SIDE))

        def sweep() -> None:
            for copy in self.copies:
                qfuse.linear(qfuse.quantize(x, scheme), copy, out=y)

        return Contender(case_name(self.pair, len(x)), sweep, len(self.copies), y)


def case_name(pair: tuple[str, str], m: int) -> str:
    return f"{pair[0]} x {pair[1]} ({m}, {SIDE}, {SIDE})"


def random_rows(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(dtype=np.float32, out=aligned_empty((count, SIDE)))


def peers_of(family: Family, weights: np.ndarray, total_bytes: int, threads: int, resources: ExitStack) -> list[Any]:
    # Imported late, so that the rest can be tested without them.
    import peer_ggml
    import peer_onnx

    if family.block_bits is None:
        return [peer_onnx.Layer(peer_onnx.exact_dynamic_matmul(weights), total_bytes, threads)]
    return [
        peer_ggml.Layer(f"Q{family.block_bits}_0", weights, total_bytes, threads, resources),
        peer_onnx.Layer(peer_onnx.matmul_nbits(weights, family.block_bits), total_bytes, threads),
    ]


def peers_have_wider_instructions(isa: str, cpu_flags: set[str]) -> bool:
    """Whether QFUSE_ISA denies us what the peers use. Neither of them has a setting that holds it back."""
    return isa == "portable" or (isa == "avx2" and not cpu_flags.isdisjoint({"avx512f", "avx_vnni"}))


def row_of(case: str, peers: list[str], rounds: list[dict[str, float]], errors: dict[str, float]) -> Row:
    """Against the peer whose median time is least."""
    seconds = {name: median(times[name] for times in rounds) for name in (case, *peers)}
    ratios = {peer: [times[peer] / times[case] for times in rounds] for peer in peers}
    fastest = min(peers, key=seconds.__getitem__)
    return {
        "case": case,
        "variant": "packed",
        "kernels": qfuse._native.instruction_set(),
        "seconds": seconds[case],
        "error": errors[case],
        "yardstick": fastest,
        "yardstick_seconds": seconds[fastest],
        "yardstick_error": errors[fastest],
        "ratio": median(ratios[fastest]),
        "ratios": ratios[fastest],
        "peers": {
            peer: {"seconds": seconds[peer], "ratio": median(ratios[peer]), "error": errors[peer]} for peer in peers
        },
    }


def compare(
    ours: list[Contender], peers: list[Contender], expected: np.ndarray, largest_error: float, count: int
) -> list[Row]:
    errors = {side.name: side.error(expected) for side in ours + peers}
    for name, error in errors.items():
        if not error <= largest_error:
            raise RuntimeError(f"{name} has an error of {error:.2%}, but may have at most {largest_error:.2%}")
    rounds = in_turn({side.name: side.turn() for side in ours + peers}, count)
    return [row_of(side.name, [peer.name for peer in peers], rounds, errors) for side in ours]


def rows_of(family: Family, total_bytes: int, options: argparse.Namespace) -> Iterator[Row]:
    wanted = {
        m: [pair for pair in family.pairs if options.filter.search(case_name(pair, m))] for m in ROWS[total_bytes]
    }
    wanted = {m: pairs for m, pairs in wanted.items() if pairs}
    if not wanted:
        return
    isa = os.environ.get("QFUSE_ISA", "")
    uneven = peers_have_wider_instructions(isa, set(Path("/proc/cpuinfo").read_text().split()))
    weights = random_rows(SIDE, seed=0)
    layers = {pair: Layer(pair, weights, total_bytes) for pair in set().union(*wanted.values())}
    with ExitStack() as resources:
        peer_layers = peers_of(family, weights, total_bytes, options.threads, resources)
        for m, pairs in wanted.items():
            x = random_rows(m, seed=m)
            ours, peers = [layers[pair].contender(x) for pair in pairs], [peer.contender(x) for peer in peer_layers]
            verdict = {"variant": f"packed, peer not held to {isa}"} if uneven else {"target": family.target(m)}
            for row in compare(ours, peers, x @ weights.T, family.largest_error, options.rounds):
                yield row | verdict


def restart_with_settings() -> None:
    """Our packed weights lie on huge pages. Only glibc can put the peers' there, and it reads this at start-up."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if "glibc.malloc.hugetlb" not in tunables:
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:glibc.malloc.hugetlb=1".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", type=re.compile, help="a regular expression for the names")
    parser.add_argument("rounds", nargs="?", default=9, type=int, choices=range(1, 100), metavar="rounds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--lines", action="store_true", help="print a line of JSON for each row, not a table")
    options = parser.parse_args()
    restart_with_settings()
    qfuse.set_threads(options.threads)

    rows, status = [], 0
    for family in FAMILIES:
        try:
            for total_bytes in ROWS:
                for row in rows_of(family, total_bytes, options):
                    rows.append(row)
                    if options.lines:
                        print(json.dumps(row), flush=True)
        except (RuntimeError, ValueError) as error:  # The other families' rows are still worth having.
            print(error, file=sys.stderr)
            status = 1
    if not options.lines:
        print(table(rows) if rows else "no case ran")
    return status if rows or options.lines else 1


if __name__ == "__main__":
    sys.exit(main())
