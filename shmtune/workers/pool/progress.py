"""Shows how far a map has come: a bar in a terminal or notebook, and a rare line in a log."""

import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Literal

from shmtune.workers.machine import screen_here

# Seconds.
_LIVE_SILENCE, _LIVE_GAP = 0.5, 0.25
_LOG_SILENCE, _LOG_GAP = 3.0, 15.0
_BAR_WIDTH = 20

Draw = Callable[[str], None]


@contextmanager
def counting(progress: bool | Literal["auto"], total: int) -> Iterator[Callable[[int], None]]:
    """Yield the function to call with each number of newly finished items."""
    done, began, over = 0, time.monotonic(), threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        done += count

    def line() -> str:
        return status(done, total, time.monotonic() - began, over.is_set())

    if not progress or not total:
        yield advance
        return
    # A thread draws, as the caller may be inside a long item. A kernel finds the cell by context.
    show = partial(contextvars.copy_context().run, _show, line, over, progress == "auto")
    thread = threading.Thread(target=show, name="shmtune-progress", daemon=True)
    thread.start()
    try:
        yield advance
    finally:
        over.set()
        thread.join()


def status(done: int, total: int, seconds: float, over: bool) -> str:
    """Return the line of progress. `over` says that the map has ended, finished or not."""
    filled = _BAR_WIDTH * done // total
    bar = "#" * filled + "." * (_BAR_WIDTH - filled)
    text = f"Pool.map [{bar}] {done:,}/{total:,} items in {timedelta(seconds=round(seconds))}"
    if done == total or not (done or over):
        return text
    left = "stopped" if over else f"{timedelta(seconds=round(seconds * (total / done - 1)))} left"
    return f"{text}, {left}"


def _show(line: Callable[[], str], over: threading.Event, patient: bool) -> None:
    screen = {"notebook": _notebook, "terminal": _terminal, "log": _log}[screen_here()]
    silence, gap = (_LOG_SILENCE, _LOG_GAP) if screen is _log else (_LIVE_SILENCE, _LIVE_GAP)
    if patient and over.wait(silence):
        return
    with suppress(OSError, ValueError), screen() as draw:  # the stream may be closed
        while not over.is_set():
            draw(line())
            over.wait(gap)
        draw(line())


@contextmanager
def _log() -> Iterator[Draw]:
    yield lambda text: print(text, file=sys.stderr, flush=True) if sys.stderr else None


@contextmanager
def _terminal() -> Iterator[Draw]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    # What the program prints meanwhile passes through this console, and must not change.
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    on_screen = sys.stdout is not None and sys.stdout.isatty()
    with Live(console=console, auto_refresh=False, redirect_stdout=on_screen) as live:
        console.show_cursor()  # no way of dying can then leave it hidden
        yield lambda text: live.update(Text(text), refresh=True)


@contextmanager
def _notebook() -> Iterator[Draw]:
    from IPython.display import DisplayHandle

    output = DisplayHandle()
    output.display({"text/plain": ""}, raw=True)
    yield lambda text: output.update({"text/plain": text}, raw=True)
