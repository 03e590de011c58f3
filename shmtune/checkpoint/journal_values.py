"""Encodes a journal's entries as compressed JSON, which decodes to numbers and text only."""

import json
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from shmtune.records import Trial

Plain = bool | int | float | str | None

# A trial's fields by their names in an entry. Later releases may add to them.
TRIAL_FIELDS = (
    "candidate",
    "split",
    "status",
    "test_scores",
    "fit_time",
    "score_time",
    "ended",
    "error",
    "method",
    "worker",
    "n_rounds",
)

_LONGEST_TEXT = 300
_LARGEST_WHOLE = 2**63


def plain(value: object) -> Plain:
    """Return a parameter's value as it is if it is simple, and else as the text that shows it."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if value is None or isinstance(value, bool):
        return value
    if type(value) is int and abs(value) < _LARGEST_WHOLE:
        return value
    if type(value) is float and math.isfinite(value):
        return value
    try:
        text = str(value) if isinstance(value, str) else " ".join(repr(value).split())
    except Exception:  # a user's __repr__
        text = type(value).__name__
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def trial_columns(trials: Sequence[Trial]) -> dict[str, list[Any]]:
    """Return the trials as a list of values for each of `TRIAL_FIELDS`."""
    return {name: [getattr(trial, name) for trial in trials] for name in TRIAL_FIELDS}


def encode_entry(entry: dict[str, Any]) -> bytes:
    """Return an entry as compressed JSON, in which NumPy's numbers become floats."""
    text = json.dumps(entry, separators=(",", ":"), default=float)  # NumPy's numbers
    return zlib.compress(text.encode(), 1)


def decode_entry(value: bytes) -> dict[str, Any]:
    """Return the entry that `encode_entry` was given. Decoding runs no stored code."""
    return dict(json.loads(zlib.decompress(value)))
