"""Checks a search's `early_stopping_rounds`, and holds out the rows that fits stop on."""

import math
from collections.abc import Hashable, Iterable
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.model_selection import TimeSeriesSplit

from shmtune.estimators import final_step
from shmtune.folds.problem import Problem, Split
from shmtune.folds.stopping import stopping_adapter
from shmtune.records import Params
from shmtune.shortcuts.contract import Candidate

SHARE = 0.1  # of a training fold
Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]


def check(estimator: Any, candidates: Iterable[Params], fit_params: Params) -> None:
    """Raise unless every candidate has rounds, and leaves it to the search when to stop."""
    for params in {_kind(params): params for params in candidates}.values() or [{}]:
        whole = Candidate(0, estimator, params).estimator
        model = final_step(whole)
        adapter = stopping_adapter(model)
        if reason := adapter.objection_to_stopping(model):
            raise ValueError(
                f"early_stopping_rounds cannot be used: {reason}. "
                "Leave it out, or change the estimator."
            )
        for name, value in fit_params.items():
            if value is not None and adapter.conflicts(name.rpartition("__")[2], value):
                raise ValueError(
                    "early_stopping_rounds holds its own rows out of each training fold, and "
                    f"conflicts with the fit parameter {name}. Leave one of them out."
                )
        for name in params:
            path, _, own_name = name.rpartition("__")
            if own_name in adapter.own_patience and whole.get_params().get(path, whole) is model:
                raise ValueError(
                    f"early_stopping_rounds overrules {name}, so searching over it would change "
                    "nothing. Leave one of them out."
                )


def hold_out(problem: Problem, cv: Any, split_params: Params, splits: list[Split]) -> list[Split]:
    """Take stopping rows out of each split's training rows, as the splitter takes its test rows."""
    labels = _codes(problem.data.y) if is_classifier(problem.estimator) else None
    groups = _codes(split_params.get("groups"))
    in_time = _follows_time(cv, splits)
    held: list[Split] = []
    for number, (train, test, *_) in enumerate(splits):
        # A row that is drawn twice must not end up on both sides.
        rows, places = np.unique(train, return_inverse=True)
        classes = np.zeros(len(rows), np.intp) if labels is None else labels[rows]
        # Groups that run through time, such as shops, cannot be held out whole and late as well.
        if groups is None or (in_time and np.isin(groups[test], groups[rows]).any()):
            stops = (_latest(classes) if in_time else _stratified(classes))[places]
        else:
            stops = _whole_groups(classes, groups[rows], in_time)[places]
        if not stops.any():
            raise ValueError(
                f"early_stopping_rounds finds no rows to hold out of the {len(train)} training "
                f"rows of split {number}: every class, and one group at least, must stay in "
                "training. Use more rows, or leave early_stopping_rounds out."
            )
        held.append((train[~stops], test, train[stops]))
    return held


def _kind(params: Params) -> Hashable:
    """Equal for candidates that differ in nothing but the size of their numbers."""
    return tuple(
        (name, bool(value) if isinstance(value, Number) else _identity(value))
        for name, value in params.items()
    )


def _identity(value: Any) -> Hashable:
    return value if isinstance(value, str) else (id(value),)


def _codes(values: Any) -> Codes | None:
    """None unless there is one value for each row, as there is not for several targets."""
    array = np.asarray(values)
    if array.ndim == 0 or array.size != len(array):
        return None
    array = array.astype(str) if array.dtype == object else array
    return np.unique(array.ravel(), return_inverse=True)[1]


def _follows_time(cv: Any, splits: list[Split]) -> bool:
    """The last fold of a `KFold` is tested on later rows too, so every split has to be."""
    return isinstance(cv, TimeSeriesSplit) or all(
        len(train) and len(test) and train.max() < test.min() for train, test, *_ in splits
    )


def _latest(classes: Codes) -> Mask:
    stops = np.ones(len(classes), bool)
    stops[np.unique(classes, return_index=True)[1]] = False  # each class keeps its first row
    stops[np.flatnonzero(stops)[: -math.ceil(SHARE * len(classes))]] = False
    return stops


def _stratified(classes: Codes) -> Mask:
    """Every so many rows of a list that is shuffled, then sorted by class."""
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    spare = order[1:][np.diff(classes[order]) == 0]  # each class keeps its first row
    count = min(math.ceil(SHARE * len(classes)), len(spare))
    stops = np.zeros(len(classes), bool)
    stops[spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(np.intp)]] = True
    return stops


def _whole_groups(classes: Codes, groups: Codes, in_time: bool) -> Mask:
    """The latest groups; or random ones that keep each class to its share, then the smallest."""
    _, first_rows, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    totals = np.bincount(classes)
    spare = np.maximum(totals - 1, 0)
    if in_time:
        passes = [(np.argsort(-first_rows), spare, SHARE)]
    else:
        order = np.random.default_rng(0).permutation(len(sizes))
        passes = [
            (order, np.minimum(np.ceil(SHARE * totals), spare), SHARE),
            (order[np.argsort(sizes[order], kind="stable")], spare, SHARE / 2),
        ]
    members = np.split(classes[np.argsort(groups)], np.cumsum(sizes)[:-1])
    taken, chosen = np.zeros_like(totals), np.zeros(len(sizes), bool)
    for order, limits, enough in passes:
        for group in order[~chosen[order]]:
            if taken.sum() >= enough * len(classes):
                break
            more = taken + np.bincount(members[group], minlength=len(totals))
            if (more <= limits).all():
                taken, chosen[group] = more, True
    return chosen[groups]
