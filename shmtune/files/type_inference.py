"""Infers a column's type from its statistics over all shards, or says which option would."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from shmtune.files import dates, numbers
from shmtune.files.column_stats import ColumnStats
from shmtune.files.options import FileOptions, note, shown
from shmtune.files.request import Kind, Request
from shmtune.files.words import matches

_MANY = 20  # distinct words; more than this are codes or measurements, not slips
_FEW = 3


@dataclass(frozen=True, eq=False)
class Column:
    """Describes how one column of a file is stored in the frame."""

    name: str
    kind: Kind
    dtype: np.dtype[Any]  # of the codes, for text
    width: int = 1  # lists of numbers spread over this many columns of the frame
    masked: bool = False  # missing values are kept beside the values, whose dtype has no NaN
    levels: Any = None  # a CategoricalDtype
    date_order: str | None = None

    @property
    def row_bytes(self) -> int:
        return self.width * (self.dtype.itemsize + self.masked)

    @cached_property
    def codes(self) -> dict[str, int]:
        """Of each level. pandas' own look-up is slow to call, however few the words."""
        return {level: code for code, level in enumerate(self.levels.categories.to_numpy())}


def infer_column(name: str, stats: ColumnStats, n_rows: int, request: Request) -> Column:
    """Return the column's type, or raise ValueError that names the cell in the way."""
    options = request.options
    if stats.unreadable:
        raise ValueError(
            f"Column {shown(name)} holds {stats.unreadable}, which shmtune cannot read. "
            f"Leave it out with {options.spell('drop', [name])}."
        )
    words, counts = stats.words()
    kind = _kind(name, stats, words, counts, request)
    if kind == "text":
        index = pd.Index(words.to_pandas(), dtype="str")
        if _has_na_as_code(stats, words, request):
            index = index.insert(index.searchsorted("NA"), "NA")
        levels = pd.CategoricalDtype(index)
        codes = pd.Categorical.from_codes([], dtype=levels).codes.dtype
        return Column(name, kind, codes, levels=levels)
    if {kind_of(dtype) for dtype in stats.dtypes} - {kind}:
        fix = f"Read it as text with {options.spell('text', [name])}"
        fix = f"Convert it to {kind}s, as the training data had" if request.like else fix
        raise ValueError(
            f"Column {shown(name)} should hold {kind}s throughout, but has values of type "
            f"{' and '.join(sorted(stats.dtypes))}. {fix}."
        )
    width = request.like.widths.get(name, 1) if request.like else stats.width
    if stats.width > width:
        raise ValueError(
            f"Column {shown(name)} has lists of {stats.width} values, but at most {width} in the "
            "training data. Shorten the lists, or tune again on data with the longer ones."
        )
    has_missing = stats.n_values + counts.sum() < n_rows * width
    if kind == "date":
        return Column(name, kind, dates.DTYPE, width, date_order=_order(name, words, request))
    if kind == "boolean":
        check(name, kind, words, matches(words, "true|false"), request)
        return Column(name, kind, np.dtype(bool), width, masked=has_missing)
    dtypes = set(stats.dtypes)
    if len(words):
        check(name, kind, words, numbers.is_number(words, options), request)
        dtypes.add(numbers.parse(words, options).type.to_pandas_dtype())
    dtype = np.result_type(*dtypes or [float])
    if has_missing and dtype.kind != "f" and not stats.huge:
        dtype = np.dtype(float)
    return Column(name, kind, dtype, width, masked=has_missing and dtype.kind != "f")


def _has_na_as_code(stats: ColumnStats, words: Any, request: Request) -> bool:
    """Among DE and FR, NA is Namibia. For a later file, the first has settled what it is."""
    if not stats.has_na or request.like is not None or "NA" in request.options.missing:
        return False
    return bool(pc.all(pc.match_substring_regex(words, "^[A-Z]{2}$")).as_py())


def kind_of(dtype: str) -> Kind:
    """Return whether a dtype holds booleans, dates or numbers."""
    kinds: dict[str, Kind] = {"b": "boolean", "M": "date"}
    return kinds.get(np.dtype(dtype).kind, "number")


def _kind(name: str, stats: ColumnStats, words: Any, counts: Any, request: Request) -> Kind:
    if name in request.as_text:
        return "text"
    if request.like is not None:
        return request.like.kinds[name]
    parsed = kind_of(min(stats.dtypes, default="float64"))
    if not len(words):
        return "text" if stats.padded and not stats.measured else parsed
    if not request.parses_text:  # the file itself says that this is text
        return "text"
    if not stats.n_values and matches(words, "true|false").all():
        return "boolean"
    n_cells = stats.n_values + counts.sum()
    is_date = matches(words, dates.DATE_LIKE)
    if is_date.any() and _are_times(name, words.filter(is_date), request.options):
        return "text"
    if 2 * (counts[is_date].sum() + stats.n_values * (parsed == "date")) > n_cells:
        return "date"
    n_parsed = stats.n_values * (parsed == "number")
    kind = _number_or_text(name, words, counts, n_parsed, request.options)
    if kind == "text" and name == request.names[0]:
        _note_totals(name, words.filter(counts <= len(request.shards)), request.options)
    return kind


def _are_times(name: str, words: Any, options: FileOptions) -> bool:
    """Whether words with the shape of dates are times of day. It raises if they could be both."""
    if not matches(words, dates.CLOCK).all():
        return False
    if np.isnat(dates.parse(words, options.date_order or "dmy")).any():
        return True
    if options.date_order:
        return False
    if matches(words, r".*\.00").all():
        return True
    raise ValueError(
        f"In column {shown(name)}, {shown(words[0].as_py())} may be a date or a time of day. Say "
        f"which with {options.spell('date_order', 'dmy')} or {options.spell('text', [name])}."
    )


def _note_totals(name: str, rare: Any, options: FileOptions) -> None:
    if len(found := rare.filter(matches(rare, "(grand )?totals?:?"))):
        note(
            f"Column {shown(name)} holds {shown(found[0].as_py())}, which is kept as a row. If it "
            "sums up other rows, remove it from the file. If it is an ordinary row, pass "
            f"{options.spell('text', [name])} to silence this warning."
        )


def _number_or_text(
    name: str, words: Any, counts: Any, n_parsed: int, options: FileOptions
) -> Kind:
    """Taking it for numbers makes any other word an error."""
    is_number = numbers.is_number(words, options) | matches(words, numbers.NUMBER_LIKE)
    if (with_unit := matches(words, numbers.WITH_UNIT)).sum() > _MANY:
        units = pc.replace_substring_regex(words.filter(with_unit), r"[-+\d.,\s]", "")
        is_number |= with_unit & (len(units.unique()) == 1)
    n_numbers, n_others = n_parsed + counts[is_number].sum(), counts[~is_number].sum()
    distinct_others = (~is_number).sum()
    if n_numbers < n_others:
        # Measurements that are mostly "unknown" are measurements still.
        if distinct_others <= _FEW and (is_number.sum() > _MANY or n_parsed > _MANY):
            return "number"
        if not n_numbers or (distinct_others > _FEW and 4 * n_numbers < n_others):
            return "text"
    elif distinct_others <= _MANY or 10 * n_others < n_numbers:
        return "number"
    note(
        f"Column {shown(name)} mixes {n_numbers} numbers with {n_others} words such as "
        f"{shown(words.filter(~is_number)[0].as_py())}, so it is read as text. "
        f"If that is right, pass {options.spell('text', [name])}. If the words mark missing "
        f"values, list them in {options.name('missing')}."
    )
    return "text"


def _order(name: str, words: Any, request: Request) -> str | None:
    """The order of day and month, if any date depends on it."""
    options = request.options
    order = options.date_order or (request.like and request.like.date_orders.get(name)) or None
    if order is None:
        doubtful, readings = dates.readings(words)
        ticks = np.array([values.view(int) for values in readings.values()], ndmin=2)
        differ = (ticks != ticks[0]).any(axis=0)
        if differ.any():
            choices = " or ".join(options.spell("date_order", one) for one in readings)
            raise ValueError(
                f"In column {shown(name)}, the date {shown(doubtful[differ.argmax()].as_py())} "
                f"can be read in several ways. Say which with {choices}."
            )
        order = next(iter(readings)) if len(readings) == 1 else None
    check(name, "date", words, ~np.isnat(dates.parse(words, order or "dmy")), request)
    return order


def check(name: str, kind: Kind, words: Any, fits: Any, request: Request, where: str = "") -> None:
    """Refuse the words that do not fit the column's kind."""
    if fits.all():
        return
    options, invalid = request.options, words.filter(~fits)
    spelt = invalid.filter(matches(invalid, f"{numbers.NUMBER_LIKE}|{numbers.WITH_UNIT}"))
    # The longest has the most marks, and so leaves the least doubt.
    word = max(spelt[:1000].to_pylist(), key=len) if len(spelt) else invalid[0].as_py()
    fix = numbers.remedy(word, options) if kind == "number" and len(spelt) else None
    if fix is not None:
        fixes = [f"Read it as a number with {fix}"]
    elif kind == "number" and matches(invalid[:1], r"\(.*\d.*\)|.*\d.*-")[0]:
        word, fixes = invalid[0].as_py(), ["Write negative numbers with a minus sign in front"]
    elif kind == "date" and matches(invalid[:1], dates.DATE_LIKE)[0]:
        fixes = ["Fix that date", f"set {options.name('date_order')}"]
    else:
        missing = [*options.missing, *(each[:60] for each in invalid[:_FEW].to_pylist())]
        word = invalid[0].as_py()
        fixes = [
            "Fix or remove that row",
            f"mark it as missing with {options.spell('missing', missing)}",
        ]
    if request.like is None:  # or the first file has settled the column's kind
        fixes.append(f"keep the column as text with {options.spell('text', [name])}")
    fix = ", or ".join(fixes) if len(fixes) < 3 else f"{fixes[0]}, {fixes[1]}, or {fixes[2]}"
    raise ValueError(f"Column {shown(name)} holds {kind}s, but{where} also {shown(word)}. {fix}.")
