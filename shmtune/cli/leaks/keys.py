"""Finds repeated keys, such as a person's number, by which a model could recall the target."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

from shmtune.model.features import is_named_as_key, is_whole

_LEAST_VALUES, _LEAST_IF_PLAIN = 20, 8  # and none may have twice the share that so many would
_ROWS_PER_NUMBER, _ROWS_PER_NAME = 50, 10  # on average; more make a category, such as a town
_MANY_VALUES = 100
_LEAST_RECALL, _OF_A_MEASURE = 0.05, 0.2  # of the target's variance
_SIGMAS = 4
_SERIAL = re.compile(r"[^\W\d]*[-_ #]?\d+|[0-9a-fA-F-]{12,}")  # P0017, user_17, or a hash


def may_be_key(column: pd.Series) -> bool:
    """Tell whether the column holds text or whole numbers."""
    return column.dtype.kind not in "bMm" and (column.dtype.kind not in "iuf" or is_whole(column))


def standardised(y: NDArray[Any], has_classes: bool) -> tuple[Any, NDArray[Any], float]:
    """Return the target as a matrix, with its mean and its variance. Ranks tame outliers."""
    if has_classes:
        shares = np.bincount(y) / len(y)
        matrix = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y)))
        return matrix, shares, float(1 - shares @ shares)
    ranks = rankdata(y) / len(y)
    return sparse.csr_array(ranks[:, None]), np.array([ranks.mean()]), float(ranks.var())


def recall(column: pd.Series, target: tuple[Any, NDArray[Any], float]) -> float:
    """Return the share of the target's variance that the column recalls as a key, or else 0.

    A measure such as age also gives alike targets for equal values. But then neighbouring values
    do too, and those of a key do not.
    """
    is_number = column.dtype.kind in "iuf"
    codes, values = pd.factorize(column, sort=is_number)
    rows = np.flatnonzero(codes >= 0)
    sizes = np.bincount(codes[rows], minlength=len(values))
    is_named = is_named_as_key(column)
    has_runs = np.count_nonzero(np.diff(codes[rows])) < len(values)  # one for each value
    least = _LEAST_IF_PLAIN if is_named and has_runs else _LEAST_VALUES
    if not least <= len(values) < len(rows) or sizes.max() > 2 * len(codes) / least:
        return 0
    is_serial = is_number or is_named or all(_SERIAL.fullmatch(str(one)) for one in values[:100])
    has_few = len(rows) <= len(values) * (_ROWS_PER_NUMBER if is_serial else _ROWS_PER_NAME)
    if not (has_few or (is_serial and has_runs) or (is_named and len(values) >= _MANY_VALUES)):
        return 0
    same, near, error = _correlations(codes[rows], rows, sizes, target)
    # Numbers that were dealt out after sorting by the target have alike neighbours too.
    counts_up = np.mean(np.diff(pd.unique(codes[rows])) > 0) > 0.9
    is_dealt_out = same > 0.95 and counts_up and 2 * len(values) >= _MANY_VALUES
    near = max(near, 0) if is_number and not is_named and not is_dealt_out else 0
    found = same * sizes[sizes > 1].sum() / len(codes)
    is_sure = near < same / 2 and same - near > _SIGMAS * error
    is_measure = is_number and not (is_named or has_runs or _is_even(values.to_numpy(float)))
    return found if is_sure and found >= (_OF_A_MEASURE if is_measure else _LEAST_RECALL) else 0


def _is_even(ascending: NDArray[Any]) -> bool:
    """Numbers that were dealt out fill their range evenly, and amounts crowd in a part of it."""
    shares = (ascending - ascending[0]) / np.ptp(ascending)
    return bool(np.abs(shares - np.linspace(0, 1, len(shares))).max() < 0.3)


def _correlations(
    codes: NDArray[Any], rows: NDArray[Any], sizes: NDArray[Any], target: tuple[Any, Any, float]
) -> tuple[float, float, float]:
    """Correlate the targets of rows with one value, and of rows with neighbouring values.

    The third number is the first one's standard error, if the column means nothing.
    """
    matrix, mean, variance = target
    owners = sparse.csr_array((np.ones(len(rows)), (codes, rows)), (len(sizes), matrix.shape[0]))
    sums, squares = owners @ matrix, owners @ (matrix * matrix).sum(axis=1)
    along, level = sums @ mean / sizes, mean @ mean
    repeated = sizes > 1
    n = sizes[repeated]
    within = ((sums * sums).sum(axis=1) - squares)[repeated] / (n * (n - 1))
    same = np.average(within - 2 * along[repeated] + level, weights=n)
    between = (sums[:-1] * sums[1:]).sum(axis=1) / (sizes[:-1] * sizes[1:])
    near = np.average(between - along[:-1] - along[1:] + level, weights=sizes[:-1] + sizes[1:])
    return same / variance, near / variance, float(np.sqrt(np.sum(2 * n / (n - 1))) / n.sum())
