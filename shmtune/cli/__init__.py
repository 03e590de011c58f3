"""The `shmtune` command. Each subcommand is one file with a `main`, imported only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from shmtune.cli.machine import shmtune_version

__all__ = ["main"]

_COMMANDS = {
    "run": "tune a model on a file, and write it with its results and a report",
    "predict": "apply a model that run wrote to another file",
    "plan": "say how run would use this machine, or what the machine offers",
    "report": "write the report of a running, killed or finished search from its checkpoint",
    "bench": "time shmtune against scikit-learn on the same search",
}

_EXAMPLES = """examples:
  shmtune run sales.csv --target price
  shmtune predict sales-tuned/model.pkl new.csv
  shmtune run --help"""


def main(argv: Sequence[str] | None = None) -> int:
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
    arguments, rest = parser.parse_known_args(argv)
    try:
        status = import_module(f"shmtune.cli.{arguments.command}").main(rest)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
