"""Parses dates as people write them. Times with a zone become UTC."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from shmtune.files.words import matches

DTYPE = np.dtype("datetime64[us]")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_TIME = (
    r"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?"
)
_ISO = r"\d{4}-\d\d-\d\d" + _TIME
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
# Two-digit years count only in shapes that a version number does not have.
_NUMERIC = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_NAMED = rf"\d\d?[- ]{_MONTH}[- ](?:\d\d)?\d\d|{_MONTH} \d\d?,? \d{{4}}"
DATE_LIKE = f"(?:{_YEAR_FIRST}|{_NUMERIC}|{_NAMED}){_TIME}"
CLOCK = r"(?:[01]?\d|2[0-3])\.[0-5]\d\.[0-5]\d"  # 08.05.00, which has the shape of a date


def parse_iso(words: Any) -> NDArray[np.datetime64] | None:
    """Return the dates, or None unless every word is a date in ISO 8601's spelling."""
    if not matches(words[:8], _ISO).all() or not matches(words, _ISO).all():
        return None
    values = parse(words, "ymd")
    return None if np.isnat(values).any() else values


def parse(words: Any, order: str) -> NDArray[np.datetime64]:
    """Return each word's date, or NaT. `order` matters only to dates such as 01/02/2024."""
    is_iso = matches(words, _ISO)
    values = np.full(len(words), "NaT", DTYPE)
    values[is_iso] = _timestamps(words.filter(is_iso), "ISO8601")
    rest = np.isnat(values)
    rest[rest] = matches(words.filter(rest), DATE_LIKE)
    if rest.any():
        respelt = _year_first(words.filter(rest), order)
        values[rest] = _timestamps(respelt, "ISO8601")
        twelve_hour = matches(respelt, ".*[ap]m.*") & matches(respelt, r"\d+-(0?\d|1[012])-.*")
        values[np.flatnonzero(rest)[twelve_hour]] = _timestamps(
            respelt.filter(twelve_hour), "mixed"
        )
    return values


def _timestamps(words: Any, format: str) -> NDArray[np.datetime64]:
    parsed = pd.to_datetime(words.to_pandas(), format=format, utc=True, errors="coerce")
    return parsed.dt.tz_localize(None).to_numpy().astype(DTYPE)


def _year_first(words: Any, order: str) -> Any:
    day_first = r"\3-\2-\1\4"
    numeric = {"dmy": day_first, "mdy": r"\3-\1-\2\4", "ymd": r"\1-\2-\3\4"}[order]
    rules = [
        (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(\D.*|)$", numeric),
        (r"^(\d\d?)[- ]([A-Za-z]+)\.?[- ](\d+)(.*)$", day_first),
        (r"^([A-Za-z]+)\.? (\d\d?),? (\d+)(.*)$", r"\3-\1-\2\4"),
        (r"^(\d+)[/.](\d+)[/.]", r"\1-\2-"),
        *((f"(?i)-{name}[a-z]*-", f"-{month}-") for month, name in enumerate(_MONTHS, start=1)),
        (r"^(69|[789]\d)-", r"19\1-"),  # the century that POSIX gives to a two-digit year
        (r"^(\d\d)-", r"20\1-"),
        (r",? +", " "),
        (r" ?UTC$", "Z"),
    ]
    for pattern, replacement in rules:
        words = pc.replace_substring_regex(words, pattern, replacement)
    return words


def readings(words: Any) -> tuple[Any, dict[str, NDArray[np.datetime64]]]:
    """Return the words that depend on the date order, and their dates in the best orders."""
    doubtful = words.filter(matches(words, f"(?:{_NUMERIC}){_TIME}"))
    if not len(doubtful):
        return doubtful, {}
    like_iso = matches(doubtful, rf"\d\d-\d\d-\d\d{_TIME}").all()
    found = {order: parse(doubtful, order) for order in ("dmy", "mdy", "ymd")[: 2 + like_iso]}
    fewest = min(np.isnat(values).sum() for values in found.values())
    return doubtful, {key: dates for key, dates in found.items() if np.isnat(dates).sum() == fewest}
