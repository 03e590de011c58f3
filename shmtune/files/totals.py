"""Recognizes a last row that holds the sums of the rows above it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shmtune.files import numbers
from shmtune.files.options import FileOptions
from shmtune.files.words import missing_words, words_of

LABEL = r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|totale|totaal)(?: general)?:?"


def claimed_sums(row: Mapping[str, str], options: FileOptions) -> dict[str, str]:
    """Return the row's numbers by column if one of its cells calls it a total, and else nothing."""
    if not any(re.fullmatch(LABEL, cell, re.IGNORECASE) for cell in row.values()):
        return {}
    is_number = numbers.is_number(pa.array(row.values(), pa.string()), options)
    return {name: cell for (name, cell), fits in zip(row.items(), is_number, strict=True) if fits}


def holds_sums(claimed: Mapping[str, str], above: Iterable[Any], options: FileOptions) -> bool:
    """Tell whether any of the numbers is its column's sum over the tables `above`.

    One is enough, since such a row may hold means or ratios in other columns.
    """
    sums, counts = dict.fromkeys(claimed, 0.0), dict.fromkeys(claimed, 0)
    for table in above:
        for name in claimed:
            words = words_of(table[name].combine_chunks(), missing_words(options), trim=True)
            if (fits := numbers.is_number(words.distinct, options)).any():
                values = numbers.parse(words.distinct.filter(fits), options).to_numpy()
                sums[name] += float(values.astype(float) @ words.counts()[fits])
                counts[name] += int(words.counts()[fits].sum())
    for name, cell in claimed.items():
        total = numbers.parse(pa.array([cell]), options)[0].as_py()
        # A spreadsheet rounds each cell that it shows, and those errors add up at random.
        decimals = re.search(rf"[{options.point}](\d+)", cell)
        rounding = 10.0 ** -len(decimals[1]) * np.sqrt(counts[name]) if decimals else 0.5
        slack = min(rounding, 0.01 * abs(total)) + 1e-9 * abs(total)
        if counts[name] > 1 and total and abs(sums[name] - total) <= slack:
            return True
    return False
