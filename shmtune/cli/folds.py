"""Decides which rows a command's search scores, and which estimate its model's score."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np

from shmtune.cli.arguments import DEFAULT_FOLDS, adapts, budget_of, is_blend
from shmtune.cli.splitting import Rows, Split, Splits, Splitter, common_rows

_ROWS_PER_SECOND = 150  # of the budget, beyond which more scored rows would buy little
_LEAST_ROWS = 2000
_LEAST_CHECKED = 10  # rows, for an estimate that means anything
_MOST_LOST = 0.01  # of the rows, to classes that some fold lacks, before fewer folds are tried


class Folds(NamedTuple):
    """Holds a search's splits, and the split on which its choice is checked."""

    cv: Splits
    check: Split | None  # None if there are too few rows


def plan_folds(splitter: Splitter, arguments: Namespace, notes: list[str]) -> Folds:
    """Return the folds of a table.

    A search that learns from its scores never sees the rows of the check. Any other has all rows,
    and its last fold checks the candidate that the other folds choose.
    """
    rows = np.arange(len(splitter.y))
    check = splitter.aside(rows) if adapts(arguments) else None
    least = arguments.folds or (2 if splitter.times is None else 1)
    if check is not None and (splitter.most_folds(check[0]) < least or _is_small(check)):
        check = None
    cv = _folds(splitter, rows if check is None else check[0], arguments, notes)
    if is_blend(arguments) and arguments.folds is None and (budget := budget_of(arguments)):
        n_all, cv = len(cv), splitter.enough(cv, max(_ROWS_PER_SECOND * budget, _LEAST_ROWS))
        if len(cv) < n_all:
            notes.append(
                f"Scoring {len(cv)} of {n_all} folds, which hold enough rows for this time budget. "
                f"--folds {n_all} scores all."
            )
    is_last_fold = len(cv) > 1 and not adapts(arguments) and not _is_small(cv[-1])
    return Folds(cv, cv[-1] if is_last_fold else check)


def plan_validation(splitter: Splitter, n_scored: int, arguments: Namespace) -> Folds:
    """Return the split of a table whose first rows are a validation file's. Half of them check."""
    scored, train = np.arange(n_scored), np.arange(n_scored, len(splitter.y))
    if n_scored < 2 * _LEAST_CHECKED or splitter.most_folds(scored) < 2:
        return Folds([(train, scored)], None)
    choosing, checking = splitter.folds(scored, 2)[0]
    return Folds([(train, choosing if adapts(arguments) else scored)], (train, checking))


def _is_small(check: Split) -> bool:
    return len(check[1]) < _LEAST_CHECKED


def _folds(splitter: Splitter, rows: Rows, arguments: Namespace, notes: list[str]) -> Splits:
    most, in_time = splitter.most_folds(rows), splitter.times is not None
    n_folds = arguments.folds or max(min(DEFAULT_FOLDS, most), 1 if in_time else 2)
    unit = "times" if in_time else "rows" if splitter.groups is None else "groups"
    is_stratified = splitter.has_classes and not in_time
    lack = f"too few {unit}" + (" outside its largest class" if is_stratified else "")
    if n_folds > most:
        advice = (
            f" Use --folds {most}." if most >= 2 else " Give it more rows, or a --validation file."
        )
        raise ValueError(f"The table has {lack} for {n_folds} folds.{advice}")
    folds = splitter.folds(rows, n_folds)
    if not folds:
        raise ValueError(
            "--time and --groups together leave no rows to train on, since every group also has "
            "late rows. Leave out --groups to score later rows, or --time to score new groups."
        )
    if in_time and splitter.has_classes and arguments.folds is None:
        folds = _with_most_classes(splitter, rows, folds)
        lack = "too few times or rows of each class"
    if arguments.folds is None and len(folds) < DEFAULT_FOLDS:
        notes.append(f"Using {len(folds)} fold(s), as the table has {lack} for {DEFAULT_FOLDS}.")
    return folds


def _with_most_classes(splitter: Splitter, rows: Rows, folds: Splits) -> Splits:
    """Folds in time cannot be stratified, and longer ones lack fewer classes."""
    tried = [folds, *(splitter.folds(rows, count) for count in range(len(folds) - 1, 0, -1))]
    shares = [common_rows(splitter.y, each).mean() for each in tried]
    return next(
        each for each, share in zip(tried, shares, strict=True) if share >= max(shares) - _MOST_LOST
    )
