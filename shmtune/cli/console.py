"""Parses the commands' arguments, and writes their messages, errors, JSON and CSV."""

import argparse
import csv
import difflib
import json
import math
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any, NoReturn, TextIO

FAILED = 1  # exit status of a search that gave no model, and of any other failure
MISTAKE = 2  # of a wrong option or file

# A sign alone, or a signed number, is no formula, and labels such as "+" and "-1" are common.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?:[=@\uff1d\uff20]|[-+\uff0b\uff0d](?!(?:\d*\.?\d+)?\Z))")


class Parser(argparse.ArgumentParser):
    """Parses one subcommand's arguments, and suggests the option that a misspelt one meant."""

    def __init__(self, command: str, usage: str, description: str, examples: str) -> None:
        super().__init__(
            prog=f"shmtune {command}",
            usage=f"%(prog)s {usage} [options]",
            description=description,
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            flag = message.split()[2].partition("=")[0]
            message += f".{suggestion(flag, self._option_string_actions)}"
        say(f"{self.prog}: {message}")
        self.exit(MISTAKE, f"See '{self.prog} --help'.\n")

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Show a user's mistake or a warning in the block as a line of text, with no traceback."""
        told: set[str] = set()

        def warn(message: Warning | str, *_: object, **__: object) -> None:
            first, *rest = map(str.strip, str(message).strip().split("\n"))
            line = f"{first} {rest[-1]}" if rest and rest[0].startswith("Traceback") else first
            # Unpickling warns once for each step of a pipeline.
            if tuned_with := getattr(message, "original_sklearn_version", None):
                line = (
                    f"The model needs scikit-learn {tuned_with}, or it may fail or predict wrongly."
                    f" Run pip install scikit-learn=={tuned_with}, or tune the model again here."
                )
            if line not in told and len(told) < 10:
                told.add(line)
                say(f"warning: {line}")

        with warnings.catch_warnings():
            warnings.showwarning = warn
            try:
                yield
            except BrokenPipeError:
                raise
            except (ValueError, OSError, MemoryError) as error:
                sys.stdout.flush()  # if the fault is standard output's, `main` tells of it
                say(f"{self.prog}: {explained(error)}")
                self.exit(MISTAKE)
            except Exception as error:  # the user's estimator, or its library, may raise anything
                if sys.flags.dev_mode:
                    raise
                say(f"{self.prog}: {type(error).__name__}: {explained(error)}")
                self.exit(FAILED, "Set PYTHONDEVMODE=1 for the traceback.\n")


def explained(error: BaseException) -> str:
    """Return an error's message as one line of at most 1,000 characters."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).strip().splitlines()[:2])[:1000] or type(error).__name__


def escaped(text: str) -> str:
    """Return the text with each character that a terminal would obey spelt as an escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    """Write one line to stderr at once, with control characters escaped."""
    print(escaped(text), file=sys.stderr, flush=True)


def show(lines: Iterable[str]) -> None:
    """Write lines of results to stdout.

    They are flushed, so that they keep their place among the messages when both go to one log.
    """
    encoding = sys.stdout.encoding
    for line in lines:
        print(escaped(line).encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def as_json(value: Any) -> str:
    """Return indented JSON, with null for NaN and the infinities, which JSON lacks."""
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(finite, indent=2)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the closest known word, or "" if none is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def shmtune_version() -> str:
    """Return the installed version, or "(checkout)" if shmtune is not installed."""
    return next((found.version for found in metadata.distributions(name="shmtune")), "(checkout)")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write CSV in which text stays text when a spreadsheet opens it.

    Text is always quoted, so that a spreadsheet which splits at semicolons leaves it whole.
    """
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    cell = (lambda value: _on_screen(_cell(value))) if file.isatty() else _cell
    writer.writerow(map(cell, header))
    writer.writerows(map(cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _on_screen(value: Any) -> Any:
    return escaped(value) if isinstance(value, str) else value
