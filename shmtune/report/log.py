"""Writes progress as plain lines on stderr: now and then, and sooner when there is news."""

import os
import sys

from shmtune.report import wording
from shmtune.report.board import Board

# Seconds between lines. Routine ones thin out as the search goes on.
_NEWS_INTERVAL = 1.0
_SHORTEST_INTERVAL = 10.0
_LONGEST_INTERVAL = 60.0

_MAX_WORKERS = 4
_MAX_NOTES = 5  # at a time


class LogView:
    """Shows a search in a log or a pipe, at most once a second and less often as it goes on."""

    def __init__(self) -> None:
        self._written_at = float("-inf")
        self._told: set[tuple[str, str]] = set()
        self._n_notes = 0

    def draw(self, board: Board, now: float) -> None:
        quiet = now - self._written_at
        if quiet < _NEWS_INTERVAL:
            return
        self._write_notes(board)
        due = quiet >= min(max((now - board.began) / 5, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        estimate = (board.phase_name, "estimate")
        facts = {(board.phase_name, "phase")}
        if board.compiling:
            facts.add(("", "compiling"))
        if not due and facts <= self._told and estimate in self._told:
            return
        left = board.seconds_left(now)
        if left is not None:
            facts.add(estimate)
        if due or not facts <= self._told:
            self._told |= facts
            self._written_at = now
            _write(board, _progress(board, now, left))

    def close(self, board: Board, now: float, outcome: str) -> None:
        self._write_notes(board)
        _write(board, "; ".join([wording.ending(board, now, outcome), *_best(board)]))

    def _write_notes(self, board: Board) -> None:
        fresh, self._n_notes = board.notes[self._n_notes :], len(board.notes)
        for text in fresh[:_MAX_NOTES]:
            _write(board, wording.note(text))
        if len(fresh) > _MAX_NOTES:
            _write(board, f"({len(fresh) - _MAX_NOTES:,} more notes)")


def _progress(board: Board, now: float, left: float | None) -> str:
    parts = [f"[{wording.duration(now - board.began)}] {wording.status(board, left)}"]
    if board.compiling:
        parts.append(wording.COMPILING)
    jobs = {worker: job for worker, job in sorted(board.jobs.items()) if job.work}
    if len(jobs) > _MAX_WORKERS:
        parts.append(f"workers: {wording.many_workers(jobs.values())}")
    else:
        parts += [f"worker {worker}: {wording.doing(job, now)}" for worker, job in jobs.items()]
    return "; ".join(parts + _best(board))


def _best(board: Board) -> list[str]:
    return [
        f"best {wording.score(result)} ({wording.parameters(result.params, board.varied)})"
        for result in board.best[:1]
    ]


def _write(board: Board, text: str) -> None:
    line = f"{wording.title(board)}: {text}\n"
    stream, original = sys.stderr, sys.__stderr__
    if original and stream is original:
        # Text left in the buffer of a broken pipe would turn the program's exit status into 120.
        os.write(original.fileno(), line.encode(original.encoding, "backslashreplace"))
    elif stream:
        print(line, end="", file=stream, flush=True)
