"""Reads a search space from JSON or TOML. The file is data: nothing in it is run."""

import json
import math
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from scipy import stats

from shmtune.cli.console import suggestion

_RANGES = ("uniform", "loguniform", "int")
_EXAMPLE = '{"max_depth": [4, 6, 8], "learning_rate": {"loguniform": [0.01, 0.3]}}'
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


def read_space(path: str) -> dict[str, Any]:
    """Return lists of values and SciPy distributions, by parameter."""
    content = Path(path).expanduser().read_bytes()
    try:
        entries = _parsed(content, Path(path).suffix.lower())
        if not isinstance(entries, dict) or not entries:
            raise ValueError(f"it must give each parameter its values, as in {_EXAMPLE}")
        return {name: _dimension(name, entry) for name, entry in entries.items()}
    except (ValueError, RecursionError, OverflowError) as error:
        raise ValueError(f"--space {path}: {error}.") from error


def _parsed(content: bytes, suffix: str) -> Any:
    try:
        if suffix == ".toml":
            return tomllib.loads(content.decode("utf-8-sig"))
        return json.loads(content, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not TOML: {error}") from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        advice = f"Write it as {_EXAMPLE}, or as a .toml file"
        raise ValueError(f"it is not JSON ({error.msg} at {place}). {advice}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r} is given {count} times. Keep one")
    return dict(pairs)


def _dimension(name: str, entry: Any) -> Any:
    if isinstance(entry, dict):
        return _distribution(name, entry)
    if entry == []:
        raise ValueError(f"{name!r} has an empty list of values. Give one or more")
    return [_value(name, value) for value in (entry if isinstance(entry, list) else [entry])]


def _value(name: str, value: Any) -> Any:
    """scikit-learn wants tuples where a value has parts, and integers where it counts."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        raise ValueError(
            f"{name!r} has the text {value!r}; write numbers without quotes, as in 0.5"
        )
    return tuple(_value(name, part) for part in value) if isinstance(value, list) else value


def _distribution(name: str, entry: dict[str, Any]) -> Any:
    kind = next(iter(entry), "")
    if len(entry) != 1 or kind not in _RANGES:
        hint = suggestion(kind, _RANGES) if len(entry) == 1 else ""
        raise ValueError(
            f"{name!r} must be a list of values, or one of {', '.join(_RANGES)} with its ends, as "
            f'in {{"uniform": [0.5, 1]}}{f" ({hint.strip()})" if hint else ""}'
        )
    ends = entry[kind]
    if not (isinstance(ends, list) and len(ends) == 2 and all(map(_is_number, ends))):
        raise ValueError(f"{name!r}: {kind} takes two numbers, [low, high], not {ends!r:.60}")
    low, high = ends
    if not low < high:
        raise ValueError(f"{name!r}: the low end {low} must be below the high end {high}")
    if kind == "loguniform" and low <= 0:
        raise ValueError(f"{name!r}: loguniform must begin above 0, not at {low}")
    if kind == "int" and (low % 1 or high % 1):
        raise ValueError(f"{name!r}: int takes whole numbers, not {ends}")
    if kind == "int":
        return stats.randint(int(low), int(high) + 1)
    return stats.uniform(low, high - low) if kind == "uniform" else stats.loguniform(low, high)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
