"""Decides from the splits scored so far which candidates are beaten, in pure functions."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

Scores = Sequence[float]  # of one candidate on its first splits

LEVEL = 0.05  # the chance, at one look, of dropping a candidate that is as good as its rival
BORROWED = 4  # the most degrees of freedom that other candidates' noise counts for


def first_look(n_splits: int) -> int:
    """Return how many splits every candidate gets before any is pruned."""
    return min(n_splits, 2 if n_splits <= 5 else 3)


def by_rank(scores: Mapping[int, Scores]) -> list[int]:
    """Return the candidates best first, with ties in order of proposal, less those with a NaN."""
    means = {candidate: sum(each) / len(each) for candidate, each in scores.items()}
    sound = (candidate for candidate, mean in means.items() if not math.isnan(mean))
    return sorted(sound, key=lambda candidate: (-means[candidate], candidate))


def beaten(scores: Mapping[int, Scores], n_kept: int) -> list[int]:
    """Return the candidates that will not be among the `n_kept` best.

    All must have been scored on the same splits.
    """
    ranked = by_rank(scores)
    if len(ranked) < n_kept:
        return []
    rival, behind = scores[ranked[n_kept - 1]], ranked[n_kept:]
    noise = Noise([scores[candidate] for candidate in behind], rival)
    failed = sorted(scores.keys() - set(ranked))
    return failed + [each for each in behind if noise.shows_beaten(scores[each], rival, LEVEL)]


class Noise:
    """Estimates how much a candidate's difference from its rival varies between splits.

    Two or three splits say little about that, and equal differences happen by chance with a metric
    such as accuracy. So each test also borrows from what the other candidates show.
    """

    def __init__(self, others: Sequence[Scores], rival: Scores, or_rivals: bool = False) -> None:
        """With `or_rivals`, the spread of the rival's scores serves until others have shown any.

        It is a cautious guess, as it includes how hard each split is, which a difference does not.
        """
        differences = [_differences(each, rival) for each in others if len(each) > 1]
        variances = [float(each.var(ddof=1)) for each in differences if np.isfinite(each).all()]
        self._variance = float(np.median(variances)) if variances else 0.0
        self._freedom = min(BORROWED, len(variances) - 1) if self._variance else 0
        if or_rivals and not self._freedom and len(rival) > 1 and np.isfinite(rival).all():
            self._variance = float(np.var(rival, ddof=1))
            self._freedom = min(BORROWED, len(rival) - 1)

    def shows_beaten(self, scores: Scores, rival: Scores, level: float) -> bool:
        """A one-sided paired t-test on the splits that `scores` has."""
        differences = _differences(scores, rival)
        if not np.isfinite(differences).all():
            return not sum(scores) >= sum(rival[: len(scores)])
        freedom = self._freedom + len(differences) - 1
        squares = self._freedom * self._variance + float(
            np.square(differences - differences.mean()).sum()
        )
        if not freedom or (not squares and len(differences) < 3):
            return False
        error = math.sqrt(squares / freedom / len(differences))
        return bool(differences.mean() > stdtrit(freedom, 1 - level) * error)


def _differences(scores: Scores, rival: Scores) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # between infinite scores
        return np.subtract(rival[: len(scores)], scores)
