"""Draws a search's leaders and main charts for a notebook's cell, as HTML and SVG with no script.

They show offline, in a notebook that is not trusted, and wherever a saved one is rendered.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shmtune.report import wording
from shmtune.report.charts import chart_data
from shmtune.report.failures import failures_of
from shmtune.report.history import History
from shmtune.report.html import template, tiles
from shmtune.report.standings import standings_of

N_LEADERS = 10
MAX_POINTS = 200  # in one chart; they are saved in the notebook
MAX_PANELS = 11  # for parameters

# In pixels: a chart's size, and the edges of the area that holds its points.
WIDTH, HEIGHT = 320, 170
LEFT, RIGHT, TOP, BOTTOM = 62, 308, 8, 146

Data = dict[str, Any]  # from `chart_data`


class Axis(NamedTuple):
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[tuple[float, str]]

    def pixel(self, value: float) -> float:
        """A value that is out of range lies on the edge."""
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)


def summary(history: History) -> str:
    """Return the headline figures, the leaders and the charts as a fragment of HTML."""
    standings = standings_of(history)
    data = chart_data(history, standings, MAX_POINTS)
    return template("inline.html").render(
        history=history,
        tiles=tiles(history, standings),
        data=data,
        leaders=[row for row in data["order"][:N_LEADERS] if data["mean"][row] is not None],
        failures=failures_of(history.fits),
        charts=_charts(data) if data["drawn"] else [],
        has_resources=any(each is not None for each in data["resources"]),
        figures=wording.figures,
        frame={"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "bottom": BOTTOM},
    )


def _charts(data: Data) -> list[Data]:
    low, high = data["range"]
    scores = Axis(low, high, BOTTOM, TOP, _round_ticks(low, high))
    drawable = [each for each in data["parameters"] if each.get("levels") != []]
    panels = [_parameter_chart(data, each, scores) for each in drawable[:MAX_PANELS]]
    return [_progress_chart(data, scores), *panels] if data["bars"] else panels


def _progress_chart(data: Data, scores: Axis) -> Data:
    last = max(bar["end"] for bar in data["bars"])
    unit, seconds = (
        ("hours", 3600) if last > 10800 else ("minutes", 60) if last > 300 else ("seconds", 1)
    )
    end = 1.02 * last / seconds
    time = Axis(0, end, LEFT, RIGHT, _round_ticks(0, end))

    def when(row: int) -> float:
        return (data["ended"][row] or 0) / seconds

    steps = [(time.pixel(when(row)), scores.pixel(data["mean"][row])) for row in data["leaders"]]
    path = "".join(f"H{x}V{y}" if at else f"M{x},{y}" for at, (x, y) in enumerate(steps))
    chart = _chart(data, f"Best score against time, in {unit}", when, time, scores)
    return chart | {"line": path and f"{path}H{RIGHT}"}


def _parameter_chart(data: Data, parameter: Data, scores: Axis) -> Data:
    if levels := parameter.get("levels"):
        width = max(2, 40 // len(levels))  # in characters
        ticks = [(float(at), _cut(level, width)) for at, level in enumerate(levels)]
        axis = Axis(-0.5, len(levels) - 0.5, LEFT, RIGHT, ticks)
        labels = {row: parameter["labels"][row] for row in data["drawn"]}
        # The golden ratio spreads a level's dots evenly, and the same way each time.
        places = {
            row: levels.index(label) + 0.3 * (row * 0.618034 % 1 - 0.5)
            for row, label in labels.items()
            if label in levels
        }
    else:
        scale = math.log10 if parameter["decades"] else float
        values = {row: parameter["values"][row] for row in data["drawn"]}
        places = {row: scale(value) for row, value in values.items() if value is not None}
        low, high = min(places.values()), max(places.values())
        ticks = _decade_ticks(low, high) if parameter["decades"] else _round_ticks(low, high)
        axis = Axis(low - 0.04 * (high - low), high + 0.04 * (high - low), LEFT, RIGHT, ticks)
    return _chart(data, parameter["name"], places.get, axis, scores)


def _chart(
    data: Data, title: str, place_of: Callable[[int], float | None], across: Axis, scores: Axis
) -> Data:
    most = max(each or 0 for each in data["resources"])
    points = []
    for row in sorted(data["drawn"], key=lambda row: row == data["best"]):  # the best lies on top
        if (place := place_of(row)) is None or data["mean"][row] is None:
            continue
        is_full = data["rank"][row] and (data["resources"][row] or 0) == most
        kind = "best" if row == data["best"] else "full" if is_full else "partial"
        x, y = across.pixel(place), scores.pixel(data["mean"][row])
        is_below = data["mean"][row] < scores.low
        points.append({"row": row, "x": x, "y": y, "kind": "partial" if is_below else kind})
    return {
        "title": title,
        "points": points,
        "line": "",
        "across": [(across.pixel(value), text) for value, text in across.ticks],
        "up": [(scores.pixel(value), text) for value, text in scores.ticks],
    }


def _round_ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Return two to six ticks at multiples of 1, 2 or 5 times a power of ten."""
    if not 0 < (span := high - low) < math.inf:
        return []
    power = 10.0 ** math.floor(math.log10(span / 5.5))
    step = next(each * power for each in (1, 2, 5, 10) if each * power >= span / 5.5)
    values = (n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1))
    return [(value, f"{value:.8g}") for value in values]


def _decade_ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Return ticks for an axis of logarithms, at powers of ten and, if those are few, between."""
    factors, stride = (1, 3) if high - low < 2.5 else (1,), math.ceil((high - low) / 5)
    values = [
        f * 10.0**p for p in range(math.floor(low), math.ceil(high) + 1, stride) for f in factors
    ]
    return [(math.log10(v), f"{v:g}") for v in values if low - 1e-9 <= math.log10(v) <= high + 1e-9]


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
