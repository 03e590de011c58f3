"""Computes the numbers behind a report's charts and leaderboard, as its script takes them."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.report import wording
from shmtune.report.history import History, Plain
from shmtune.report.standings import Standings
from shmtune.report.timeline import bars_of

MAX_POINTS = 1500  # in one chart; each is an element of the page
_MAX_SPREAD = 11  # dots in a row of the leaderboard
_FEW_NUMBERS = 6  # so few are spaced evenly, as levels
_MAX_LEVELS = 12  # on an axis of values that are not numbers


def chart_data(history: History, standings: Standings, most: int = MAX_POINTS) -> dict[str, Any]:
    """Return all that is drawn, as values that JSON can hold. A chart has `most` points at most."""
    drawn = _drawn(standings, most)
    return {
        "metric": wording.printable(history.fits.metric, 60),
        "nSplits": history.n_splits,
        "best": standings.best,
        "order": standings.order.tolist(),
        "rank": standings.rank.tolist(),
        "status": standings.status.tolist(),
        "nScored": standings.n_scored.tolist(),
        "mean": _numbers(standings.estimate, 12),
        "std": _numbers(standings.std),
        "spread": [_numbers(_spread(scores), 9) for scores in standings.scores],
        "others": [
            {"name": wording.printable(name, 60), "values": _numbers(means, 12)}
            for name, means in standings.other_means.items()
        ],
        "seconds": _numbers(standings.seconds),
        "rounds": _numbers(standings.n_rounds),
        "resources": _numbers(history.resources, 12),
        "ended": _numbers(standings.ended),
        "drawn": drawn.tolist(),
        "range": score_range(standings.estimate[drawn], standings.estimate[standings.order[:1]]),
        "leaders": leaders_in_turn(history, standings),
        "parameters": [_parameter(history, name, drawn) for name in varied_names(history)],
        "bars": [asdict(bar) for bar in bars_of(history.fits)],
        "memory": [
            {"name": wording.printable(name, 40), **peak} for name, peak in history.memory.items()
        ],
    }


def varied_names(history: History) -> list[str]:
    """Return the parameters that tell candidates apart."""
    names = dict.fromkeys(name for params in history.params for name in params)
    return [
        name for name in names if len({repr(each.get(name, ...)) for each in history.params}) > 1
    ]


def leaders_in_turn(history: History, standings: Standings) -> list[int]:
    """Each candidate that led when it finished. Resumed ones count as finished at the start."""
    ranked = np.flatnonzero((standings.rank > 0) & np.isfinite(standings.mean))
    times = np.nan_to_num(standings.ended[ranked])
    leaders: list[int] = []
    for candidate in ranked[np.lexsort((standings.rank[ranked], times))].tolist():
        if not leaders or standings.rank[candidate] < standings.rank[leaders[-1]]:
            leaders.append(candidate)
    return leaders


def score_range(means: NDArray[Any], leader: NDArray[Any]) -> list[float] | None:
    """Leaves out scores, a quarter at most, so bad that the good ones would lie on one line."""
    if not len(means):
        return None
    high, quartile = means.max(), np.quantile(means, 0.25, method="higher")
    fence = high - 5 * (high - quartile) if quartile < high else -np.inf
    low = np.concatenate([means[means >= fence], leader[np.isfinite(leader)]]).min()
    margin = 0.06 * (high - low) or 0.01 * abs(high) or 1.0
    return [float(low - margin), float(high + margin)]


def _drawn(standings: Standings, most: int) -> NDArray[Any]:
    """All that have a score; or the leaders and a sample of the rest."""
    scored = standings.order[np.isfinite(standings.mean[standings.order])]
    if len(scored) <= most:
        return scored
    n_leaders = most // 5
    picks = np.linspace(n_leaders, len(scored) - 1, most - n_leaders).astype(int)
    return np.concatenate([scored[:n_leaders], scored[picks]])


def _spread(scores: NDArray[Any]) -> NDArray[Any]:
    scores = scores[np.isfinite(scores)]
    if len(scores) <= _MAX_SPREAD:
        return scores
    return np.quantile(scores, np.linspace(0, 1, _MAX_SPREAD))


def _parameter(history: History, name: str, drawn: NDArray[Any]) -> dict[str, Any]:
    """`values` sort the leaderboard. Without `levels` they are also the places on the axis."""
    given = [params[name] for params in history.params if name in params]
    labels = [wording.label(params[name]) if name in params else None for params in history.params]
    values = [params.get(name) for params in history.params]
    numbers = [_number(value) for value in values]
    axis: dict[str, Any] = {
        "name": wording.printable(name, 80),
        "labels": labels,
        "values": numbers,
    }
    axis["isNumeric"] = all(_number(value) is not None for value in given)
    distinct = sorted({number for row in drawn if (number := numbers[row]) is not None})
    if axis["isNumeric"] and len(distinct) > _FEW_NUMBERS:
        return axis | {"decades": _decades(distinct)}
    best_first = dict.fromkeys(labels[row] for row in drawn if labels[row] is not None)
    place = dict(zip(labels, numbers, strict=True))
    levels = sorted(
        list(best_first)[:_MAX_LEVELS], key=lambda at: (place[at] is None, place[at] or 0, at)
    )
    return axis | {"levels": levels, "hasMore": len(best_first) > _MAX_LEVELS}


def _number(value: Plain) -> float | None:
    return None if value is None or isinstance(value, bool | str) else value


def _decades(ascending: Sequence[float]) -> float | None:
    """The span of values that lie more evenly on a logarithmic axis; otherwise None."""
    if ascending[0] <= 0 or ascending[-1] < 10 * ascending[0]:
        return None
    low, middle, high = ascending[0], float(np.median(ascending)), ascending[-1]
    decades = math.log10(high) - math.log10(low)
    linear, log = (middle - low) / (high - low), (math.log10(middle) - math.log10(low)) / decades
    return decades if abs(log - 0.5) < abs(linear - 0.5) else None


def _numbers(values: NDArray[Any], digits: int = 6) -> list[float | None]:
    """JSON has no NaN or infinity."""
    finite = np.isfinite(values).tolist()
    return [
        float(f"{value:.{digits}g}") if is_finite else None
        for value, is_finite in zip(values.tolist(), finite, strict=True)
    ]
