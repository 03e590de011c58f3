"""Defines what is known of a final model beyond its search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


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
