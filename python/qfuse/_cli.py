"""The `qfuse` command."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from qfuse._errors import ArgumentError, Error, require_torch_extra
from qfuse._launchers import on_ranks
from qfuse._operators import EXCHANGES
from qfuse._schemes import SCHEMES
from qfuse._settings import info

_MODEL = "a Hugging Face model, float or quantized: hub name or folder"
_ONE_SCHEME = f"one of {', '.join(SCHEMES)}, or a recipe such as mxfp4+int8_group"


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(
            f"{kernel} for {', '.join(scheme for scheme in value if value[scheme] == kernel)}"
            for kernel in dict.fromkeys(value.values())
        )
    return ", ".join(value) if isinstance(value, list) else str(value)


def _print_info(_options: argparse.Namespace) -> None:
    for name, value in info().items():
        print(f"{name.replace('_', ' '):<16}", _in_words(value))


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


def _generate(options: argparse.Namespace) -> None:
    require_torch_extra("generate", "torch", "transformers")
    if options.max_new_tokens < 1:
        raise ArgumentError(f"--max-new-tokens is {options.max_new_tokens}, but must be 1 or more")
    if options.temperature is not None and not 0 <= options.temperature < math.inf:
        raise ArgumentError(f"--temperature is {options.temperature}, but must be 0 or more")
    on_ranks("qfuse._generate", options, reads_input=options.prompt is None)


def _quantize(options: argparse.Namespace) -> None:
    require_torch_extra("quantize", "torch", "transformers", "compressed_tensors")
    from qfuse._recipe_flags import read_keywords
    from qfuse.torch._checkpoints.writer import quantize_checkpoint

    size = quantize_checkpoint(options.model, options.folder, **read_keywords(options))
    print(f"Wrote {size / (1 << 20):.1f} MiB to {options.folder}", file=sys.stderr)


def _add_recipe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--activations", metavar="SCHEME", help="the activations' scheme; default: each scheme's own")
    parser.add_argument("--rotate", action="store_true", help="apply a Hadamard rotation before quantizing")
    parser.add_argument(
        "--overrides",
        nargs="+",
        action="extend",
        metavar="PATTERN=SCHEME",
        help="another scheme for the layers that match, or none for floats, as in '*.down_proj=int8'",
    )


def _add_generate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="without one, each line of the input is a message")
    parser.add_argument("--scheme", help=f"{_ONE_SCHEME}; default: a quantized checkpoint's own, or else int8")
    _add_recipe_arguments(parser)
    parser.add_argument("--float-head", action="store_true", help="keep the embeddings and the head in floats")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), help="default: the checkpoint's")
    parser.add_argument("--ranks", type=int, metavar="N", help="default: those of mpirun or torchrun, or else 1")
    parser.add_argument("--exchange", choices=("plain", "fp8"), default="plain", help="default: plain")
    parser.add_argument("--max-new-tokens", type=int, default=256, metavar="N", help="in each answer; default: 256")
    parser.add_argument(
        "--temperature", type=float, metavar="T", help="0 for the likeliest token; default: the model's"
    )


def _add_quantize_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a float Hugging Face model: hub name or folder")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty folder")
    parser.add_argument("--scheme", default="int8", help=f"{_ONE_SCHEME}; default: int8")
    _add_recipe_arguments(parser)


def _add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("--text", required=True, type=Path, metavar="FILE", help="UTF-8 text to score")
    parser.add_argument(
        "--scheme",
        nargs="+",
        action="extend",
        help=f"of {', '.join(SCHEMES)}; default: all. Also recipes, as in int8+rotate or mxfp4+int8_group",
    )
    _add_recipe_arguments(parser)
    parser.add_argument("--exchange", nargs="+", action="extend", choices=EXCHANGES, help="default: plain")
    parser.add_argument("--ranks", nargs="+", action="extend", type=int, metavar="N", help="default: 1")
    parser.add_argument("--float-head", action="store_true", help="keep the language-model head in floats, not int8")
    parser.add_argument("--json", action="store_true", help="print a JSON list instead of the table")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw each block's error, as .png, .svg or .pdf")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="qfuse", description="Fused operators for quantized transformers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show what this installation can do").set_defaults(run=_print_info)
    for name, purpose, add_arguments, run in (
        ("generate", "answer a prompt, or chat", _add_generate_arguments, _generate),
        ("quantize", "save a model as a compressed-tensors checkpoint", _add_quantize_arguments, _quantize),
        ("eval", "measure what each scheme costs a model", _add_eval_arguments, _evaluate),
    ):
        # An abbreviated option would stop working when a similar one is added.
        command = commands.add_parser(name, help=purpose, allow_abbrev=False)
        command.set_defaults(run=run)
        add_arguments(command)
    options, left = parser.parse_known_args(arguments)
    # argparse gives an optional PROMPT its default as soon as an option follows MODEL.
    if options.run is _generate and options.prompt is None:
        late = argparse.ArgumentParser(add_help=False)
        late.add_argument("prompt", nargs="?")
        options, left = late.parse_known_args(left, options)
    if left:
        hint = "; put a prompt of several words in quotes" * (options.run is _generate and not left[0].startswith("-"))
        parser.error(f"unrecognized arguments: {' '.join(left)}{hint}")
    try:
        options.run(options)
    except (Error, ModuleNotFoundError) as error:
        print(f"qfuse: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would otherwise fail again when it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
