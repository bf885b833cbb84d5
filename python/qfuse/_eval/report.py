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
_MARKERS = "os^vDPX<>*ph"


def _title(job: Job) -> str:
    overrides = "".join(f", {pattern}={scheme or 'none'}" for pattern, scheme in job.overrides.items())
    return f"{job.model}, {job.scored_tokens} tokens{overrides}".encode(errors="replace").decode()


def print_json(_job: Job, results: list[Result]) -> None:
    # JSON has no NaN or infinity, so these become null.
    rows = json.loads(json.dumps([asdict(result) for result in results]), parse_constant=lambda _: None)
    print(json.dumps(rows, indent=2))


def _with_error(value: float, error: float, digits: int) -> str:
    # Not the sign for it, which some terminals' encodings lack.
    return f"{value:.{digits}f} ({error:.{digits}f})" if error > 0 else f"{value:.{digits}f}"


def print_table(job: Job, results: list[Result]) -> None:
    figures = ["ranks", "perplexity\n(s.e.)", "KL\n(s.e.)", "top-1\n%", "bits/\nweight"]
    figures += ["weights\nMB/rank", "sent\nkB/token", "tokens/s"]
    columns = [Column(name, justify="right") for name in figures]
    table = Table("scheme", "exchange", *columns, box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for result in results:
        table.add_row(
            result.name,
            result.exchange,
            str(result.ranks),
            _with_error(result.perplexity, result.perplexity_standard_error, 2),
            _with_error(result.kl_divergence, result.kl_divergence_standard_error, 4),
            f"{100 * result.top1_agreement:.1f}",
            f"{result.bits_per_weight:.2f}",
            f"{result.weight_bytes / 1e6:.1f}",
            f"{result.exchanged_bytes_per_token / 1e3:.1f}",
            f"{result.tokens_per_second:.0f}",
        )
    print(_title(job))
    # A narrow terminal would otherwise cut digits off.
    Console(width=200).print(table)


def _colour(result: Result) -> str:
    """A scheme has one colour in every plot, and a float type is black."""
    return f"C{SCHEMES.index(result.scheme)}" if result.scheme in SCHEMES else "black"


def save_plot(job: Job, results: list[Result], path: Path) -> None:
    # The legend has the order of the lines.
    rows = sorted(results[1:], key=lambda result: -sum(result.block_errors))
    # The marker tells apart what shares a colour and a line style.
    variants = sorted({(result.name.partition("+")[2], result.ranks) for result in rows})
    figure = Figure(figsize=(10, max(5.5, 0.2 * len(rows) + 1)), layout="constrained")
    axes = figure.subplots()
    for result in rows:
        variant = variants.index((result.name.partition("+")[2], result.ranks))
        setting = f", {result.exchange} exchange, {result.ranks} rank{'s' * (result.ranks > 1)}"
        axes.plot(
            range(1, len(result.block_errors) + 1),
            [100 * error for error in result.block_errors],
            color=_colour(result),
            linestyle=_LINES[result.exchange],
            marker=_MARKERS[variant % len(_MARKERS)],
            markersize=6 if variant else 3,
            markerfacecolor="white" if variant else None,
            label=result.name + setting * (result.scheme in SCHEMES),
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
