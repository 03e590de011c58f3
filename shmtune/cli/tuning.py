"""The work of `shmtune run`: search, refit, and write whatever there is to write."""

import pickle
import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from shmtune.cli import destination, results
from shmtune.cli.console import FAILED, as_json, explained, say, show
from shmtune.cli.job import Job, open_job
from shmtune.engine.journal_values import plain
from shmtune.model.tuned import TunedModel
from shmtune.report import wording
from shmtune.report.history import History
from shmtune.report.html import write_html
from shmtune.report.standings import standings_of
from shmtune.search.reporting import history_of

INTERRUPTED = 130


def tune(arguments: Namespace, folder: Path) -> int:
    with open_job(arguments) as job:
        say(_announcement(job))
        model, trouble = None, None
        try:
            model = _fit(job)
        except (Exception, KeyboardInterrupt) as error:
            if not hasattr(job.search, "trials_"):
                raise
            trouble = error
        history = _history(job, arguments, trouble)
        _write(job, history, model, folder, arguments.json)
    if isinstance(trouble, KeyboardInterrupt):
        say("shmtune run: interrupted, so there is no model.")
        return INTERRUPTED
    if trouble is not None:
        has_scores = history.chosen is not None or not results.failure_lines(history)
        cause = explained(trouble) if has_scores else "no candidate has all its scores."
        say(f"shmtune run: there is no model: {cause}")
        return FAILED
    return 0


def _announcement(job: Job) -> str:
    search, table = job.search, job.table
    budget = f" for {wording.duration(max(search.time_budget, 1))}" if search.time_budget else ""
    return (
        f"Tuning {job.estimator_name} on {table.n_rows:,} rows x {table.X.shape[1]:,} features"
        f"{budget}, by {search.scoring} (higher is better)."
    )


def _fit(job: Job) -> TunedModel:
    search, table = job.search, job.table
    with warnings.catch_warnings():  # failures are told once, with their causes
        warnings.simplefilter("ignore", FitFailedWarning)
        warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
        search.fit(table.X, table.y, **job.fit_params)
    if np.isnan(search.best_score_):
        raise ValueError("no candidate has all its scores.")
    best = search.best_estimator_
    if table.everything is not None:
        say("Fitting the winner again, with the rare classes.")
        best = clone(best).fit(*table.everything)
    return TunedModel(best, table.features, table.classes, table.types)


def _history(job: Job, arguments: Namespace, trouble: BaseException | None) -> History:
    history = history_of(job.search)
    params = [
        {name.removeprefix(job.prefix): value for name, value in each.items()}
        for each in history.params
    ]
    ending = "interrupted" if isinstance(trouble, KeyboardInterrupt) else "failed"
    return replace(
        history,
        title=f"{job.title} on {Path(arguments.files[0]).name}",
        params=params,
        state="finished" if trouble is None else ending,
        details={"Data": [*job.table.notes, _announcement(job)], **history.details},
    )


def _as_refitted(job: Job, model: TunedModel) -> dict[str, Any]:
    """The winner's parameters, with the rounds at which it stopped in place of their ceiling."""
    params = model.estimator_.get_params()
    return {name.removeprefix(job.prefix): plain(params[name]) for name in job.search.best_params_}


def _write(
    job: Job, history: History, model: TunedModel | None, folder: Path, prints_json: bool
) -> None:
    standings, classes = standings_of(history), job.table.classes
    names = [name for name in destination.OUTPUTS if model or name != destination.MODEL]
    told: dict[str, Any] = {
        "task": "regression" if classes is None else "classification",
        "target": job.table.types.target,
        "classes": None if classes is None else classes.tolist(),
        "rows": job.table.n_rows,
        "notes": list(job.table.notes),
        "files": {name: str(folder / name) for name in names},
        "model_params": model and _as_refitted(job, model),
        **results.summary(history, standings),
    }
    if model is None:  # one from an earlier run would pass for the model of these results
        (folder / destination.MODEL).unlink(missing_ok=True)
    else:
        with destination.replacing(folder / destination.MODEL) as path:
            path.write_bytes(pickle.dumps(model))
    with destination.replacing(folder / destination.RESULTS_CSV) as path:
        results.write_candidates(told["candidates"], path)
    with destination.replacing(folder / destination.RESULTS_JSON) as path:
        path.write_text(f"{as_json(told)}\n")
    with destination.replacing(folder / destination.REPORT) as path:
        write_html(history, path)
    for line in results.failure_lines(history):
        say(line)
    if prints_json:
        print(as_json(told))
    elif standings.rank.any():
        show(results.leader_lines(history, standings))
    say(f"Wrote {', '.join(names)} in {folder}")
