"""The `shmtune` command. Each subcommand is one file with a `main`, imported only when it runs."""

import argparse
from collections.abc import Sequence
from importlib import import_module

from shmtune.cli.machine import shmtune_version

__all__ = ["main"]

_COMMANDS = {"bench": "time shmtune against scikit-learn on the same search"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="shmtune",
        description="scikit-learn's hyperparameter searches with the same scores, sooner.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"shmtune {shmtune_version()}")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    arguments, rest = parser.parse_known_args(argv)
    try:
        return import_module(f"shmtune.cli.{arguments.command}").main(rest)
    except KeyboardInterrupt:
        return 130
