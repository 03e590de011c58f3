"""Turns a command's files into the rows, target and folds of its search."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmtune.cli import splitting, target
from shmtune.cli.columns import columns_of
from shmtune.cli.folds import plan_folds, plan_validation
from shmtune.cli.frames import Frames, index_names
from shmtune.cli.leaks import giveaways, repeats
from shmtune.cli.leaks.ties import Ties
from shmtune.cli.reading import SPELLING, file_options
from shmtune.cli.splitting import Rows, Split, Splits, Splitter
from shmtune.files.loading import Loaded, make_request
from shmtune.files.names import find, listed
from shmtune.files.options import FileOptions, shown
from shmtune.files.request import Types
from shmtune.model.features import Features, learn_features

_MOST_LOST = 0.05  # of the rows, to classes that a split by time cannot score
_ADD_COLUMNS = "The file needs one besides the target and those in --drop."
_SORTED = (
    "The rows are split by time, and each class has its own period. If the order of the rows means "
    "nothing, pass --shuffle, and --drop the column of times."
)


@dataclass(frozen=True)
class TrainingData:
    """Holds the rows, target and folds of a search, and what its saved model must know."""

    X: Any  # prepared, as `frames` holds it
    y: Any  # numbers, or classes counted from 0
    frames: Frames
    features: Features | None  # None unless the file has named columns
    classes: NDArray[Any] | None  # the file's labels; None for regression
    types: Types
    final: tuple[Any, Any]  # the final fit's X and y
    notes: Sequence[str] = ()
    cv: Splits = field(default_factory=list)
    check: Split | None = None  # for the estimate: rows to fit on, and rows that choose nothing
    groups: Any = None
    in_time: bool = False  # whether later rows are scored
    scored_classes: NDArray[Any] | None = None  # those in y
    giveaways: Sequence[str] = ()

    @property
    def n_rows(self) -> int:
        """The number of rows that the model learns."""
        return len(self.final[1])

    def part(self, rows: Rows) -> tuple[Any, Any]:
        """Return X and y of these rows, in the table's order."""
        kept = splitting.mask_of(rows, len(self.y))
        return self.X[kept], self.y[kept]


def load_table(
    arguments: Namespace, takes_raw: bool = False, frames: Frames | None = None
) -> TrainingData:
    """Read the files, infer the task, and prepare the features and the folds.

    With `takes_raw`, the estimator gets the columns as they were read.
    """
    frames = frames or Frames()
    options, notes = file_options(arguments), list[str]()
    plain = replace(options, target=None, drop=(), text=(), number=())
    # The model keeps a decimal mark that the file shows, as it does one that is given.
    options = replace(options, decimal=make_request(arguments.files, options).options.decimal)
    loaded = frames.read(arguments.files, options)
    X, labels = _labelled(loaded, notes, "")
    task = target.infer_task(labels, arguments.task)
    classes = target.classes_of(labels) if task == "classification" else None
    notes.insert(0, target.describe(labels, classes, is_inferred=arguments.task is None))
    if index := index_names(labels):
        notes.append(f"Left out as the file's index: {listed(index)}.")
    y, has_classes = target.encode(labels, classes), classes is not None
    named = partial(_column_named, X, loaded.types, index, options)
    ties, features = Ties(arguments, frames, notes), None
    used, time = [named("use", each) for each in arguments.use], named("time", arguments.time)
    if (key := named("groups", arguments.groups)) is not None:
        ties.groups = repeats.groups_of(frames.column(X, key))
        X = frames.changed(X, partial(_without_column, key))
    if loaded.types.family == "table":
        sample = frames.sample(X)
        used += filter(None, [ties.find_time(X, sample, y, time)])
        keys = ties.find_keys(X, sample, y, has_classes, but=used)
        features = _features(sample, loaded.types, options, takes_raw, used, keys, notes)
    ties.find_copies(X := _prepared(X, features, frames))
    groups, times = ties.groups, ties.times
    if times is not None and (np.diff(times) < 0).any():  # early stopping takes the last rows
        order = np.argsort(times, kind="stable")
        if (moved := frames.reordered(X, order)) is not None:
            X, y, times = moved, y[order], times[order]
            groups = None if groups is None else groups[order]
    types = _needed(loaded, features)
    table = TrainingData(X, y, frames, features, classes, types, (X, y), notes)
    table = replace(table, scored_classes=classes, giveaways=_giveaways(table))
    if arguments.validation is None:
        splitter = Splitter(y, has_classes, arguments.seed, groups, times)
        cv, check = plan_folds(splitter, arguments, notes)
        table = replace(table, cv=cv, check=check, groups=groups, in_time=times is not None)
    else:
        other = frames.read([arguments.validation], plain, types)
        table = _validated(table, other, arguments, notes)
    return table if classes is None else _without_rare_classes(table, classes)


def _validated(
    table: TrainingData, other: Loaded, arguments: Namespace, notes: list[str]
) -> TrainingData:
    """One split, which scores the other file's rows. No fit learns them."""
    X, labels = _labelled(other, notes, "validation ")
    y, has_classes = (
        target.encode_validation(labels, table.classes, notes),
        table.classes is not None,
    )
    if has_classes and (y < 0).any():
        X, y = X[y >= 0], y[y >= 0]
    notes.append(f"Scoring on {len(y):,} validation rows, which the model does not learn.")
    # They come first, since training rows that all precede the scored ones pass for a time series.
    X = table.frames.stacked(_prepared(X, table.features, table.frames), table.X)
    both = np.concatenate([y, table.y])
    cv, check = plan_validation(Splitter(both, has_classes, arguments.seed), len(y), arguments)
    return replace(table, X=X, y=both, cv=cv, check=check)


def _labelled(loaded: Loaded, notes: list[str], which: str) -> tuple[Any, pd.Series]:
    if loaded.y is None and which:
        raise ValueError(
            "The validation file lacks the target's column. Add it, under the same name."
        )
    if loaded.y is None:
        columns = f" The columns are {listed(loaded.types.names)}." if loaded.types.names else ""
        raise ValueError(f"Say which column to predict with --target.{columns}")
    if np.ndim(loaded.y) != 1:
        raise ValueError("The target has several values in a row. Give a --target with one.")
    y = pd.Series(loaded.y)
    known = (np.isfinite(y) if y.dtype.kind == "f" else y.notna()).to_numpy(bool, na_value=False)
    if not known.any():
        raise ValueError(
            f"No {which}row has a value for the target. Check that --target names the right column."
        )
    if known.all():
        return loaded.X, y
    hint = f" If NA is a label, pass --text {shown(str(y.name))}." if y.dtype == "category" else ""
    notes.append(f"Left out {len(y) - known.sum():,} {which}row(s) without a target.{hint}")
    return loaded.X[known], y[known]


def _column_named(
    X: Any, types: Types, index: list[str], options: FileOptions, option: str, reference: Any
) -> Any:
    """Return the name of the column that an option means, or None if the option is not given."""
    if reference is None:
        return None
    if types.family != "table":
        raise ValueError(f"--{option} needs a file with columns, such as CSV or Parquet.")
    name = find(reference, types.names, option, options, index)
    if name not in X.columns and name not in index:
        raise ValueError(
            f"--{option}: {listed([name])} is the target, or is dropped. "
            f"Name another column, or do not --drop it."
        )
    return name


def _features(
    sample: pd.DataFrame,
    types: Types,
    options: FileOptions,
    takes_raw: bool,
    used: list[str],
    keys: list[str],
    notes: list[str],
) -> Features:
    if takes_raw:
        features, said = Features({name: ("raw", []) for name in sample.columns}), list[str]()
    else:
        features, said = learn_features(sample, used, keys)
    if left_out := [key for key in keys if key in sample.columns and key not in features.rules]:
        said.append(f"Left out as repeated keys (--use COL keeps one): {listed(left_out)}.")
    if not features.rules:
        raise ValueError(" ".join(["No column is left to learn from.", *(said or [_ADD_COLUMNS])]))
    notes += said
    spelling = {name: getattr(options, name) for name in SPELLING}
    return replace(features, spelling=spelling, date_orders=dict(types.date_orders))


def _needed(loaded: Loaded, features: Features | None) -> Types:
    """Later files need not have the columns that the model does not use."""
    if features is None:
        return loaded.types
    unused = set(loaded.X.columns) - set(features.rules)
    kinds = {name: kind for name, kind in loaded.types.kinds.items() if name not in unused}
    return replace(loaded.types, kinds=kinds)


def _prepared(X: Any, features: Features | None, frames: Frames) -> Any:
    return X if features is None else frames.changed(X, partial(_features_of, features))


def _features_of(features: Features, frame: pd.DataFrame) -> pd.DataFrame:
    """Leave the file's index behind, since the files that the model is applied to may lack it."""
    made = features.apply(frame)
    if index_names(made):
        made.index = pd.RangeIndex(len(made))
    return made


def _without_column(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """`drop` would copy all other columns in pandas 2.2."""
    frame = frame.copy(deep=False)
    if name in frame.columns:
        del frame[name]
    return frame


def _giveaways(table: TrainingData) -> list[str]:
    has_classes = table.classes is not None
    n_columns = len(table.types.kinds) or 1000  # a sparse file names none
    kept = giveaways.sample_mask(table.y, has_classes, n_columns)
    X = table.frames.whole(table.X[kept])
    columns = columns_of(X, table.features, table.types)
    return giveaways.giveaways(X, table.y[kept], has_classes, columns)


def _without_rare_classes(table: TrainingData, classes: NDArray[Any]) -> TrainingData:
    checks = [] if table.check is None else [table.check]
    kept = splitting.common_rows(table.y, [*table.cv, *checks])
    if kept.all():
        return table
    common, y = np.unique(table.y[kept], return_inverse=True)
    if len(common) < 2:
        advice = "Use fewer --folds, or other --groups or --validation rows."
        raise ValueError(
            "Fewer than two classes are in both the training rows and the scored rows of every "
            f"split. {_SORTED if table.in_time else advice}"
        )
    rare = listed([str(label) for label in np.delete(classes, common)], 5)
    lost = max(np.mean(~each) for each in (kept, *(kept[test] for _, test in checks)))
    if table.in_time and lost > _MOST_LOST:
        raise ValueError(
            f"The rows are split by time, and {rare} occur only early or only late, so a score on "
            f"later rows would leave out {lost:.0%} of the rows. Give a file that has each class "
            "throughout, or pass --shuffle if the order of the rows means nothing."
        )
    note = (
        f"Too rare to score on every split: {rare}. The scores leave out their "
        f"{len(kept) - len(y):,} row(s), and the final model learns them."
    )
    return replace(
        table,
        X=table.X[kept],
        y=y,
        cv=splitting.within(table.cv, kept),
        check=next(iter(splitting.within(checks, kept)), None),
        groups=None if table.groups is None else table.groups[kept],
        notes=[*table.notes, note],
        scored_classes=classes[common],
    )
