"""Formats a search's results for the commands: leaders on screen, CSV and JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shmtune.cli.console import write_csv
from shmtune.estimators import EnsembleAdapter, all_adapters
from shmtune.report import wording
from shmtune.report.failures import failures_of
from shmtune.report.history import FAMILY, History
from shmtune.report.standings import Standings
from shmtune.report.wording import figures, label

N_LEADERS = 5
# The row of rounds tells what came of these.
_ROUNDS = {
    name
    for each in all_adapters()
    if isinstance(each, EnsembleAdapter)
    for name in (each.rounds, *each.rounds_aliases)
}


def candidate_records(history: History, standings: Standings) -> list[dict[str, Any]]:
    """Return a record for each candidate that ran, best first. Higher scores are better."""
    has_resources = not np.isnan(history.resources).all()
    return [
        {
            "rank": int(standings.rank[row]) or None,
            "candidate": row,
            **({"estimator": family} if (family := history.params[row].get(FAMILY)) else {}),
            "status": standings.status[row],
            **({"resources": float(history.resources[row])} if has_resources else {}),
            "mean_score": float(standings.mean[row]),
            "std_score": float(standings.std[row]),
            "fit_seconds": float(standings.seconds[row]),
            "rounds": float(standings.n_rounds[row]),
            "params": own_params(history.params[row]),
            "split_scores": standings.scores[row].tolist(),
        }
        for row in standings.order.tolist()
        if standings.status[row] != "not run"
    ]


def own_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a candidate's parameters without the name of its family."""
    return {name: value for name, value in params.items() if name != FAMILY}


def summary(history: History, standings: Standings) -> dict[str, Any]:
    """Return the search's state, winner, failures and candidates, as the JSON has them."""
    records = candidate_records(history, standings)
    best = next((each for each in records if each["candidate"] == standings.best), None)
    return {
        "search": history.title,
        "state": history.state,
        "metric": history.fits.metric,
        "best": best and best | {"params": own_params(history.refit_params(best["candidate"]))},
        "failures": [
            {"status": each.status, "fits": each.n_fits, "cause": each.cause}
            for each in failures_of(history.fits)
        ],
        "candidates": records,
    }


def write_candidates(records: list[dict[str, Any]], path: Path) -> None:
    """Write the records as CSV, with a column for each parameter and each split."""
    rows = [
        {name: value for name, value in each.items() if name not in ("params", "split_scores")}
        | {f"param_{name}": _spelt(value) for name, value in each["params"].items()}
        | {f"split{split}_score": score for split, score in enumerate(each["split_scores"])}
        for each in records
    ]
    header = list(dict.fromkeys(name for row in rows for name in row))
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_csv(file, header, (map(row.get, header) for row in rows))


def leader_lines(history: History, standings: Standings) -> list[str]:
    """Return the best candidates as the lines of a table.

    Each has a column, since there are more parameters than a line has room for.
    """
    if standings.best is None:
        return ["No candidate has been scored on every fold."]
    leaders = [row for row in standings.order[:N_LEADERS].tolist() if standings.rank[row]]
    rows = list(dict.fromkeys([standings.best, *leaders]))[:N_LEADERS]
    table = [["rank", *(str(standings.rank[row]) for row in rows)]]
    for name, values, digits in (
        (history.fits.metric, standings.mean, 5),
        ("+/-", standings.std if history.n_splits > 1 else None, 2),
        ("resources", history.resources, 0),
        ("rounds", standings.n_rounds, 0),
    ):
        if values is not None and not np.isnan(values[rows]).all():
            table.append([name, *(figures(values[row], digits) for row in rows)])
    names = dict.fromkeys(name for row in rows for name in history.params[row])
    ceilings = set() if np.isnan(standings.n_rounds[rows]).all() else _ROUNDS
    for name in (name for name in names if name.rpartition("__")[2] not in ceilings):
        given = (history.params[row] for row in rows)
        table.append([name, *(label(each[name]) if name in each else "" for each in given)])
    cells = [
        [wording.printable(text, 20 if at else 40) for at, text in enumerate(r)] for r in table
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])])
        for name, *values in cells
    ]


def failure_lines(history: History) -> list[str]:
    """Return a line for each of the three most frequent causes of failure."""
    return [
        f"{each.n_fits:,} fit(s), {each.status}: {wording.printable(each.cause, 300)}"
        for each in failures_of(history.fits)[:3]
    ]


def _spelt(value: Any) -> Any:
    """An empty cell means that the candidate does not set the parameter."""
    return "None" if value is None else value
