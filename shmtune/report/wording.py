"""Words the phrases that every view uses, as printable text."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from shmtune.records import UNFINISHED, Activity, Params, Result
from shmtune.report.assessment import Estimate
from shmtune.report.board import Board
from shmtune.report.history import Plain
from shmtune.report.job import RunningJob
from shmtune.report.time_left import CALLER

COMPILING = "compiling kernels (this happens once; later runs load them from a cache)"

_VALUE_WIDTH = 32
_PARAMS_WIDTH = 160


def printable(text: str, width: int) -> str:
    """Return one line of at most `width` characters, with control characters spelled out."""
    line = " ".join(text[: 8 * width].split())
    line = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)
    return line if len(line) <= width else line[: width - 3] + "..."


def label(value: Plain) -> str:
    """Return a parameter's value as short text, in which a whole float keeps its ".0"."""
    if isinstance(value, float):
        text = f"{value:.4g}"
        return f"{text}.0" if text.lstrip("-").isdigit() and value.is_integer() else text
    return printable(str(value), 300) or '""'


def figures(value: float, digits: int) -> str:
    """Return the number to that many significant digits, with no exponent until it is long."""
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    """Return a time such as "8 s", "2 min 05 s" or "1 h 30 min"."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def title(board: Board) -> str:
    """Return the search's title as one printable line of at most 80 characters."""
    return printable(board.title, 80)


def note(text: str) -> str:
    """Return a note as one printable line of at most 500 characters."""
    return printable(text, 500)


def status(board: Board, left: float | None) -> str:
    """Return the phase, how far it has come and its time left."""
    name, caller = board.phase_name, board.jobs.get(CALLER)
    if name == "fitting":
        parts = [
            (_stage(board) or name) if board.has_begun else "starting the workers",
            fits(board),
        ]
    else:
        parts = [_PHASES.get(name, name), count(caller) if caller else ""]
    if left is not None:
        parts.append(f"about {duration(max(left, 1))} left")
    return ", ".join(filter(None, parts))


_PHASES = {
    "reading": "reading the files",
    "sharing": "sharing the data",
    "refitting": "refitting the best candidate",
}


def ending(board: Board, now: float, outcome: str) -> str:
    """Return how a search ended, such as "done after 3.2 s, 50/50 fits"."""
    seconds = now - board.began
    took = f"{seconds:.1f} s" if seconds < 10 else duration(seconds)
    return f"{outcome} after {took}" + (f", {fits(board)}" if board.n_fits else "")


def fits(board: Board) -> str:
    extras = {"failed": board.n_failed, **{word: board.statuses[word] for word in UNFINISHED}}
    aside = ", ".join(f"{n:,} {word}" for word, n in extras.items() if n)
    total = "" if board.is_open_ended else f"/{board.n_fits:,}"
    return f"{board.n_done:,}{total} fits" + (f" ({aside})" if aside else "")


def count(job: RunningJob) -> str:
    """How far a job has come, in its own unit; empty if it counts nothing."""
    if job.activity == Activity.BYTES:
        unit, size = ("GB", 1e9) if job.total >= 1e9 else ("MB", 1e6)
        return f"{job.done / size:.1f}/{job.total / size:.1f} {unit}"
    if job.activity == Activity.COMPILING:
        return "compiling"
    if job.activity == Activity.STARTED:
        return ""
    unit = {Activity.ROUNDS: "round", Activity.ROWS: "row"}.get(job.activity, "column")
    return f"{unit} {job.done:,}" + (f"/{job.total:,}" if job.total else "")


def doing(job: RunningJob, now: float) -> str:
    """Return the split and the count, or the time so far for a job that counts nothing."""
    stage = f"{job.work.label} " if job.work and _is_stage(job) else ""
    return f"{stage}split {job.split}, {count(job) or duration(now - job.began)}"


def many_workers(jobs: Collection[RunningJob]) -> str:
    """Return what many workers are doing as one phrase, such as "12 fitting, 4 binning"."""
    kinds = Counter(job.work.label if job.work and _is_stage(job) else "fitting" for job in jobs)
    phrase = ", ".join(f"{n} {kind}" for kind, n in kinds.most_common())
    rounds = [job.done for job in jobs if job.activity == Activity.ROUNDS]
    return phrase + (f", rounds {min(rounds):,} to {max(rounds):,}" if rounds else "")


def score(result: Result) -> str:
    """Return a candidate's mean score and standard deviation, such as "0.95 +/- 0.012"."""
    return f"{result.mean_score:.5g} +/- {result.std_score:.2g}"


def parameters(params: Params, varied: Collection[str]) -> str:
    """Return the parameters that tell candidates apart, or all of them if none does."""
    names = [name for name in params if name in varied] or list(params)
    return printable(", ".join(f"{name}={_value(params[name])}" for name in names), _PARAMS_WIDTH)


def _value(value: object) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    try:
        text = f"{value:.4g}" if isinstance(value, float) else repr(value)
    except Exception:  # a user's __repr__
        text = type(value).__name__
    return printable(text, _VALUE_WIDTH)


def _is_stage(job: RunningJob) -> bool:
    """Stages are named like "binning". A fit of the default parameters has no params either."""
    return job.work is not None and not job.work.params and job.work.label.endswith("ing")


def _stage(board: Board) -> str | None:
    """The stage's name while no fit runs beside it."""
    jobs = [job for job in board.jobs.values() if job.work]
    return jobs[0].work.label if jobs and jobs[0].work and all(map(_is_stage, jobs)) else None


def estimate_line(estimate: Estimate, metric: str) -> str:
    """Return the estimate beside the baseline's score."""
    guess = "the classes' shares" if estimate.labels else "one number"
    return (
        f"Estimated {metric}: {figures(estimate.score, 4)} +/- {figures(estimate.error, 2)}, on "
        f"{estimate.n_rows:,} {estimate.kind} rows that did not choose the model. "
        f"Baseline, predicting {guess} for every row: {figures(estimate.baseline, 4)}."
    )


def giveaway_line(column: str) -> str:
    """Return the warning for a column, whose name is given in quotes."""
    return (
        f"The column {column} alone predicts the target almost perfectly. If it is not known yet "
        f"when you predict, this score is too good: pass --drop {column}."
    )
