"""Parses numbers as people write them, and finds the options under which a word is one."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shmtune.files.options import FileOptions, note, shown
from shmtune.files.words import matches

_SPACES = " \u00a0\u202f\u2009"
_MARKS = {",": ",", ".": ".", " ": _SPACES, "'": "'\u2019"}
_ANY_MARK = "".join(_MARKS.values())
_SYMBOL = r"(?:[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|[%‰])"  # US$ too
_FIGURES = rf"(?:\d{{1,3}}(?:[{_ANY_MARK}]\d{{2,3}})*[{_ANY_MARK}]\d{{3}}|\d+)(?:[.,]\d+)?|[.,]\d+"
_VALUE = rf"[-+−]?(?:{_FIGURES})(?:e[-+]?\d+)?"
_SPACE = f"[{_SPACES}]?"
# A number in some spelling, though perhaps not in the one that the options describe.
NUMBER_LIKE = rf"\(?[-+−]?(?:{_SYMBOL}{_SPACE})?\(?{_VALUE}(?:{_SPACE}{_SYMBOL})?[-)]?"
WITH_UNIT = rf"\(?(?:[A-Z]{{3}} {_VALUE}|{_VALUE}{_SPACE}[^\d\s]{{1,8}})\)?"
_ANY_VALUE = re.compile(r"[-+−(]*(?:[A-Z]{0,3}[$€£¥₹])?[-(]?\.?\d[-+\d.,:/'\seETZ]*[%$€£)]?")


def is_value(cell: str) -> bool:
    """Tell whether a cell is a number or a date, in any spelling."""
    return _ANY_VALUE.fullmatch(cell) is not None


def with_decimal_comma(columns: Mapping[str, Any], options: FileOptions) -> FileOptions:
    """Return the options with a decimal comma, if the columns' words fit no other reading."""
    if options.decimal or options.thousands in (",", "."):
        return options
    with_comma, examples = replace(options, decimal=","), []
    for words in columns.values():
        is_like = matches(words, NUMBER_LIKE)
        if 2 * is_like.sum() <= len(words):
            continue
        if matches(words, r".*\..*")[is_like].any():
            return options
        may_group = matches(words, r"\D*[1-9]\d{0,2},\d{3}\D*")
        is_decimal = is_number(words, with_comma) & matches(words, ".*,.*") & ~may_group
        examples += words.filter(is_decimal)[:1].to_pylist()
    if not examples:
        return options
    note(f"The comma in numbers such as {shown(examples[0])} is read as the decimal mark.")
    return with_comma


def is_number(words: Any, options: FileOptions) -> NDArray[np.bool_]:
    """Return for each word whether it is a number under the options' marks and units."""
    return matches(_bare(words, options), _pattern(options.point, options.thousands))


def parse(words: Any, options: FileOptions) -> Any:
    """Return arrow integers or floats, or None unless every word is a number."""
    if not is_number(words[:8], options).all() or not is_number(words, options).all():
        return None
    words = _bare(words, options)
    if options.thousands:
        words = pc.replace_substring_regex(words, f"[{_MARKS[options.thousands]}]", "")
    return _cast(words, options)


def parse_plain(words: Any, options: FileOptions) -> Any:
    """Parse as `parse` does, but only the spellings that Arrow's CSV reader takes."""
    is_plain = matches(words, _pattern(options.point, None)).all()
    return _cast(words, options) if is_plain else None


def _cast(words: Any, options: FileOptions) -> Any:
    words = pc.utf8_ltrim(pc.replace_substring(words, options.point, "."), "+")
    if matches(words, r"-?\d{1,19}").all():
        try:
            return words.cast(pa.int64())
        except pa.ArrowInvalid:  # nineteen digits may or may not fit
            pass
    return words.cast(pa.float64())


def _pattern(point: str, thousands: str | None) -> str:
    whole = r"\d+"
    if thousands:
        mark = f"[{_MARKS[thousands]}]"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}})"
    return rf"[-+]?(?:(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"


def _bare(words: Any, options: FileOptions) -> Any:
    """Without units, and with a hyphen in front for any minus sign."""
    if options.units or options.thousands:  # accounts write a loss as ($12), $(12) or 1,200-
        words = pc.replace_substring_regex(words, r"^([^\d(-]*)\((.*)\)$", r"-\1\2")
        words = pc.replace_substring_regex(words, r"^([^-]*\d[^-]*)-$", r"-\1")
    if options.units:
        units = "|".join(rf"\Q{unit}\E" for unit in sorted(options.units, key=len, reverse=True))
        words = pc.replace_substring_regex(words, rf"^([-+−]?)(?:{units}){_SPACE}", r"\1")
        words = pc.replace_substring_regex(words, rf"{_SPACE}(?:{units})$", "")
    return pc.replace_substring(words, "−", "-")


def remedy(word: str, options: FileOptions) -> str | None:
    """Return the options under which the word would be a number. No sign may pass for a unit."""
    unsigned = re.sub(r"^([^\d(-]*)\((.*)\)$|^([^-]*)-$", r"\1\2\3", word)
    match = re.fullmatch(r"[-+−]?([^\d.,(+−-]*)(.*\d)([^\d)−-]*)", unsigned)
    if not match:
        return None
    units = [*dict.fromkeys(filter(None, (*options.units, match[1].strip(), match[3].strip())))]
    figures = pa.array([match[2].replace("−", "-")])
    ways = []
    for point in dict.fromkeys((options.point, ".", ",")):
        for mark in dict.fromkeys((options.thousands, *_MARKS)):
            if mark != point and matches(figures, _pattern(point, mark))[0]:
                way = [options.spell("decimal", point)] if point != options.point else []
                if mark and mark != options.thousands:
                    way.append(options.spell("thousands", mark))
                way += [options.spell("units", units)] if set(units) - set(options.units) else []
                if unsigned == word or units or mark:  # only those options bring such signs
                    ways.append((" " if options.flags else ", ").join(way))
                break
    if not ways or not ways[0]:
        return None
    return ways[0] if matches(figures, _pattern(options.point, None))[0] else " or ".join(ways)
