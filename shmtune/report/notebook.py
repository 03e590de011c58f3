"""Draws the live view in a notebook, with no widgets."""

import html

from IPython.display import DisplayHandle

from shmtune.report import frame
from shmtune.report.board import Board

_INTERVAL = 0.5  # seconds between updates, each of which is a message to the browser

# Mid tones, which read on light and dark themes alike.
_CSS = {
    "bold": "font-weight:bold",
    "cyan": "color:#1a8fb5",
    "green": "color:#2e9e4f",
    "yellow": "color:#b8860b",
    "none": "",
}


class NotebookView:
    """Shows a search as one output of its cell, updated in place up to twice a second."""

    def __init__(self) -> None:
        self._output = DisplayHandle()
        self._shown_at: float | None = None

    def draw(self, board: Board, now: float) -> None:
        if self._shown_at is None or now - self._shown_at >= _INTERVAL:
            self._show(frame.running(board, now), now)

    def close(self, board: Board, now: float, outcome: str) -> None:
        self._show(frame.final(board, now, outcome), now)

    def _show(self, lines: list[frame.Line], now: float) -> None:
        spans = [f'<span style="{_CSS[x.style]}">{html.escape(x.text)}</span>' for x in lines]
        bundle = {
            "text/plain": "\n".join(line.text for line in lines),
            "text/html": '<pre style="white-space:pre-wrap">' + "\n".join(spans) + "</pre>",
        }
        send = self._output.display if self._shown_at is None else self._output.update
        send(bundle, raw=True)
        self._shown_at = now
