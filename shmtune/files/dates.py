"""Parses dates as people write them. Times with a zone become UTC."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shmtune.files.words import mask, matches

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
_FIELDS = (
    r"(?i)^(?P<year>\d{4})-(?P<month>\d\d?)-(?P<day>\d\d?)"
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{1,6})\d*)?)?(?: ?(?P<half>[ap])m)?"
    r"(?: ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?))?)?$"
)
_NUMBERS = ("year", "month", "day", "hour", "minute", "second", "zone_hour", "zone_minute")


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
    values[is_iso] = _iso_timestamps(words.filter(is_iso))
    rest = ~is_iso
    rest[rest] = matches(words.filter(rest), DATE_LIKE)
    if rest.any():
        values[rest] = _timestamps(_year_first(words.filter(rest), order))
    return values


def _iso_timestamps(words: Any) -> NDArray[np.datetime64]:
    """Arrow is quickest, but takes only strict ISO 8601, with a zone on every word or on none."""
    for type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            words[:8].cast(type)  # a failure is slow to report for many words
            return words.cast(type).to_numpy(zero_copy_only=False)
    return _timestamps(words)


def _timestamps(words: Any) -> NDArray[np.datetime64]:
    """Return the times of words that begin with the year, or NaT for those that no calendar has.

    pandas would not do. Version 2.2 gives a time without a zone the zone of the one before it, and
    knows only the years 1677 to 2262, as later ones do beside a time with nanoseconds.
    """
    fields = pc.extract_regex(words, _FIELDS)

    def number(name: str, pad: Any = pc.ascii_lpad) -> NDArray[np.int64]:
        return pad(fields.field(name).fill_null(""), 6, "0").cast(pa.int64()).to_numpy()

    def says(name: str, pattern: str) -> NDArray[np.bool_]:
        return matches(fields.field(name).fill_null(""), pattern)

    year, month, day, hour, minute, second, zone_hour, zone_minute = map(number, _NUMBERS)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    has_half = says("half", "[ap]")
    exists = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    exists &= (hour <= np.where(has_half, 12, 23)) & (minute < 60) & (second < 60)
    exists &= (zone_hour < 24) & (zone_minute < 60) & mask(fields.is_valid())
    hour = np.where(has_half, hour % 12 + 12 * says("half", "p"), hour)
    zone = np.where(says("sign", "-"), -1, 1) * (60 * zone_hour + zone_minute)
    seconds = 60 * (60 * hour + minute - zone) + second
    values = days.astype(DTYPE) + (10**6 * seconds + number("fraction", pc.ascii_rpad))
    return np.where(exists, values, np.array("NaT", DTYPE))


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
