"""Shows how far a map has come: a bar in a terminal or notebook, and a rare line in a log."""

import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import Literal

from shmtune.workers.screen import screen_here

# Seconds.
_LIVE_SILENCE, _LIVE_GAP = 0.5, 0.25
_LOG_SILENCE, _LOG_GAP = 3.0, 15.0
_BAR_WIDTH = 20

Draw = Callable[[str], None]
Screen = Callable[[], AbstractContextManager[Draw]]


@contextmanager
def counting(progress: bool | Literal["auto"], total: int) -> Iterator[Callable[[int], None]]:
    """Yield the function to call with each number of newly finished items."""
    if not progress or not total:
        yield lambda _: None
        return
    counter = _Counter(total, patient=progress == "auto")
    # A thread draws, as the caller may be inside a long item. A kernel finds the cell by context.
    thread = threading.Thread(
        target=contextvars.copy_context().run, args=[counter.show], name="shmtune-progress"
    )
    thread.daemon = True
    thread.start()
    try:
        yield counter.advance
    finally:
        counter.over.set()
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


class _Counter:
    def __init__(self, total: int, patient: bool) -> None:
        self._done, self._total, self._patient = 0, total, patient
        self._began = time.monotonic()
        self.over = threading.Event()

    def advance(self, count: int) -> None:
        self._done += count

    def show(self) -> None:
        screen, silence, gap = _choose_screen()
        if self._patient and self.over.wait(silence):
            return
        with suppress(OSError, ValueError), screen() as draw:  # the stream may be closed
            while not self.over.is_set():
                draw(self._status())
                self.over.wait(gap)
            draw(self._status())

    def _status(self) -> str:
        return status(self._done, self._total, time.monotonic() - self._began, self.over.is_set())


def _choose_screen() -> tuple[Screen, float, float]:
    live = {"notebook": _notebook, "terminal": _terminal}.get(screen_here())
    return (live, _LIVE_SILENCE, _LIVE_GAP) if live else (_log, _LOG_SILENCE, _LOG_GAP)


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
