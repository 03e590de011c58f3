"""Does the work of `shmtune predict`. It is apart so that `--help` loads no heavy library."""

import json
import pickle
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from shmtune.cli.console import explained, say, write_csv
from shmtune.cli.destination import MODEL
from shmtune.cli.estimators import allow_local_imports
from shmtune.cli.reading import file_options, read
from shmtune.files.loading import make_request
from shmtune.files.names import find
from shmtune.files.options import FileOptions, shown
from shmtune.files.paths import find_shards
from shmtune.files.request import Types
from shmtune.files.streams import is_utf8_file
from shmtune.model import restore
from shmtune.model.tuned import TunedModel, parts_of

Columns = dict[str, list[Any]]

_BLOCK = 100_000  # rows predicted at a time, which bounds the memory of their features


def load_model(given: str) -> TunedModel:
    path = Path(given).expanduser()
    path = path / MODEL if path.is_dir() else path
    with path.open("rb") as file:
        head = file.read(64)
        if not head.startswith(pickle.PROTO) or restore.__module__.encode() not in head:
            raise ValueError(
                f"{path} is not a model that 'shmtune run' wrote. Give the model first and then "
                f"the data, as in: shmtune predict sales-tuned/model.pkl new.csv"
            )
        file.seek(0)
        allow_local_imports()
        try:
            return pickle.load(file)
        except Exception as error:  # unpickling may raise anything
            raise ValueError(f"The model {path} cannot be loaded: {explained(error)}") from error


def predictions(arguments: Namespace) -> Columns:
    """Return the output's columns: those of `--keep`, the predictions and any probabilities."""
    model = load_model(arguments.model)
    estimator, features, labels, types = parts_of(model)
    if arguments.probabilities and (labels is None or not hasattr(estimator, "predict_proba")):
        raise ValueError(
            f"--probabilities: {type(estimator).__name__} gives none. Leave the option out."
        )
    options = _options(arguments, features.spelling if features else {}, types)
    kept = _kept(arguments, options, types)
    X = read(arguments.files, options, _wanted(types, kept)).X
    for name in kept:
        if name in types.widths or (name not in types.names and X[name].isna().all()):
            raise ValueError(
                f"--keep: the column {shown(name)} is absent or holds lists, so it cannot be "
                f"copied. Name another."
            )
    blocks = [X[start : start + _BLOCK] for start in range(0, X.shape[0], _BLOCK)]
    made = {"prediction": _listed(np.concatenate([model.predict(block) for block in blocks]))}
    if arguments.probabilities and labels is not None:
        table = np.concatenate([model.predict_proba(block) for block in blocks])
        made |= {f"probability_{label}": _listed(table[:, at]) for at, label in enumerate(labels)}
    for line in features.unseen_categories(X) if features else ():
        say(f"warning: {line}")
    return {f"{name}_" if name in made else name: _copied(X[name]) for name in kept} | made


def write_columns(columns: Columns, file: TextIO, as_json: bool) -> None:
    """Write the columns as CSV, or as one JSON object of lists."""
    if as_json:
        print(json.dumps(columns), file=file)
    else:
        write_csv(file, list(columns), zip(*columns.values(), strict=True))


def _options(arguments: Namespace, remembered: Mapping[str, Any], types: Types) -> FileOptions:
    """The first file's spelling applies, but where these files show that they have another."""
    spelling = {**remembered, "empty_rows": True}
    if not FileOptions(**remembered).is_utf8:
        shards, _, _ = find_shards(arguments.files, arguments.format)
        if all(map(is_utf8_file, shards)):  # text in another encoding hardly ever passes for it
            del spelling["encoding"]
    if spelling.get("decimal") == "," and not spelling.get("thousands"):
        with_point = file_options(arguments, **spelling | {"decimal": "."})
        layout = make_request(arguments.files, with_point, types).layout
        guesses = layout.guesses if layout else {}
        if any(
            guesses.get(name) == "float64" for name in types.kinds if types.kinds[name] == "number"
        ):
            return with_point
    return file_options(arguments, **spelling)


def _kept(arguments: Namespace, options: FileOptions, types: Types) -> list[str]:
    if not arguments.keep:
        return []
    if types.family != "table":
        raise ValueError("--keep needs a file with named columns, such as CSV. Leave it out.")
    # A TFRecord's names are known only once it is read.
    request = make_request(arguments.files, options, types)
    if not request.names and not request.index:
        return arguments.keep
    return [find(each, request.names, "keep", options, request.fields) for each in arguments.keep]


def _wanted(types: Types, kept: list[str]) -> Types:
    """What the model does not use is read as text: 007 stays 007, and no target is a mistake."""
    if types.family != "table":
        return types
    extra = [types.target, *(name for name in kept if name not in types.kinds)]
    return replace(
        types,
        kinds={**types.kinds, **dict.fromkeys(extra, "text")},
        verbatim=types.verbatim | set(extra),
        target=None if types.target in kept else types.target,
    )


def _listed(values: Any) -> list[Any]:
    """A float32 keeps its own shortest spelling, and not that of the float64 nearest to it."""
    if values.dtype == np.float32:
        values = values.astype(str).astype(float)
    return _copied(pd.Series(values))


def _copied(column: pd.Series) -> list[Any]:
    known = np.isfinite(column) if column.dtype.kind == "f" else column.notna()
    values = column.astype(str) if column.dtype.kind == "M" else column
    cells = values.to_numpy(object, copy=True)
    cells[~known.to_numpy(bool, na_value=False)] = None
    return cells.tolist()
