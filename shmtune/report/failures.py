"""Gathers the fits that gave no score by their cause."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shmtune.report.history import Fits
from shmtune.report.standings import FAULTS

_NAN = "The scorer gave NaN, or raised an error that the search turned into a warning."


@dataclass(frozen=True)
class Failure:
    status: str
    cause: str
    text: str  # of the first fit, with its traceback if it has one
    n_fits: int
    candidates: list[int]


def failures_of(fits: Fits) -> list[Failure]:
    """Return the failed fits grouped by cause, the most frequent first.

    Causes that differ only in numbers or in their candidate count as one.
    """
    is_nan = (fits.status == "ok") & np.isnan(fits.scores[fits.metric])
    rows_by_kind: dict[tuple[str, str], list[int]] = {}
    for row in np.flatnonzero(np.isin(fits.status, FAULTS) | is_nan).tolist():
        kind = _kind(fits.error[row] or "")
        rows_by_kind.setdefault((fits.status[row], kind), []).append(row)
    failures = []
    for (status, _), rows in rows_by_kind.items():
        text = _NAN if status == "ok" else fits.error[rows[0]] or "No cause was recorded."
        candidates = np.unique(fits.candidate[rows]).tolist()
        word = "no score" if status == "ok" else status
        failures.append(Failure(word, cause_of(text), text, len(rows), candidates))
    return sorted(failures, key=lambda failure: -failure.n_fits)


@lru_cache(maxsize=256)
def _kind(error: str) -> str:
    """The cause's words, sorted, as each process lists a set of choices in an order of its own."""
    cause = re.sub(r"^Candidate \d+ \(.*\) (?=was|exited|lost)", "", cause_of(error))
    return " ".join(sorted(re.findall(r"[^\W\d]+", re.sub(r"\d[\d.e+-]*", " ", cause))))


def cause_of(error: str) -> str:
    """Return the first line of a traceback's last exception, or of any other text."""
    lines = error.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    unindented = [line for line in lines if line[:1].strip()]
    # scikit-learn and LightGBM begin some messages on the line after the exception's name.
    n_lines = 2 if unindented and unindented[0].rstrip().endswith(":") else 1
    return re.sub(r"^(\w+\.)+(?=\w+:)", "", " ".join(unindented[:n_lines]) or error.strip())
