"""Draws the live view on a terminal, through rich on stderr."""

import sys
import threading

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from shmtune.report import frame
from shmtune.report.board import Board
from shmtune.report.log import LogView

# A terminal has room for one live view. Searches on other threads write lines above it.
_SCREEN = threading.Lock()


class TerminalView:
    """Shows a search in place on the terminal, or as log lines if another search has it."""

    def __init__(self) -> None:
        self._console = Console(
            file=sys.stderr,
            force_jupyter=False,
            # What the program prints meanwhile passes through this console, and must not change.
            markup=False,
            emoji=False,
            highlight=False,
            soft_wrap=True,
        )
        self._live: Live | None = None
        self._lines = LogView()

    def draw(self, board: Board, now: float) -> None:
        if self._live is None and self._console.is_interactive and _SCREEN.acquire(blocking=False):
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            )
            self._live.start()
            self._console.show_cursor()  # no way of dying can then leave it hidden
        if self._live is None:
            self._lines.draw(board, now)
        else:
            self._live.update(self._render(frame.running(board, now)), refresh=True)

    def close(self, board: Board, now: float, outcome: str) -> None:
        if self._live is None:
            self._lines.close(board, now, outcome)
            return
        try:
            self._live.stop()
            self._console.print(self._render(frame.final(board, now, outcome)))
        finally:
            _SCREEN.release()

    def _render(self, lines: list[frame.Line]) -> Group:
        width = max(self._console.width - 1, 1)
        rows: list[Text] = []
        for line in lines:
            text = Text(line.text, line.style)
            if line.wraps:
                rows += text.wrap(self._console, width)
            else:
                text.truncate(width, overflow="ellipsis")
                rows.append(text)
        return Group(*rows)
