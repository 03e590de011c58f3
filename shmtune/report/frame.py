"""Lays the live view out as styled lines, which the terminal and the notebook both draw."""

from typing import Literal, NamedTuple

from shmtune.report import wording
from shmtune.report.board import Board
from shmtune.report.time_left import CALLER

_MAX_WORKERS = 8
_MAX_NOTES = 3
_BAR_WIDTH = 30


class Line(NamedTuple):
    """Holds one line of the live view, with its colour and whether it may wrap."""

    text: str
    style: Literal["bold", "cyan", "green", "yellow", "none"] = "none"
    wraps: bool = False


def running(board: Board, now: float) -> list[Line]:
    """Return the view of a running search: its status, bar, workers, leaders and notes."""
    left = board.seconds_left(now)
    heading = f"{wording.title(board)}  {wording.duration(now - board.began)}"
    lines = [Line(heading, "bold"), Line(wording.status(board, left), "cyan")]
    lines.append(Line(_bar(_share_done(board, now)), "cyan"))
    if board.compiling:
        lines.append(Line(wording.COMPILING, "yellow"))
    return lines + _workers(board, now) + _best(board) + _notes(board)


def final(board: Board, now: float, outcome: str) -> list[Line]:
    """Return the view that stays once a search has ended: its outcome, leaders and notes."""
    heading = f"{wording.title(board)}: {wording.ending(board, now, outcome)}"
    return [Line(heading, "bold", wraps=True), *_best(board), *_notes(board)]


def _share_done(board: Board, now: float) -> float:
    if board.phase_name == "fitting":
        of_budget = (now - board.began) / board.budget if board.budget else 0.0
        return max(of_budget, board.statuses.total() / max(board.n_fits, 1))
    job = board.jobs.get(CALLER)
    return job.done / job.total if job and job.total else 0.0


def _bar(share: float) -> str:
    filled = int(min(share, 1.0) * _BAR_WIDTH)
    return f"[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] {int(min(share, 1.0) * 100)}%"


def _workers(board: Board, now: float) -> list[Line]:
    """A line for each worker, idle or not, so that the view keeps its height."""
    if board.phase_name != "fitting":
        return []
    if board.n_workers > _MAX_WORKERS:
        summary = wording.many_workers([job for job in board.jobs.values() if job.work])
        return [Line(f"  {board.n_workers} workers: {summary or 'waiting'}")]
    lines = []
    for worker in range(board.n_workers):
        job, text = board.jobs.get(worker), "waiting"
        if job and job.work:
            text = f"{wording.doing(job, now)}  {wording.parameters(job.work.params, board.varied)}"
        lines.append(Line(f"  worker {worker}  {text}".rstrip()))
    return lines


def _best(board: Board) -> list[Line]:
    width = max((len(wording.score(result)) for result in board.best), default=0)
    return [
        Line(
            f"  {place:<8}  {wording.score(result):<{width}}  "
            + wording.parameters(result.params, board.varied),
            "green" if place == "best" else "none",
        )
        for place, result in zip(("best", "2nd", "3rd"), board.best, strict=False)
    ]


def _notes(board: Board) -> list[Line]:
    notes = [wording.note(text) for text in board.notes[-_MAX_NOTES:]]
    if len(board.notes) > _MAX_NOTES:
        notes.insert(0, f"({len(board.notes) - _MAX_NOTES:,} earlier notes)")
    return [Line(text, "yellow", wraps=True) for text in notes]
