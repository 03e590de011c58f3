"""Implements `watch`: the search queues its events, and another thread reads and draws them.

The searching thread may be inside a long fit, and it never waits for a lock or a stream.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, Literal, Protocol, cast

from shmtune.records import Listener
from shmtune.report.board import Board
from shmtune.report.log import LogView
from shmtune.workers.machine import screen_here

# Seconds.
_TICK = 0.2
_LOG_SILENCE = 3.0
_LIVE_SILENCE = 0.5

Event = tuple[Callable[..., None], float, tuple[Any, ...], dict[str, Any]]


class View(Protocol):
    def draw(self, board: Board, now: float) -> None: ...

    def close(self, board: Board, now: float, outcome: str) -> None: ...


@contextmanager
def watch(
    progress: bool | Literal["auto"], title: str, budget: float | None = None, foreseen: bool = True
) -> Iterator[Listener]:
    """Show the progress of the search that reports to the listener yielded.

    `budget` is the most seconds that it may take. If not `foreseen`, it plans jobs as it goes.
    """
    if not progress:
        yield Listener()
        return
    make_view, silence = _choose_view()
    make_board = partial(Board, title, monotonic(), budget, foreseen)
    ticker = _Ticker(make_board, make_view, silence if progress == "auto" else 0.0)
    ticker.start()
    outcome = "failed"
    try:
        yield cast(Listener, _Recorder(ticker.events))
        outcome = "done"
    except KeyboardInterrupt:
        outcome = "interrupted"
        raise
    finally:
        ticker.finish(outcome)


def _queued(handler: Callable[..., None]) -> Callable[..., None]:
    def record(self: "_Recorder", *args: Any, **kwargs: Any) -> None:
        self.events.append((handler, monotonic(), args, kwargs))

    return record


class _Recorder:
    """The `Listener`: it stamps each call and queues it for the board."""

    def __init__(self, events: deque[Event]) -> None:
        self.events = events

    phase = _queued(Board.phase)
    expect = _queued(Board.expect)
    forget = _queued(Board.forget)
    begin = _queued(Board.begin)
    beat = _queued(Board.beat)
    end = _queued(Board.end)
    trial = _queued(Board.trial)
    result = _queued(Board.result)
    advise = _queued(Board.advise)
    note = _queued(Board.note)


class _Ticker(threading.Thread):
    def __init__(
        self, make_board: Callable[[], Board], make_view: Callable[[], View], silence: float
    ) -> None:
        super().__init__(name="shmtune-progress", daemon=True)
        self.events: deque[Event] = deque()
        self._make_board, self._make_view, self._silence = make_board, make_view, silence
        self._outcome = ""
        self._finished = threading.Event()
        self._caller_context = contextvars.copy_context()  # a kernel finds the cell through it

    def finish(self, outcome: str) -> None:
        self._outcome = outcome
        self._finished.set()
        self.join()

    def run(self) -> None:
        if not (self._silence and self._finished.wait(self._silence)):
            self._caller_context.run(self._show)

    def _show(self) -> None:
        self._board, view = self._make_board(), self._make_view()
        try:
            while not self._finished.wait(_TICK / 4):
                self._catch_up()
                with suppress(OSError, ValueError):  # a closed stream
                    view.draw(self._board, monotonic())
                self._finished.wait(_TICK * 3 / 4)
            self._catch_up()
        finally:
            with suppress(OSError, ValueError):
                view.close(self._board, monotonic(), self._outcome or "no longer shown")

    def _catch_up(self) -> None:
        for _ in range(len(self.events)):
            handler, now, args, kwargs = self.events.popleft()
            handler(self._board, now, *args, **kwargs)
        self._board.tick(monotonic())


def _choose_view() -> tuple[Callable[[], View], float]:
    """The view that suits this process, and the seconds it stays silent under "auto"."""
    live = {"notebook": _notebook_view, "terminal": _terminal_view}.get(screen_here())
    return (live, _LIVE_SILENCE) if live else (LogView, _LOG_SILENCE)


def _notebook_view() -> View:
    from shmtune.report.notebook import NotebookView

    return NotebookView()


def _terminal_view() -> View:
    from shmtune.report.terminal import TerminalView

    return TerminalView()
