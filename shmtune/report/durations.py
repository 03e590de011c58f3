"""Predicts how long each job takes from the jobs seen so far. It reads no clock."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.records import Work

Floats = NDArray[np.float64]

# Prior standard deviations, all in log seconds.
_POWER_OF_COST = 0.3
_PARAMETER = 0.8  # across half of its range
_PARAMETER_BESIDE_COST = 0.1  # a cost has already accounted for the parameters that matter most
_WORK = 0.15  # what no parameter explains

_MAX_LEVELS = 8
_MAX_REGRESSION_ROWS = 500
_SHORTEST = 1e-6  # seconds; keeps logarithms finite


class TimeSample(NamedTuple):
    """Holds one job's time, measured or projected, and the variance of its logarithm."""

    work: Work
    seconds: float
    variance: float


class Durations:
    """Counts the waiting jobs of one label, and predicts each one's seconds by regression."""

    def __init__(self) -> None:
        self.is_stage = True
        self._rows: dict[Work, int] = {}
        self._waiting = np.zeros(0)
        self._weight = np.zeros(0)
        self._weighted_seconds = np.zeros(0)
        self._design: tuple[Floats, Floats] | None = None

    @property
    def waiting(self) -> Floats:
        """Jobs that have not begun, per work."""
        return np.maximum(self._waiting, 0)

    def expect(self, works: Sequence[Work]) -> None:
        for work in works:
            self._rows.setdefault(work, len(self._rows))
        growth = (0, len(self._rows) - len(self._waiting))
        self._waiting = np.pad(self._waiting, growth)
        self._weight = np.pad(self._weight, growth)
        self._weighted_seconds = np.pad(self._weighted_seconds, growth)
        np.add.at(self._waiting, [self._rows[w] for w in works], [w.n_jobs for w in works])
        self.is_stage = self.is_stage and not any(work.params for work in works)
        self._design = None

    def row(self, work: Work) -> int:
        if work not in self._rows:
            self.expect([work])
        return self._rows[work]

    def take(self, work: Work, n_jobs: int) -> None:
        row = self.row(work)
        self._waiting[row] -= n_jobs

    def learn(self, sample: TimeSample) -> None:
        self._add(sample, self._weight, self._weighted_seconds)

    def predict(self, running: Sequence[TimeSample]) -> Floats | None:
        """Seconds per job for every work, or None while no job has given a time."""
        weight, weighted_seconds = self._weight.copy(), self._weighted_seconds.copy()
        for sample in running:
            self._add(sample, weight, weighted_seconds)
        seen = np.flatnonzero(weight)
        if not len(seen):
            return None
        if self._design is None:
            self._design = _design(list(self._rows))
        observed = np.log(weighted_seconds[seen] / weight[seen])
        return _regress(*self._design, seen, observed, weight[seen])

    def _add(self, sample: TimeSample, weight: Floats, weighted_seconds: Floats) -> None:
        row = self._rows[sample.work]
        weight[row] += 1 / sample.variance
        weighted_seconds[row] += max(sample.seconds, _SHORTEST) / sample.variance


def _regress(
    log_cost: Floats, features: Floats, seen: NDArray[np.intp], observed: Floats, weight: Floats
) -> Floats:
    """Ridge regression of log seconds around log cost; a work's own times then override it."""
    trust = 1 / (_WORK**2 + 1 / weight)
    some = slice(None, None, 1 + len(seen) // _MAX_REGRESSION_ROWS)
    rows, target = features[seen[some]], (observed - log_cost[seen])[some]
    centre = np.average(rows, axis=0, weights=trust[some])
    level = np.average(target, weights=trust[some])
    # einsum stays on this thread, where BLAS would wake threads that compete with the workers.
    gram = np.einsum("ij,ik->jk", (rows - centre) * trust[some, None], rows - centre)
    moment = np.einsum("ij,i->j", rows - centre, trust[some] * (target - level))
    slopes = np.linalg.solve(gram + np.eye(len(gram)), moment)
    fitted = log_cost + level + np.einsum("ij,j->i", features, slopes) - centre @ slopes
    residual = observed - fitted[seen]
    # Seconds add up, so the mean is wanted, and a fit to logarithms gives the median.
    seconds = np.exp(fitted) * np.average(np.exp(residual), weights=trust)
    seconds[seen] = np.exp(fitted[seen] + residual * weight / (weight + 1))
    return seconds


def _design(works: Sequence[Work]) -> tuple[Floats, Floats]:
    """Log costs, and features scaled so that every slope has a standard normal prior."""
    log_cost = np.log(np.maximum([work.cost for work in works], _SHORTEST))
    scale = _PARAMETER_BESIDE_COST if np.ptp(log_cost) else _PARAMETER
    columns = [log_cost * _POWER_OF_COST]
    for name in dict.fromkeys(name for work in works for name in work.params):
        values = [work.params.get(name) for work in works]
        columns += [column * scale for column in _features(values)]
    return log_cost, np.column_stack(columns)


def _features(values: Sequence[Any]) -> Iterator[Floats]:
    """One parameter as columns: a trend if it has numbers, and a step per value if it has few."""
    levels: dict[Any, int] = {}
    codes = np.array([levels.setdefault(_level(value), len(levels)) for value in values])
    numbers = np.array([key if isinstance(key, float) else np.nan for key in levels])
    on_trend = np.isfinite(numbers) & (np.isfinite(numbers).sum() > 1)
    if on_trend.any():
        trend = np.zeros(len(levels))
        trend[on_trend] = _spread(numbers[on_trend])
        yield trend[codes]
    if len(levels) > 1:
        few = len(levels) <= _MAX_LEVELS
        for code in np.flatnonzero(few | ~on_trend)[:_MAX_LEVELS]:
            yield (codes == code) * (0.3 if on_trend[code] else 1.0)


def _level(value: Any) -> Any:
    """A hashable stand-in. Candidates share the grid's objects, so identity tells them apart."""
    if isinstance(value, float | int | np.floating | np.integer) and -1e30 < value < 1e30:
        return float(value)
    return value if isinstance(value, str) else id(value)


def _spread(numbers: Floats) -> Floats:
    """Map distinct numbers onto -1..1, by their logarithms if all are positive."""
    scaled = np.log(numbers) if numbers.min() > 0 else numbers
    return 2 * (scaled - scaled.min()) / (np.ptp(scaled) or 1.0) - 1
