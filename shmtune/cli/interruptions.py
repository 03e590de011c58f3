"""Turns Ctrl-C and SIGTERM into what they mean to `shmtune run`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shmtune.cli.console import say


class Interruptions:
    """The first Ctrl-C ends only the search. A second one, or SIGTERM, ends whatever runs."""

    def __init__(self) -> None:
        self.status = 0  # to exit with
        self.must_leave = False
        self._is_searching, self._is_handling = True, False
        self.on_first: Callable[[], None] = lambda: None  # as a destructor may swallow the error

    def end_search(self) -> None:
        """From now on, a first Ctrl-C lets the work go on."""
        self._is_searching = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Handle both signals within the block."""
        numbers = [
            n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN
        ]
        before = {number: signal.signal(number, self._handle) for number in numbers}
        self._is_handling = True
        try:
            yield
        finally:
            self._is_handling = False
            for number, handler in before.items():
                signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        if number == signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice
        self.must_leave, self.status = bool(self.status) or number == signal.SIGTERM, 128 + number
        sys.unraisablehook = self._on_destructor_error  # until the process ends
        if not self.must_leave:
            self.on_first()
            with suppress(RuntimeError):  # the signal has come in the middle of a write
                say("Interrupted. Saving the best model so far; Ctrl-C again leaves at once.")
        if self._is_searching or self.must_leave:
            raise KeyboardInterrupt

    def _on_destructor_error(self, error: Any) -> None:
        """Print no traceback: the signal has come in a destructor, or left its object half made."""
        if error.exc_type is KeyboardInterrupt and self.must_leave and self._is_handling:
            sys.setprofile(_interrupt_next_call)  # since Python drops what a destructor raises


def _interrupt_next_call(_: object, event: str, __: object) -> None:
    if event == "call":
        raise KeyboardInterrupt  # which also removes this function from the profiler's place
