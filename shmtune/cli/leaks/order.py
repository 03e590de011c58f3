"""Finds the column that puts a table's rows in time order."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from shmtune.files.dates import parse_iso
from shmtune.files.options import shown
from shmtune.model.features import is_named_as_key

_TIME_NAME = re.compile(
    r"(?i)(.*[ _.-])?(date|time|datetime|timestamp|epoch|year|quarter|month|week|day|period)"
)
_LEAST_ROWS, _LEAST_TIMES, _LEAST_STEPS = 20, 3, 10
_MOSTLY = 0.9
_EPOCH_SECONDS = 6.3e8, 2.2e9  # from 1990 to 2040
_DAY = 86_400


def may_be_time(column: pd.Series) -> bool:
    """Tell whether the column holds dates, or numbers that stand for dates or times."""
    values = column.dropna()
    if column.dtype.kind == "M" or values.empty:
        return column.dtype.kind == "M"
    if column.dtype.kind not in "iuf":
        return bool(re.fullmatch(r"\d{4}-(\d\d|Q[1-4])", str(values.iloc[0])))
    if str(column.name).lower().endswith("id") or is_named_as_key(column):
        return False
    # Such numbers count only if they never start again, as the days of a month do.
    if _TIME_NAME.fullmatch(str(column.name)) and _follows_rows(values.rank().to_numpy(float)):
        return True
    low, high = float(values.min()), float(values.max())
    if low >= 1900 and high <= 2100:
        return bool((values % 1 == 0).all()) and not values.is_unique
    if low >= 1900_01_01 and high <= 2100_12_31:
        days = pd.to_datetime(values.astype(int).astype(str), format="%Y%m%d", errors="coerce")
        return bool(days.notna().all())
    first, last = _EPOCH_SECONDS
    return any(
        first <= low / unit and high / unit <= last and high - low > max(_DAY * unit, len(values))
        for unit in (1, 1e3, 1e6, 1e9)
    )


def ranks_in_time(column: pd.Series) -> NDArray[np.float64]:
    """Return each row's place among the distinct times, or NaN. Raise if the column holds none."""
    rows, values = pd.factorize(column)
    times: Any = values
    if column.dtype.kind not in "iufM":
        texts = pd.Series(values.astype(str))
        months = texts.str.replace(r"-Q([1-4])$", r"-0\1", regex=True)  # in the quarters' order
        if (times := parse_iso(pa.array(months.tolist(), pa.large_string()))) is None:
            times = pd.to_datetime(months, format="ISO8601", errors="coerce", utc=True)
        if pd.isna(times).any():
            raise ValueError(
                f"--time: {shown(str(column.name))} holds {shown(texts[times.isna()].iloc[0])}, "
                "which is not a date or a number. Give a column of dates or numbers."
            )
    return np.append(pd.factorize(times, sort=True)[0], np.nan)[rows]


def is_in_order(ranks: NDArray[np.float64]) -> bool:
    """Tell whether the rows run through time, forwards or backwards.

    Some may be out of place. They may also run through it several times, as for each shop in turn.
    """
    known = ranks[~np.isnan(ranks)]
    if len(known) < max(_LEAST_ROWS, _MOSTLY * len(ranks)) or known.max() + 1 < _LEAST_TIMES:
        return False
    steps = np.sign(np.diff(known))
    n_steps = np.count_nonzero(steps)
    share = (1 + abs(steps.sum()) / n_steps) / 2  # of the steps in the usual direction
    if share == 1 or (share >= _MOSTLY and n_steps >= _LEAST_STEPS):
        return True
    return _follows_rows(known)


def is_sorted(values: NDArray[Any]) -> bool:
    """Tell whether the numbers never rise, or never fall."""
    steps = np.diff(values)
    return not ((steps > 0).any() and (steps < 0).any())


def _follows_rows(ranks: NDArray[np.float64]) -> bool:
    if np.ptp(ranks) == 0:
        return False
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) >= _MOSTLY)


def filled(ranks: NDArray[np.float64]) -> NDArray[np.intp]:
    """Give a row without a time its neighbour's if the rows are in order, and else the first."""
    series = pd.Series(ranks)
    return (series.ffill().bfill() if is_in_order(ranks) else series.fillna(0)).to_numpy(np.intp)
