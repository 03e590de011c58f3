"""Turns a table's columns into an estimator's input. Nothing here looks at the target.

Saved models hold `Features` as plain values, so what `apply` does with them must never change.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from shmtune.files.names import listed
from shmtune.files.options import FileOptions
from shmtune.model.cells import as_codes, as_dates, as_numbers, as_words

MAX_LEVELS = 1000
MAX_WORDS = 64
_FEW_LEVELS = 20
_KEY_NAME = re.compile(r"(?i:(.*[ _.-])?id([ _.-].*)?|index|row)|.*[a-z]I[dD]|Unnamed: \d+")
_MOST_REPEATS = 0.05  # of a counter's values
_MOSTLY = 0.9
_MOST_STARTS, _LONG, _YEAR = 10, 100, (365, 366)  # hours and days also count up and start again
# In nanoseconds, which pandas 2.2 would choose, a span of over 292 years overflows.
_EPOCH, _DAY = pd.Timestamp("1970-01-01").as_unit("us"), pd.Timedelta(days=1).as_unit("us")

Rule = tuple[str, list[str]]  # a kind, with its levels, words or parts of a date


@dataclass(frozen=True)
class Features:
    """Holds the rule by which each column of a table becomes features."""

    rules: Mapping[str, Rule]  # by column
    spelling: Mapping[str, Any] = field(default_factory=dict)  # the loader's options for values
    date_orders: Mapping[str, str] = field(default_factory=dict)

    def apply(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the features: numbers and integer categories, named as every booster accepts."""
        frame = frame.copy(deep=False)  # `rename` would copy the data in pandas 2.2
        frame.columns = frame.columns.map(lambda name: str(name).strip())
        if lacking := [name for name in self.rules if name.strip() not in frame.columns]:
            raise ValueError(
                f"The model needs columns that are not there: {listed(lacking)}. "
                "Give it the columns that it was tuned on, under the same names."
            )
        if all(kind == "raw" for kind, _ in self.rules.values()):
            return frame[[name.strip() for name in self.rules]]
        options, made = FileOptions(**self.spelling), dict[str, Any]()
        for name in self.rules:
            column = frame[name.strip()]
            if column.ndim > 1:
                raise ValueError(f"More than one column is named {listed([name])}. Keep one.")
            for part, values in self._parts(name, column, options):
                label = re.sub(r"\W", "_", f"{name} {part}".strip())
                while label in made:
                    label += "_"
                made[label] = values
        return pd.DataFrame(made, index=frame.index, copy=False)

    def places(self) -> dict[str, list[int]]:
        """Return the positions of each column's features in what `apply` returns."""
        places, start = {}, 0
        for name, (kind, known) in self.rules.items():
            count = {"date": 1 + len(known), "words": len(known)}.get(kind, 1)
            places[name], start = list(range(start, start + count)), start + count
        return places

    def unseen_categories(self, frame: pd.DataFrame) -> list[str]:
        """Return a line for each column in which most values are new, and so count as missing."""
        lines = []
        for name, (kind, levels) in self.rules.items():
            if kind == "category" and len(levels) < MAX_LEVELS and name in frame.columns:
                column = frame[name].dropna()
                is_new = as_codes(column, levels) < 0
                if 2 * is_new.sum() > len(column):
                    lines.append(
                        f"Most values of {listed([name])}, such as "
                        f"{listed([str(column[is_new].iloc[0])])}, are new to the model, which "
                        f"takes them as missing. It knows {listed(levels, 3)}."
                    )
        return lines

    def _parts(
        self, name: str, column: pd.Series, options: FileOptions
    ) -> Iterator[tuple[str, Any]]:
        kind, known = self.rules[name]
        if kind == "number":
            yield "", as_numbers(column, options)
        elif kind == "category":
            yield "", pd.Categorical.from_codes(as_codes(column, known), np.arange(len(known)))
        elif kind == "date":
            when = as_dates(column, options, self.date_orders.get(name))
            yield "", ((when - _EPOCH) / _DAY).to_numpy()
            yield from ((part, getattr(when, part).to_numpy(np.float32)) for part in known)
        else:
            rows, texts = as_words(column)
            counter = CountVectorizer(vocabulary=known, binary=True, dtype=np.uint8)
            yield from zip(known, counter.transform([*texts, ""]).toarray()[rows].T, strict=True)


def learn_features(
    frame: pd.DataFrame, wanted: Collection[str] = (), keys: Collection[str] = ()
) -> tuple[Features, list[str]]:
    """Return a rule for each useful column, and notes on what the user might not expect.

    The `wanted` columns are no identifiers. Of the `keys`, only free text is kept.
    """
    rules = {name: _rule(column, name in wanted) for name, column in frame.items()}
    rules = {name: rule for name, rule in rules.items() if name not in keys or rule[0] == "words"}
    notes = {
        "date": "Dates, used as time and calendar fields",
        "words": f"Free text, used as a yes-or-no feature for each of up to {MAX_WORDS} words",
        "identifier": "Left out as identifiers or counters (--use COL keeps one), "
        "since most rows have a value of their own",
        "empty": "Left out as empty",
    }
    said = [
        f"{note}: {listed(names)}."
        for kind, note in notes.items()
        if (names := [name for name, rule in rules.items() if rule[0] == kind])
    ]
    if cut := [name for name, (_, known) in rules.items() if len(known) == MAX_LEVELS]:
        said.append(
            f"Only the {MAX_LEVELS:,} most common values are used in {listed(cut)}. "
            "Rarer ones count as missing."
        )
    kept = {name: rule for name, rule in rules.items() if rule[0] not in ("identifier", "empty")}
    return Features(kept), said


def is_named_as_key(column: pd.Series) -> bool:
    """Tell whether the column has a name such as id, user_id or userID."""
    return _KEY_NAME.fullmatch(str(column.name)) is not None


def is_whole(column: pd.Series) -> bool:
    """Tell whether a column of numbers has only whole ones, missing values aside."""
    parts = (part.to_numpy(float, na_value=np.nan) for part in (column.iloc[:100], column))
    return column.dtype.kind in "iu" or not any(np.nansum(np.abs(np.modf(v)[0])) for v in parts)


def _rule(column: pd.Series, is_wanted: bool) -> Rule:
    if column.isna().all():
        return "empty", []
    if column.dtype.kind in "biuf":
        return "identifier" if not is_wanted and _numbers_rows(column) else "number", []
    if column.dtype.kind == "M":
        has_time = (column.dt.hour > 0).any()
        return "date", ["month", "day", "day_of_week", *(["hour"] if has_time else [])]
    rows, texts = as_words(column)
    counts = np.bincount(rows[rows >= 0], minlength=len(texts))
    if not texts:
        return "empty", []
    is_category = len(texts) <= max(_FEW_LEVELS, int(counts.sum()) // 2)
    if not is_category and (words := _common_words(texts)):
        return "words", words
    if not is_category and not is_wanted:
        return "identifier", []
    common = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return "category", sorted(texts[at] for at in common)


def _numbers_rows(column: pd.Series) -> bool:
    """Tell a counter or a key, which gives the answer away in a file sorted by its target.

    Its values count up or down the file, or lie so close that a measure would have repeated some.
    """
    if column.dtype.kind == "b" or not is_whole(column):
        return False
    values = column.dropna().to_numpy()
    distinct = np.unique(values)
    n_repeats = len(values) - len(distinct)
    if len(distinct) <= _FEW_LEVELS:
        return False
    if n_repeats > _MOST_REPEATS * len(values):  # it may start again where files were joined
        n_starts = np.count_nonzero(values[1:] != values[:-1] + 1)
        return bool(
            n_starts < _MOST_STARTS and len(distinct) > _LONG and len(distinct) not in _YEAR
        )
    in_order = max(np.mean(values[1:] > values[:-1]), np.mean(values[1:] < values[:-1]))
    gaps = np.diff(distinct)
    n_closest = np.count_nonzero(gaps == gaps.min())  # a measure repeats half as many values
    is_dense = n_closest >= max(_FEW_LEVELS, 10 * n_repeats)
    # A measure by which the file is sorted has wider gaps towards its ends.
    usual = [np.median(part) for part in np.array_split(gaps, min(10, len(gaps) // 20 + 1))]
    counts_on = in_order >= _MOSTLY and max(usual) < 3 * min(usual)
    return bool(is_named_as_key(column) or counts_on or is_dense)


def _common_words(texts: list[str]) -> list[str]:
    if 2 * sum(" " in text for text in texts) < len(texts):
        return []
    counter = CountVectorizer(binary=True, min_df=3, max_df=0.9, max_features=MAX_WORDS)
    try:
        return [str(word) for word in counter.fit(texts).get_feature_names_out()]
    except ValueError:  # no word is in enough of them
        return []
