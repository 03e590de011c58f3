"""Picks the weights of a blend by greedy selection with replacement (Caruana et al., 2004).

Each step adds the candidate that gives the mean of those chosen so far the best score. A candidate
that is chosen twice counts twice, so that weights are whole numbers and few are above zero.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.folds.fold import Rows

Array = NDArray[Any]
Predict = Callable[[int, Rows], Array]  # a candidate's held-out predictions for some rows
Judge = Callable[[Array], float]  # scores predictions for fixed rows; higher is better

N_SHORTLISTED = 64  # candidates that each step tries
PATIENCE = 5  # steps without a better score, after which no more are taken


class Selection(NamedTuple):
    """The blend, and the candidate that is best alone."""

    counts: Counter[int]  # of how often each candidate was chosen
    single: int


def select(pool: Sequence[int], predict: Predict, rows: Rows, judge: Judge, size: int) -> Selection:
    """Take up to `size` steps on these rows, and return the blend at its best."""
    alone = _nan_last([judge(predict(candidate, rows)) for candidate in pool])
    listed = [pool[place] for place in _shortlist(np.argsort(-alone, kind="stable"))]
    predictions = [predict(candidate, rows) for candidate in listed]
    chosen, total = [0], predictions[0].copy()
    best, n_kept = alone.max(), 1
    while len(chosen) < min(size, n_kept + PATIENCE):
        scores = _nan_last([judge((total + each) / (len(chosen) + 1)) for each in predictions])
        chosen.append(pick := int(scores.argmax()))
        total += predictions[pick]
        if scores[pick] > best + 1e-12 * abs(scores[pick]):  # and not just by rounding
            best, n_kept = scores[pick], len(chosen)
    return Selection(Counter(listed[place] for place in chosen[:n_kept]), listed[0])


def cross_predict(
    pool: Sequence[int],
    predict: Predict,
    halves: tuple[Rows, Rows],
    judge_of: Callable[[Rows], Judge],
    size: int,
) -> tuple[Array, Array]:
    """Predict each half by the blend, and by the single candidate, that the other half chooses."""
    blends, singles = [], []
    for own, other in (halves, halves[::-1]):
        counts, single = select(pool, predict, other, judge_of(other), size)
        blends.append(sum(n * predict(each, own) for each, n in counts.items()) / counts.total())
        singles.append(predict(single, own))
    return np.concatenate(blends), np.concatenate(singles)


def _shortlist(best_first: Rows) -> Rows:
    """Keep the leaders and an even sample of the rest, since a weak model may still add much."""
    if len(best_first) <= N_SHORTLISTED:
        return best_first
    n_leaders = N_SHORTLISTED // 2
    sample = np.linspace(n_leaders, len(best_first) - 1, N_SHORTLISTED - n_leaders).astype(int)
    return best_first[np.concatenate([np.arange(n_leaders), sample])]


def _nan_last(scores: Sequence[float]) -> Array:
    return np.where(np.isnan(scores), -np.inf, scores)
