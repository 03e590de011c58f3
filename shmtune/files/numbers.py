"""Parses numbers as people write them, and finds the options under which a word is one."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shmtune.files.options import FileOptions
from shmtune.files.words import matches

_SPACES = " \u00a0\u202f\u2009"
_MARKS = {",": ",", ".": ".", " ": _SPACES, "'": "'\u2019"}
_ANY_MARK = "".join(_MARKS.values())
_SYMBOL = "[$€£¥₹₩₽%‰]"
_FIGURES = rf"(?:\d{{1,3}}(?:[{_ANY_MARK}]\d{{2,3}})*[{_ANY_MARK}]\d{{3}}|\d+)(?:[.,]\d+)?|[.,]\d+"
_VALUE = rf"[-+−]?(?:{_FIGURES})(?:e[-+]?\d+)?"
_SPACE = f"[{_SPACES}]?"
# A number in some spelling, though perhaps not in the one that the options describe.
NUMBER_LIKE = rf"\(?[-+−]?(?:{_SYMBOL}{_SPACE})?{_VALUE}(?:{_SPACE}{_SYMBOL})?[-)]?"
WITH_UNIT = rf"[A-Z]{{3}} {_VALUE}|{_VALUE}{_SPACE}[^\d\s]{{1,8}}"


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
    """Without units, and with a hyphen for any minus sign."""
    if options.units:
        units = "|".join(rf"\Q{unit}\E" for unit in sorted(options.units, key=len, reverse=True))
        words = pc.replace_substring_regex(words, rf"^([-+−]?)(?:{units}){_SPACE}", r"\1")
        words = pc.replace_substring_regex(words, rf"{_SPACE}(?:{units})$", "")
    return pc.replace_substring(words, "−", "-")


def remedy(word: str, options: FileOptions) -> str | None:
    """Return the options under which the word would be a number. No sign may pass for a unit."""
    match = re.fullmatch(r"[-+−]?([^\d.,(+−-]*)(.*\d)([^\d)−-]*)", word)
    if not match:
        return None
    units = [unit.strip() for unit in (match[1], match[3]) if unit.strip()]
    figures = pa.array([match[2].replace("−", "-")])
    ways = []
    for point in dict.fromkeys((options.point, ".", ",")):
        for mark in dict.fromkeys((options.thousands, *_MARKS)):
            if mark != point and matches(figures, _pattern(point, mark))[0]:
                way = [options.spell("decimal", point)] if point != options.point else []
                if mark and mark != options.thousands:
                    way.append(options.spell("thousands", mark))
                way += [options.spell("units", units)] if set(units) - set(options.units) else []
                ways.append((" " if options.flags else ", ").join(way))
                break
    if not ways or not ways[0]:
        return None
    return ways[0] if matches(figures, _pattern(options.point, None))[0] else " or ".join(ways)
