"""Runs the benchmarks beside their peers, prints a table and writes the rows as JSON."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]

HEADER = ("Case", "Variant", "Time", "Yardstick", "Ratio", "Target", "Of ceiling", "Error %, ours / theirs")
# Noise explains a little more than 1. Beyond this the ceiling is too slow, and flatters every row that is held to it.
MOST_OF_CEILING = 1.15


def programs(build: Path, threads: int) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each command, and what it needs in its environment."""
    kernels, ranks = str(build / "bench_kernels"), str(build / "bench_ranks")
    shared = {"QFUSE_THREADS": str(threads), "OMP_NUM_THREADS": str(threads)}
    yield [kernels, "best"], shared
    if platform.machine() == "x86_64":
        yield [kernels, "avx2"], {**shared, "QFUSE_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    yield [sys.executable, str(Path(__file__).with_name("peers.py")), "--lines", f"--threads={threads}", "--"], shared
    yield [sys.executable, str(Path(__file__).with_name("models.py")), "--lines", f"--threads={threads}", "--"], {}
    alone = {"OMP_NUM_THREADS": "1"}
    yield ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2", ranks, "host"], alone
    yield [str(Path(__file__).with_name("link.sh")), ranks, "link"], alone


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def missed(row: Row) -> bool:
    return bool(row["ratio"] < row.get("target", 0))


def cells(row: Row) -> tuple[str, ...]:
    return (
        row["case"],
        row["variant"],
        duration(row["seconds"]),
        row["yardstick"],
        f"{row['ratio']:.2f}",
        (f"{row['target']:.3g}" if "target" in row else "") + (", missed" if missed(row) else ""),
        f"{row['share_of_ceiling']:.0%}" if "share_of_ceiling" in row else "",
        f"{100 * row['error']:.2f} / {100 * row['yardstick_error']:.2f}" if "error" in row else "",
    )


def table(rows: list[Row]) -> str:
    """In Markdown. A second one follows for the rows that say where their time goes."""
    text = aligned([HEADER, *map(cells, rows)])
    split = [row for row in rows if "parts" in row]
    if not split:
        return text
    times = [(row["case"], *map(duration, row["parts"].values())) for row in split]
    return text + "\n\n" + aligned([("Where a token's time goes", *split[0]["parts"]), *times])


def aligned(lines: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def processor() -> str:
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    return ", ".join(f"{name} {value}" for name, value in fields.items()) or platform.machine()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds the benchmark programs")
    parser.add_argument("--filter", default="", help="a regular expression for the cases' names")
    parser.add_argument("--rounds", type=int, default=9, choices=range(1, 100), metavar="1..99")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"))
    options = parser.parse_args()

    rows: list[Row] = []
    failed = []
    for command, settings in programs(options.build, options.threads):
        arguments = [*command, options.filter or ".", str(options.rounds)]
        with subprocess.Popen(arguments, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as program:
            for line in program.stdout or ():
                rows.append(json.loads(line))
                print(f"{len(rows):4}", *filter(None, cells(rows[-1])[:5]), sep="  ", file=sys.stderr)
        if program.returncode != 0:
            failed.append(" ".join(command))

    print(table(rows))
    print(f"\n{sum(map(missed, rows))} of {sum('target' in row for row in rows)} targets missed; see {options.json}")
    run = {"processor": processor(), "threads": options.threads, "rounds": options.rounds, "rows": rows}
    options.json.write_text(json.dumps(run, indent=1) + "\n")
    for name in failed:
        print(f"failed, so its rows are missing: {name}", file=sys.stderr)
    too_fast = [row for row in rows if row.get("share_of_ceiling", 0) > MOST_OF_CEILING]
    for row in too_fast:
        share = f"{row['share_of_ceiling']:.2f} times as fast as its ceiling"
        print(f"{row['case']}, {row['variant']} is {share}, but may be at most {MOST_OF_CEILING}", file=sys.stderr)
    return 1 if failed or too_fast or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
