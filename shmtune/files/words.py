"""Reduces a column of strings to its distinct words, so that each is parsed only once."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shmtune.files.options import FileOptions

_MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")


class Words(NamedTuple):
    """Holds a column of strings as its distinct words, and each row's place among them."""

    distinct: Any  # Arrow strings with no missing values; trimming may have made some of them equal
    indices: NDArray[np.int32]  # one for each row; len(distinct) stands for a missing value
    has_na: bool = False  # among the missing values was NA, which is also Namibia's code

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.indices, minlength=len(self.distinct) + 1)[:-1]

    def spread(self, values: NDArray[Any], missing: Any) -> NDArray[Any]:
        """From a value for each distinct word to a value for each row."""
        return np.append(values, np.array(missing, values.dtype)).take(self.indices)


def missing_words(options: FileOptions, usual: bool = True) -> frozenset[str]:
    """Return the words that mark a missing value: the user's, and if `usual`, NA and the like."""
    return frozenset(("", *options.missing, *(_MISSING_WORDS if usual else ())))


def words_of(cells: Any, missing: frozenset[str], trim: bool) -> Words:
    """Return Arrow strings as `Words`, without the missing values and the unused words."""
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    distinct = encoded.dictionary.cast(pa.large_string())
    if trim:
        distinct = pc.utf8_trim_whitespace(distinct)
    is_missing = mask(pc.is_in(distinct, pa.array([*missing, None], pa.large_string())))
    indices = encoded.indices.cast(pa.int32()).fill_null(len(distinct)).to_numpy()
    # A Parquet dictionary also lists words that only other rows use.
    kept = ~is_missing & (np.bincount(indices, minlength=len(distinct) + 1)[:-1] > 0)
    if kept.all():
        return Words(distinct, indices)
    renumbered = np.full(len(distinct) + 1, kept.sum(), np.int32)
    renumbered[:-1][kept] = np.arange(kept.sum())
    has_na = "NA" in distinct.filter(is_missing).to_pylist()
    return Words(distinct.filter(kept), renumbered.take(indices), has_na)


def mask(booleans: Any) -> NDArray[np.bool_]:
    """Return Arrow booleans as a NumPy array."""
    return booleans.to_numpy(zero_copy_only=False)


def matches(words: Any, pattern: str) -> NDArray[np.bool_]:
    """Return for each word whether all of it matches the pattern, in either case."""
    return mask(pc.match_substring_regex(words, f"^(?:{pattern})$", ignore_case=True))
