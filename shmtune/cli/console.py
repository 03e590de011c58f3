"""What the commands share of a terminal: their parser, their messages and their errors."""

import argparse
import difflib
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

FAILED = 1  # exit status of a search that gave no model, and of any other failure
MISTAKE = 2  # of a wrong option or file


class Parser(argparse.ArgumentParser):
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
    def speaking(self) -> Iterator[None]:
        """Within this, a user's mistake or a warning is a line of text and no traceback."""
        told: set[str] = set()

        def warn(message: Warning | str, *_: object, **__: object) -> None:
            first, *rest = map(str.strip, str(message).strip().split("\n"))
            line = f"{first} {rest[-1]}" if rest and rest[0].startswith("Traceback") else first
            # Unpickling warns once for each step of a pipeline.
            if tuned_with := getattr(message, "original_sklearn_version", None):
                line = f"The model needs scikit-learn {tuned_with}, or its answers may be wrong."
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
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).strip().splitlines()[:2])[:1000] or type(error).__name__


def inert(text: str) -> str:
    """With no character that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def show(lines: Iterable[str]) -> None:
    """Flushed, so that they keep their place among the messages when both go to one log."""
    encoding = sys.stdout.encoding
    for line in lines:
        print(inert(line).encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def as_json(value: Any) -> str:
    """NaN and the infinities, which JSON lacks, become null."""
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(finite, indent=2)


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
