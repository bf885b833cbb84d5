"""The results as a table, as JSON and as a plot."""

import json
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter
from rich import box
from rich.console import Console
from rich.table import Column, Table

from qfuse._errors import ArgumentError
from qfuse._eval.plan import Job
from qfuse._eval.run import Result
from qfuse._schemes import SCHEMES

_LINES = {"plain": "solid", "int8": "dashed", "fp8": "dotted"}
_MARKERS = "os^vD"


def _title(job: Job) -> str:
    return f"{job.model}, {job.scored_tokens} tokens".encode(errors="replace").decode()


def print_json(_job: Job, results: list[Result]) -> None:
    # JSON has no NaN or infinity, so these become null.
    rows = json.loads(json.dumps([asdict(result) for result in results]), parse_constant=lambda _: None)
    print(json.dumps(rows, indent=2))


def print_table(job: Job, results: list[Result]) -> None:
    figures = ["ranks", "perplexity", "KL", "weights\nMB/rank", "sent\nkB/token", "tokens/s"]
    columns = [Column(name, justify="right") for name in figures]
    table = Table("scheme", "exchange", *columns, box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for result in results:
        table.add_row(
            result.scheme,
            result.exchange,
            str(result.ranks),
            f"{result.perplexity:.2f}",
            f"{result.kl_divergence:.4f}",
            f"{result.weight_bytes / 1e6:.1f}",
            f"{result.exchanged_bytes_per_token / 1e3:.1f}",
            f"{result.tokens_per_second:.0f}",
        )
    print(_title(job))
    # A narrow terminal would otherwise cut digits off.
    Console(width=200).print(table)


def save_plot(job: Job, results: list[Result], path: Path) -> None:
    quantized = results[1:]
    figure = Figure(figsize=(9, max(4.5, 0.2 * len(quantized) + 1)), layout="constrained")
    axes = figure.subplots()
    for result in quantized:
        axes.plot(
            range(1, len(result.block_errors) + 1),
            [100 * error for error in result.block_errors],
            color=f"C{SCHEMES.index(result.scheme)}",
            linestyle=_LINES[result.exchange],
            marker=_MARKERS[sorted(job.ranks).index(result.ranks) % len(_MARKERS)],
            markersize=3,
            label=f"{result.scheme}, {result.exchange} exchange, {result.ranks} rank{'s' * (result.ranks > 1)}",
        )
    axes.set_title(_title(job), parse_math=False)
    axes.set(xlabel="block", ylabel="error of its output against the float model's (%)", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize="small", frameon=False)
    try:
        figure.savefig(path)
    except OSError as error:
        raise ArgumentError(f"--plot is {path}, which cannot be written: {error.strerror}") from None
