"""Defines what is known of a final model beyond its search, and puts that into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shmtune.report.wording import figures


class Estimate(NamedTuple):
    """A model's score on rows that had no say in choosing it."""

    score: float
    error: float  # its standard error
    baseline: float  # the score of a model that reads no column
    n_rows: int
    kind: str  # of those rows, such as "later"
    # For classes, their names and the counts of true by predicted; else true and predicted values.
    labels: Sequence[str] | None
    outcomes: Sequence[Sequence[float]]


@dataclass(frozen=True)
class Assessment:
    """Holds a model's members, its estimate and the columns that it relies on."""

    members: Sequence[Mapping[str, Any]] = ()  # of a blend: name, estimator, weight and params
    estimate: Estimate | None = None
    giveaways: Sequence[str] = ()  # columns
    importances: Mapping[str, float] = field(default_factory=dict)  # shares, largest first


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
        f"The column {column} alone all but gives the target away. If it is not known yet when "
        f"you predict, this score is too good: pass --drop {column}."
    )
