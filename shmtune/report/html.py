"""Writes a search's report as one HTML file that needs nothing else to open."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from shmtune.report import wording
from shmtune.report.assessment import Assessment
from shmtune.report.charts import chart_data, varied_names
from shmtune.report.failures import failures_of
from shmtune.report.history import History
from shmtune.report.standings import FAULTS, Standings, standings_of
from shmtune.report.wording import figures, giveaway_line, label


def write_html(history: History, path: str | os.PathLike[str]) -> None:
    """Write the report to `path` in UTF-8, replacing any file that is there."""
    # An error's text may hold the lone surrogates of a file name that is not UTF-8.
    Path(path).expanduser().write_text(page(history), "utf-8", "backslashreplace")


def template(name: str) -> jinja2.Template:
    """Return one of the templates. They escape all that is put into them."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("shmtune.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.filters |= {"printable": wording.printable, "label": label, "count": "{:,}".format}
    return templates.get_template(name)


def page(history: History) -> str:
    from plotly.offline import get_plotlyjs  # which a notebook's summary does without

    standings = standings_of(history)
    found = history.assessment or Assessment()
    is_regression = found.estimate is not None and found.estimate.labels is None
    errors = found.estimate.outcomes if found.estimate and is_regression else None
    data: dict[str, Any] = chart_data(history, standings) | {"errors": errors}
    means = standings.estimate[np.isfinite(standings.estimate)]
    return template("report.html").render(
        history=history,
        standings=standings,
        tiles=[*_estimate_tiles(history), *tiles(history, standings)],
        found=found,
        giveaways=[giveaway_line(repr(wording.printable(name, 80))) for name in found.giveaways],
        varied=varied_names(history),
        failures=failures_of(history.fits),
        n_scored=len(means),
        n_below=np.count_nonzero(means < data["range"][0]) if len(means) else 0,
        has_estimates=bool(((standings.rank == 0) & (standings.n_scored > 0)).any()),
        has_resources=not np.isnan(history.resources).all(),
        data=data,
        plotly=get_plotlyjs(),
    )


def tiles(history: History, standings: Standings) -> list[dict[str, Any]]:
    """Return the headline figures."""
    fits, best = history.fits, standings.best
    ran = np.isin(fits.status, ("ok", *FAULTS))
    score, spread = "none", "no candidate has all its scores"
    if best is not None:
        score = figures(standings.mean[best], 5)
        spread = f"± {figures(standings.std[best], 2)} over {history.n_splits:,} splits"
        spread = spread if history.n_splits > 1 else "on one split"
    shown = [
        (f"Best {wording.printable(fits.metric, 60)}", score, spread),
        ("Candidates", f"{len(history.params):,}", _shares(standings.status)),
        ("Fits", f"{np.count_nonzero(ran):,}", _shares(fits.method[ran])),
    ]
    if (timed := ran & ~np.isnan(fits.ended)).any():
        seconds = float(fits.ended[timed].max())
        took = f"{seconds:.2g} s" if seconds < 9.5 else wording.duration(seconds)
        workers = _counted(len(set(fits.worker[timed].tolist())), "worker")
        shown.append(("Time", took, f"to the last fit, on {workers}"))
    return [{"name": name, "value": value, "note": note} for name, value, note in shown]


def _estimate_tiles(history: History) -> list[dict[str, Any]]:
    if history.assessment is None or (estimate := history.assessment.estimate) is None:
        return []
    rows = f"{estimate.n_rows:,} {estimate.kind} rows that did not choose the model"
    return [
        {
            "name": f"Estimated {wording.printable(history.fits.metric, 60)}",
            "value": figures(estimate.score, 4),
            "note": f"± {figures(estimate.error, 2)} on {rows}",
        },
        {
            "name": "Baseline",
            "value": figures(estimate.baseline, 4),
            "note": "of a model that reads no column, on the same rows",
        },
    ]


def _shares(words: Any) -> str:
    counts = Counter(words.tolist()).most_common()
    if len(counts) == 1:
        return f"all {counts[0][0]}"
    return ", ".join(f"{n:,} {word}" for word, n in counts if word)


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
