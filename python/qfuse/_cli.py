"""The `qfuse` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from qfuse._errors import Error, require_torch_extra
from qfuse._operators import EXCHANGES
from qfuse._schemes import SCHEMES
from qfuse._settings import info


def _print_info(_options: argparse.Namespace) -> None:
    for name, value in info().items():
        print(f"{name.replace('_', ' '):<16}", ", ".join(value) if isinstance(value, list) else value)


def _evaluate(options: argparse.Namespace) -> None:
    from qfuse._eval.files import check_plot_path, read_text

    # These come before the imports, which take seconds.
    require_torch_extra("eval", "torch", "transformers", "rich", "matplotlib")
    text = read_text(options.text)
    if options.plot is not None:
        check_plot_path(options.plot)

    from qfuse._eval.plan import plan
    from qfuse._eval.report import print_json, print_table, save_plot
    from qfuse._eval.run import run

    job = plan(
        options.model,
        text,
        options.scheme,
        options.exchange or ["plain"],
        options.ranks or [1],
        options.float_head,
        options.activations,
        options.rotate,
        options.overrides or [],
    )
    results = run(job)
    (print_json if options.json else print_table)(job, results)
    if options.plot is not None:
        save_plot(job, results, options.plot)


def _add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face GPT-2 or Llama-family model: hub name or folder")
    parser.add_argument("--text", required=True, type=Path, metavar="FILE", help="UTF-8 text to score")
    parser.add_argument(
        "--scheme",
        nargs="+",
        action="extend",
        help=f"of {', '.join(SCHEMES)}; default: all. Also recipes, as in int8+rotate or mxfp4+int8_group",
    )
    parser.add_argument("--activations", metavar="SCHEME", help="the activations' scheme; default: each scheme's own")
    parser.add_argument("--rotate", action="store_true", help="apply a Hadamard rotation before quantizing")
    parser.add_argument(
        "--overrides",
        nargs="+",
        action="extend",
        metavar="PATTERN=SCHEME",
        help="another scheme for the layers that match, or none for floats, as in '*.down_proj=int8'",
    )
    parser.add_argument("--exchange", nargs="+", action="extend", choices=EXCHANGES, help="default: plain")
    parser.add_argument("--ranks", nargs="+", action="extend", type=int, metavar="N", help="default: 1")
    parser.add_argument("--float-head", action="store_true", help="keep the language-model head in floats, not int8")
    parser.add_argument("--json", action="store_true", help="print a JSON list instead of the table")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw each block's error, as .png, .svg or .pdf")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="qfuse", description="Fused operators for quantized transformers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show what this installation can do").set_defaults(run=_print_info)
    # An abbreviated option would stop working when a similar one is added.
    evaluation = commands.add_parser("eval", help="measure what each scheme costs a model", allow_abbrev=False)
    evaluation.set_defaults(run=_evaluate)
    _add_eval_arguments(evaluation)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (Error, ModuleNotFoundError) as error:
        print(f"qfuse: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
