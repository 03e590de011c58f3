"""Turns a command's files into the rows, target and folds of its search."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from shmtune.cli import splitting, target
from shmtune.cli.arguments import DEFAULT_FOLDS
from shmtune.cli.reading import SPELLING, file_options, read
from shmtune.files.loading import Loaded, make_request
from shmtune.files.names import find, listed
from shmtune.files.options import FileOptions, shown
from shmtune.files.request import Types
from shmtune.model.features import Features, learn_features


@dataclass(frozen=True)
class TrainingData:
    """Holds the rows, target and folds of a search, and what its saved model must know."""

    X: Any  # as the estimator takes it
    y: Any  # numbers, or classes counted from 0
    cv: Any
    features: Features | None  # None unless the file has named columns
    classes: NDArray[Any] | None  # the file's labels; None for regression
    types: Types
    n_rows: int  # that the model learns
    groups: Any = None
    final: tuple[Any, Any] | None = None  # the final fit's X and y, if not the search's
    notes: Sequence[str] = ()
    scored_classes: NDArray[Any] | None = None  # those in y, if it lacks some


class Frames:
    """Applies the steps of preparing a table to one that is in this process.

    `cluster_frames.Partitions` overrides them for a table on a cluster.
    """

    def read(self, paths: list[str], options: FileOptions, like: Types | None = None) -> Loaded:
        return read(paths, options, like)

    def changed(self, X: Any, change: Callable[[Any], Any]) -> Any:
        return change(X)

    def whole(self, X: Any) -> Any:
        return X

    def sample(self, X: Any) -> Any:
        return X

    def stacked(self, first: Any, second: Any) -> Any:
        if isinstance(first, pd.DataFrame):
            return pd.concat([first, second], ignore_index=True)
        if sparse.issparse(first):
            return sparse.vstack([first, second], "csr")
        return np.vstack([first, second])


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
    X, y = _labelled(loaded, notes, "")
    task = target.infer_task(y, arguments.task)
    classes = target.classes_of(y) if task == "classification" else None
    notes.insert(0, target.describe(y, classes, is_inferred=arguments.task is None))
    if index := _index_names(y):
        notes.append(f"Left out as the file's index: {listed(index)}.")
    X, groups = _without_groups(X, arguments.groups, loaded.types, index, options, frames)
    features = _features(X, loaded.types, options, takes_raw, notes, frames)
    types = _needed(loaded, features)
    X, codes = _prepared(X, features, frames), target.encode(y, classes)
    table = TrainingData(X, codes, None, features, classes, types, len(codes), groups, None, notes)
    if arguments.validation is None:
        table = replace(table, cv=_folds(codes, groups, classes is not None, arguments, notes))
    else:
        table = _validated(table, frames.read([arguments.validation], plain, types), notes, frames)
    return table if classes is None else _without_rare_classes(table, classes)


def _validated(
    table: TrainingData, other: Loaded, notes: list[str], frames: Frames
) -> TrainingData:
    """One split, which scores the other file's rows. No fit learns them."""
    X, labels = _labelled(other, notes, "validation ")
    y = target.encode_validation(labels, table.classes, notes)
    if table.classes is not None and (y < 0).any():
        X, y = X[y >= 0], y[y >= 0]
    notes.append(f"Scoring on {len(y):,} validation rows, which the model does not learn.")
    # They come first, since training rows that all precede the scored ones pass for a time series.
    return replace(
        table,
        X=frames.stacked(_prepared(X, table.features, frames), table.X),
        y=np.concatenate([y, table.y]),
        cv=[(len(y) + np.arange(table.n_rows), np.arange(len(y)))],
        final=(table.X, table.y),
    )


def _labelled(loaded: Loaded, notes: list[str], which: str) -> tuple[Any, pd.Series]:
    if loaded.y is None and which:
        raise ValueError("The validation file lacks the target's column.")
    if loaded.y is None:
        columns = f" The columns are {listed(loaded.types.names)}." if loaded.types.names else ""
        raise ValueError(f"Say which column to predict with --target.{columns}")
    if np.ndim(loaded.y) != 1:
        raise ValueError("The target has several values in a row. Give a --target with one.")
    y = pd.Series(loaded.y)
    known = (np.isfinite(y) if y.dtype.kind == "f" else y.notna()).to_numpy(bool, na_value=False)
    if not known.any():
        raise ValueError(f"No {which}row has a value for the target.")
    if known.all():
        return loaded.X, y
    hint = f" If NA is a label, pass --text {shown(str(y.name))}." if y.dtype == "category" else ""
    notes.append(f"Left out {len(y) - known.sum():,} {which}row(s) without a target.{hint}")
    return loaded.X[known], y[known]


def _without_groups(
    X: Any,
    reference: str | None,
    types: Types,
    index: list[str],
    options: FileOptions,
    frames: Frames,
) -> tuple[Any, NDArray[Any] | None]:
    if reference is None:
        return X, None
    if types.family != "table":
        raise ValueError("--groups needs a file with columns, such as CSV or Parquet.")
    name = find(reference, types.names, "groups", options, index)
    if name not in X.columns and name not in index:
        raise ValueError(f"--groups: {listed([name])} is the target, or is dropped.")
    groups = pd.factorize(frames.whole(frames.changed(X, partial(_values_of, name))))[0]
    alone = groups < 0  # a row without a group is one of its own
    groups[alone] = groups.max() + 1 + np.arange(alone.sum())
    return frames.changed(X, methodcaller("drop", columns=name, errors="ignore")), groups


def _index_names(table: Any) -> list[str]:
    return [str(name) for name in table.index.names if name is not None]


def _values_of(name: str, frame: pd.DataFrame) -> pd.Series:
    """Return a column, or else a level of the index."""
    if name in frame.columns:
        return frame[name]
    return pd.Series(frame.index.get_level_values(list(map(str, frame.index.names)).index(name)))


def _features(
    X: Any, types: Types, options: FileOptions, takes_raw: bool, notes: list[str], frames: Frames
) -> Features | None:
    if types.family != "table":
        return None
    if takes_raw:
        features, said = Features({name: ("raw", []) for name in X.columns}), list[str]()
    else:
        features, said = learn_features(frames.sample(X))
    if not features.rules:
        raise ValueError(" ".join(["No column is left to learn from.", *said]))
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
    return features.apply(frame.reset_index(drop=True) if _index_names(frame) else frame)


def _folds(
    y: NDArray[Any], groups: Any, has_classes: bool, arguments: Namespace, notes: list[str]
) -> splitting.Splits:
    most = splitting.most_folds(y, groups, has_classes)
    n_folds = arguments.folds or max(min(DEFAULT_FOLDS, most), 2)
    unit = "rows" if groups is None else "groups"
    lack = f"too few {unit}" + (" outside its largest class" if has_classes else "")
    if n_folds > most:
        advice = f" Use --folds {most}." if most >= 2 else ""
        raise ValueError(f"The table has {lack} for {n_folds} folds.{advice}")
    if arguments.folds is None and n_folds < DEFAULT_FOLDS:
        notes.append(f"Using {n_folds} folds, as the table has {lack} for {DEFAULT_FOLDS}.")
    return splitting.make_folds(y, groups, has_classes, n_folds, arguments.seed)


def _without_rare_classes(table: TrainingData, classes: NDArray[Any]) -> TrainingData:
    kept = splitting.common_rows(table.y, table.cv)
    if kept.all():
        return table
    common, y = np.unique(table.y[kept], return_inverse=True)
    if len(common) < 2:
        raise ValueError(
            "Fewer than two classes are in both the training rows and the scored rows of every "
            "split. Use fewer --folds, or other --groups or --validation rows."
        )
    rare = listed([str(label) for label in np.delete(classes, common)], 5)
    note = (
        f"Too rare to score on every split: {rare}. The search leaves out their "
        f"{len(kept) - len(y):,} row(s), and the final model learns them."
    )
    return replace(
        table,
        X=table.X[kept],
        y=y,
        cv=splitting.within(table.cv, kept),
        groups=None if table.groups is None else table.groups[kept],
        final=table.final or (table.X, table.y),
        notes=[*table.notes, note],
        scored_classes=classes[common],
    )
