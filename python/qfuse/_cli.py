"""The `qfuse` command."""

import argparse
import sys
from collections.abc import Sequence

from qfuse._errors import Error
from qfuse._settings import info


def _print_info(_options: argparse.Namespace) -> None:
    for name, value in info().items():
        print(f"{name.replace('_', ' '):<16}", ", ".join(value) if isinstance(value, list) else value)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="qfuse", description="Fused operators for quantized transformers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show what this installation can do").set_defaults(run=_print_info)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except Error as error:
        print(f"qfuse: {error}", file=sys.stderr)
        return 1
    return 0
