"""Defines what a report tells of one search, whether from its object or its checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from shmtune.report.assessment import Assessment

Plain = bool | int | float | str | None

FAMILY = "(model)"  # among a candidate's parameters, its kind of model if there are several


@dataclass(frozen=True, eq=False)
class Fits:
    """Holds columns with one row for each fit. Unknown numbers are NaN."""

    candidate: NDArray[Any]
    split: NDArray[Any]
    status: NDArray[Any]
    scores: Mapping[str, NDArray[Any]]  # by metric; the first ranks the candidates
    error: NDArray[Any]
    method: NDArray[Any]
    worker: NDArray[Any]
    seconds: NDArray[Any]  # of fitting and scoring
    ended: NDArray[Any]  # seconds since the search began
    n_rounds: NDArray[Any]

    @property
    def metric(self) -> str:
        return next(iter(self.scores))


@dataclass(frozen=True, eq=False)
class History:
    """Holds one search's candidates, fits and outcome in plain values, for any report."""

    title: str
    params: Sequence[Mapping[str, Plain]]  # by candidate
    resources: NDArray[Any]  # by candidate, what halving gave it; NaN in other searches
    n_splits: int
    fits: Fits
    state: str = "finished"
    chosen: int | None = None  # the candidate that the search picked, if it got that far
    memory: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    notices: Sequence[str] = ()  # what a reader must know before trusting the figures
    details: Mapping[str, Sequence[str]] = field(default_factory=dict)  # lines under headings
    # By candidate, where it is known, what early stopping makes of its parameters for a refit.
    stopped: Mapping[int, Mapping[str, Plain]] = field(default_factory=dict)
    assessment: Assessment | None = None  # of the model that `shmtune run` has made

    def refit_params(self, candidate: int) -> dict[str, Plain]:
        """Return the parameters that build the candidate's model, with the rounds it stopped at."""
        return {**self.params[candidate], **self.stopped.get(candidate, {})}
