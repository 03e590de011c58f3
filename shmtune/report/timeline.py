"""Works out when each worker was busy, as few enough bars for a browser to draw."""

from dataclasses import dataclass

import numpy as np

from shmtune.report.history import Fits
from shmtune.report.standings import FAULTS

MAX_BARS = 3000


@dataclass
class Bar:
    worker: int
    kind: str  # the method, or "no score" for a fit that failed in any way
    start: float
    end: float
    candidate: int  # of its first fit
    split: int
    n_fits: int = 1


def bars_of(fits: Fits) -> list[Bar]:
    """Return a bar for each timed fit, merging neighbours if there are over `MAX_BARS`."""
    is_fault = np.isin(fits.status, FAULTS)
    rows = np.flatnonzero((is_fault | (fits.status == "ok")) & ~np.isnan(fits.ended))
    lanes: dict[int, list[Bar]] = {}
    for row in rows[np.argsort(fits.ended[rows], kind="stable")].tolist():
        end, worker = float(fits.ended[row]), int(fits.worker[row])
        kind = "no score" if is_fault[row] else str(fits.method[row])
        start = end - float(np.nan_to_num(fits.seconds[row]))
        bar = Bar(worker, kind, start, end, int(fits.candidate[row]), int(fits.split[row]))
        lanes.setdefault(worker, []).append(bar)
    for lane in lanes.values():
        _untangle(lane)
    if len(rows) <= MAX_BARS:
        return [bar for lane in lanes.values() for bar in lane]
    step = max(lane[-1].end for lane in lanes.values()) * len(lanes) / MAX_BARS
    return [bar for lane in lanes.values() for bar in _merged(lane, step or 1.0)]


def _untangle(lane: list[Bar]) -> None:
    """A batch of plain fits reports at once, and fits that share rounds each count them all."""
    for later, bar in zip(lane[:0:-1], lane[-2::-1], strict=True):
        if later.kind in ("plain", "no score") and (overlap := bar.end - later.start) > 0:
            bar.start, bar.end = bar.start - overlap, later.start
    free = 0.0
    for bar in lane:
        bar.start = max(bar.start, free)
        bar.end = free = max(bar.end, bar.start)


def _merged(lane: list[Bar], step: float) -> list[Bar]:
    """One bar for the fits of each kind that begin in the same `step` seconds."""
    merged: dict[tuple[str, int], Bar] = {}
    for bar in lane:
        first = merged.setdefault((bar.kind, int(bar.start / step)), bar)
        if first is not bar:
            first.end, first.n_fits = bar.end, first.n_fits + 1
    return list(merged.values())
