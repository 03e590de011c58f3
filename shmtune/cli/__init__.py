"""Implements the `shmtune` command.

Each subcommand is one file with a `main`, which is imported only when it runs.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from shmtune.cli.console import MISTAKE, explained, say, shmtune_version

__all__ = ["main"]

_COMMANDS = {
    "run": "tune a model on a file, and write it with its results and a report",
    "predict": "apply a model that run wrote to another file",
    "plan": "say how run would use this machine, or what the machine offers",
    "report": "write the report of a running, killed or finished search from its checkpoint",
    "compile": "compile the kernels now, as for a container image",
    "bench": "time shmtune against scikit-learn on the same search",
}

_EXAMPLES = """examples:
  shmtune run sales.csv --target price
  shmtune predict sales-tuned/model.pkl new.csv
  shmtune bench
  shmtune run --help"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that the arguments name, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="shmtune",
        description="scikit-learn's hyperparameter searches with the same scores, sooner.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"shmtune {shmtune_version()}")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    if not (sys.argv[1:] if argv is None else argv):
        parser.exit(MISTAKE, parser.format_help())
    arguments, rest = parser.parse_known_args(argv)
    try:
        try:
            return import_module(f"shmtune.cli.{arguments.command}").main(rest)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has left, as `head` does
        _discard(sys.stdout, sys.stderr)
        return 141
    except OSError as error:
        say(f"shmtune: {explained(error)}")
        _discard(sys.stdout)
        return MISTAKE


def _discard(*streams: TextIO) -> None:
    """Python would fail again when it flushes them at exit."""
    for stream in streams:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
