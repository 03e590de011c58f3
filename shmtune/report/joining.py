"""Joins the histories of a portfolio's searches: each family's turns, and then the families."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from shmtune.report.history import FAMILY, Fits, History


def continued(earlier: History | None, later: History) -> History:
    """Return a family's history after one more turn, which began by resuming the earlier fits.

    Those keep the method, worker and time that they had. A turn that ended before it had resumed
    them all counts for nothing.
    """
    if earlier is None:
        return later
    old, new = earlier.fits, later.fits
    if np.count_nonzero(new.status == "ok") < np.count_nonzero(old.status == "ok"):
        return earlier
    rows = {fit: row for row, fit in enumerate(zip(old.candidate, old.split, strict=True))}
    columns = {name: getattr(new, name).copy() for name in ("worker", "ended")}
    columns["method"] = new.method.astype(object)
    for row in np.flatnonzero(new.method == "resumed"):
        source = rows.get((new.candidate[row], new.split[row]))
        if source is not None and old.status[source] == "ok":
            for name, column in columns.items():
                column[row] = getattr(old, name)[source]
    return replace(later, fits=replace(new, **columns))


def joint_history(families: Mapping[str, History]) -> History:
    """Return the families' histories as one, in which each candidate names its family."""
    parts = list(families.values())
    starts = np.cumsum([0, *(len(each.params) for each in parts)]).tolist()
    pairs = list(zip(parts, starts, strict=False))
    fits = [replace(each.fits, candidate=each.fits.candidate + start) for each, start in pairs]
    columns: dict[str, Any] = {
        column.name: np.concatenate([getattr(each, column.name) for each in fits])
        for column in fields(Fits)
        if column.name != "scores"
    }
    scores = {fits[0].metric: np.concatenate([each.scores[each.metric] for each in fits])}
    return replace(
        parts[0],
        params=[{FAMILY: name, **own} for name, each in families.items() for own in each.params],
        resources=np.full(starts[-1], np.nan),
        n_splits=max(each.n_splits for each in parts),
        fits=Fits(**columns, scores=scores),
        chosen=None,
        stopped={start + at: own for each, start in pairs for at, own in each.stopped.items()},
        memory={name: peak for each in parts for name, peak in each.memory.items()},
        details={
            f"Plan for {name}": each.details.get("Plan", ()) for name, each in families.items()
        },
    )
