"""Sums up each candidate's fits, and puts the candidates in order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.report.history import History

FAULTS = ("crashed", "timeout", "failed")


@dataclass(frozen=True, eq=False)
class Standings:
    """Holds columns with one row for each candidate. Means are over the scored splits."""

    scores: NDArray[Any]  # candidates × splits, NaN where there is none
    mean: NDArray[Any]
    estimate: NDArray[Any]  # of the mean over all splits; `mean` itself if all gave a score
    std: NDArray[Any]
    n_scored: NDArray[Any]
    other_means: dict[str, NDArray[Any]]
    status: NDArray[Any]  # "ok", one of FAULTS, "no score", "pruned", "unfinished", "not run"
    seconds: NDArray[Any]  # for one fit
    n_rounds: NDArray[Any]
    ended: NDArray[Any]
    rank: NDArray[Any]  # from 1 and shared by ties; 0 unless the status is ok
    order: NDArray[Any]  # the candidates, best first
    best: int | None


def standings_of(history: History) -> Standings:
    """Return each candidate's mean, status and rank. Only fully scored ones get a rank."""
    fits = history.fits
    is_ok = fits.status == "ok"

    def by_split(values: NDArray[Any], kept: NDArray[Any]) -> NDArray[Any]:
        table = np.full((len(history.params), history.n_splits), np.nan)
        table[fits.candidate[kept], fits.split[kept]] = values[kept]
        return table

    scores, *others = (by_split(values, is_ok) for values in fits.scores.values())
    mean, n_scored = _mean(scores), np.count_nonzero(~np.isnan(scores), axis=1)
    with np.errstate(all="ignore"):  # of infinite scores
        std = np.sqrt(_mean(np.square(scores - mean[:, None])))
    status = _status(history, (n_scored == history.n_splits) & ~np.isnan(mean))
    estimate = _estimate(history, scores, mean, status == "ok")
    order, rank = _ranking(history, estimate, status == "ok")
    leader = int(order[0]) if rank.any() else None
    ran = ~np.isin(fits.status, ("skipped", "pruned"))
    return Standings(
        scores=scores,
        mean=mean,
        estimate=estimate,
        std=std,
        n_scored=n_scored,
        other_means=dict(zip(list(fits.scores)[1:], map(_mean, others), strict=True)),
        status=status,
        seconds=_mean(by_split(fits.seconds, ran)),
        n_rounds=_mean(by_split(fits.n_rounds, is_ok)),
        ended=np.fmax.reduce(by_split(fits.ended, ran), axis=1, initial=np.nan),
        rank=rank,
        order=order,
        best=leader if history.chosen is None else history.chosen,
    )


def _mean(table: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):  # an empty row is NaN, without `nanmean`'s warning
        return np.nansum(table, axis=1) / np.count_nonzero(~np.isnan(table), axis=1)


def _estimate(
    history: History, scores: NDArray[Any], mean: NDArray[Any], is_ok: NDArray[Any]
) -> NDArray[Any]:
    """Some splits are harder than others, so a few are judged by the leader's scores on them."""
    estimate, resources = mean.copy(), np.nan_to_num(history.resources)
    is_complete = is_ok & np.isfinite(mean)
    for level in np.unique(resources[is_complete]):
        peers = np.flatnonzero(is_complete & (resources == level))
        leader, partial = peers[np.argmax(mean[peers])], ~is_ok & (resources == level)
        estimate[partial] = mean[leader] + _mean(scores[partial] - scores[leader])
    return estimate


def _status(history: History, is_complete: NDArray[Any]) -> NDArray[Any]:
    """Later assignments win, so a candidate is known by the worst that befell it."""
    fits = history.fits
    status = np.full(len(history.params), "unfinished", object)
    n_ok = np.bincount(fits.candidate[fits.status == "ok"], minlength=len(status))
    status[n_ok == 0] = "not run"
    status[n_ok == history.n_splits] = "no score"
    status[is_complete] = "ok"
    for word in ("pruned", *reversed(FAULTS)):
        status[fits.candidate[fits.status == word]] = word
    return status


def _ranking(
    history: History, mean: NDArray[Any], is_ok: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Scores compare only at equal resources, and one from more resources counts for more."""
    resources = np.nan_to_num(history.resources)
    order = np.lexsort((-mean, -resources, np.isnan(mean), ~is_ok))
    ranked = order[: np.count_nonzero(is_ok)]
    is_new = np.ones(len(ranked), bool)
    is_new[1:] = (mean[ranked[1:]] != mean[ranked[:-1]]) | (np.diff(resources[ranked]) != 0)
    rank = np.zeros(len(mean), int)
    rank[ranked] = np.maximum.accumulate(np.where(is_new, np.arange(1, len(ranked) + 1), 0))
    return order, rank
