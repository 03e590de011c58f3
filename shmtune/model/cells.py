"""Reads a raw column as numbers, dates or words, whether pandas or shmtune read its file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from shmtune.files import dates, numbers
from shmtune.files.options import FileOptions, shown
from shmtune.files.words import missing_words

_TRUTH = {"true": "1", "false": "0"}
_LARGEST = float(np.finfo(np.float32).max)


def as_numbers(column: pd.Series, options: FileOptions) -> NDArray[Any]:
    """Return the column as numbers, or raise ValueError at a word that is none.

    Missing values are NaN, and so are values that a tree's float32 would make infinite.
    """
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype.kind in "biuf":
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "b"
        values = column.to_numpy() if is_plain else column.to_numpy(float, na_value=np.nan)
    else:
        rows, words = _distinct(column, missing_words(options))
        texts = pa.array([_TRUTH.get(word.lower(), word) for word in words], pa.large_string())
        _require(column, "number", words, numbers.is_number(texts, options))
        parsed = numbers.parse(texts, options).to_numpy() if words else []
        values = np.append(parsed, np.nan)[rows]
    marks = pd.to_numeric(pd.Series(options.missing, dtype=object), errors="coerce").dropna()
    is_missing = (np.abs(values) > _LARGEST) | np.isin(values, marks.to_numpy(float))
    return np.where(is_missing, np.nan, values) if is_missing.any() else values


def as_dates(column: pd.Series, options: FileOptions, order: str | None) -> pd.DatetimeIndex:
    """Return the column as dates, or raise ValueError at one that is invalid or ambiguous.

    Times with a zone become UTC. `order` is None if the first file did not show one.
    """
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(pd.to_datetime(column, utc=True)).tz_localize(None)
    rows, words = _distinct(column, missing_words(options))
    texts = pa.array(words, pa.large_string())
    doubtful, readings = dates.readings(texts)
    if order is None and len(readings) > 1:
        raise ValueError(
            f"In column {shown(str(column.name))}, {shown(doubtful[0].as_py())} may have the day "
            "or the month first. Convert the column with pandas.to_datetime."
        )
    values = dates.parse(texts, order or next(iter(readings), "ymd"))
    _require(column, "date", words, ~np.isnat(values))
    return pd.DatetimeIndex(np.append(values, np.array("NaT", values.dtype))[rows])


def as_words(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each row's place among the distinct texts, or -1 if missing, and those texts."""
    return _distinct(column, frozenset([""]))


def as_codes(column: pd.Series, levels: Sequence[str]) -> NDArray[np.intp]:
    """Return each row's place among the levels, or -1 if it is missing or none of them."""
    rows, words = as_words(column)
    places = pd.Index(levels, dtype=object).get_indexer(pd.Index(words, dtype=object))
    if column.dtype.kind in "biuf" or column.dtype == object:
        # pandas reads the levels "007" and "true" as 7 and True, if it sees no others.
        by_value = {_value(level): place for place, level in reversed(list(enumerate(levels)))}
        for at, word in enumerate(words):
            if places[at] < 0 and (value := _value(word)) is not None:
                places[at] = by_value.get(value, -1)
    return np.append(places, -1)[rows]


def _value(word: str) -> float | str | None:
    try:
        return word.lower() if word.lower() in _TRUTH else float(word)
    except ValueError:
        return None


def _distinct(column: pd.Series, missing: frozenset[str]) -> tuple[NDArray[np.intp], list[str]]:
    rows, values = pd.factorize(column)
    places: dict[str, int] = {}
    words = (str(value).strip() for value in values)
    renumbered = [-1 if word in missing else places.setdefault(word, len(places)) for word in words]
    return np.array([*renumbered, -1], np.intp)[rows], list(places)


def _require(column: pd.Series, kind: str, words: list[str], is_fine: NDArray[np.bool_]) -> None:
    if not is_fine.all():
        raise ValueError(
            f"The column {shown(str(column.name))} held {kind}s when the model was tuned, and now "
            f"holds {shown(words[np.argmin(is_fine)])}. Convert it, or make that value missing."
        )
