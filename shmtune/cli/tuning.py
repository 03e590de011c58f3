"""Does the work of `shmtune run`: it searches, fits the winner and writes the output."""

import pickle
import re
import signal
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from sklearn.exceptions import FitFailedWarning

from shmtune.cli import destination, results
from shmtune.cli.console import FAILED, as_json, explained, say, show
from shmtune.cli.job import TuningJob, open_job
from shmtune.folds import fitting
from shmtune.model.tuned import TunedModel
from shmtune.report import watch
from shmtune.report.history import History
from shmtune.report.html import write_html
from shmtune.report.standings import standings_of
from shmtune.search.base import refit_threads
from shmtune.search.reporting import history_of
from shmtune.shortcuts.choose import fit_whole
from shmtune.shortcuts.contract import RefitOptions

_NO_SCORES = "no candidate has all its scores."
_FLAGS = {
    "memory_limit": "--memory-limit",
    "fit_timeout": "--fit-timeout",
    "time_budget": "--time-budget",
    "leave early_stopping_rounds out": "pass --early-stopping-rounds 0",
    "early_stopping_rounds": "--early-stopping-rounds",
    "lower n_jobs": "lower --workers",
}


class _Terminated(KeyboardInterrupt):
    """SIGTERM, as `timeout`, Docker and job schedulers send it."""


def tune(arguments: Namespace, folder: Path) -> int:
    """Run the search, write its output to the folder, and return the exit status.

    A search that fails or is interrupted still writes the results that it has.
    """
    with open_job(arguments) as job:
        say(f"Tuning {job.outline}")
        model, saved, failure = None, None, None
        try:
            with _sigterm_as_interrupt():
                model = _fit(job)
            saved = pickle.dumps(model)
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, ValueError | MemoryError) and not hasattr(job.search, "trials_"):
                raise ValueError(_with_flags(explained(error))) from error
            if not hasattr(job.search, "trials_"):
                raise
            model, failure = None, error
        history = _history(job, arguments, failure)
        folder = destination.unused_folder(folder, arguments.overwrite and model is not None)
        _write(_summary(job, history, model, folder), history, saved, folder, arguments.json)
    if isinstance(failure, KeyboardInterrupt):
        say(f"shmtune run: interrupted, so there is no model. {_how_to_resume(arguments)}")
        return 128 + (signal.SIGTERM if isinstance(failure, _Terminated) else signal.SIGINT)
    if failure is not None:
        has_scores = history.chosen is not None or not results.failure_lines(history)
        cause = _with_flags(explained(failure)) if has_scores else _NO_SCORES
        say(f"shmtune run: there is no model: {cause}")
        return FAILED
    return 0


def _how_to_resume(arguments: Namespace) -> str:
    if not arguments.checkpoint:
        return "With --checkpoint FILE, a run can be resumed."
    is_taken = arguments.output is not None and not arguments.overwrite
    return f"Run it again{' with --overwrite' if is_taken else ''} to resume."


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    def end(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `timeout` sends it twice
        raise _Terminated

    before = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _with_flags(message: str) -> str:
    """A search's message, in the words of the command line."""
    return re.sub(rf"\b({'|'.join(_FLAGS)})\b", lambda found: _FLAGS[found[0]], message)


def _fit(job: TuningJob) -> TunedModel:
    search, table = job.search, job.table
    with warnings.catch_warnings():  # failures are told once, with their causes
        warnings.simplefilter("ignore", FitFailedWarning)
        warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
        search.fit(table.X, table.y, **job.fit_params)
    if np.isnan(search.best_score_):
        raise ValueError(_NO_SCORES)
    best = search.best_estimator_ if search.refit else _refitted(job, *table.final or ())
    labels = None if table.classes is None else table.classes.tolist()
    return TunedModel(best, table.features, labels, table.types)


def _refitted(job: TuningJob, X: Any, y: Any) -> Any:
    """As the search would refit its winner, but on other rows than the search's."""
    best = fitting.build(job.search.estimator, job.search.best_params_)
    with watch("auto", job.title) as listener:
        listener.phase("refitting")
        options = RefitOptions(refit_threads(best, job.search.n_jobs), job.search.shortcuts)
        fit_whole(best, X, y, {}, options, partial(listener.beat, -1))
    return best


def _history(job: TuningJob, arguments: Namespace, failure: BaseException | None) -> History:
    history = history_of(job.search)

    def unprefixed(params: Mapping[str, Any]) -> dict[str, Any]:
        return {name.removeprefix(job.prefix): value for name, value in params.items()}

    ending = "interrupted" if isinstance(failure, KeyboardInterrupt) else "failed"
    return replace(
        history,
        title=f"{job.title} on {Path(arguments.files[0]).name}",
        params=[unprefixed(each) for each in history.params],
        stopped={at: unprefixed(each) for at, each in history.stopped.items()},
        state="finished" if failure is None else ending,
        details={"Data": [*job.table.notes, f"Tuning {job.outline}"], **history.details},
    )


def _summary(
    job: TuningJob, history: History, model: TunedModel | None, folder: Path
) -> dict[str, Any]:
    classes = job.table.classes
    names = [name for name in destination.OUTPUTS if model or name != destination.MODEL]
    summary = results.summary(history, standings_of(history))
    return {
        "task": "regression" if classes is None else "classification",
        "target": job.table.types.target,
        "classes": None if classes is None else classes.tolist(),
        "rows": job.table.n_rows,
        "notes": list(job.table.notes),
        "files": {name: str(folder / name) for name in names},
        "model_params": model and summary["best"]["params"],
        **summary,
    }


def _write(
    outcome: dict[str, Any], history: History, model: bytes | None, folder: Path, prints_json: bool
) -> None:
    if model is not None:
        with destination.replacing(folder / destination.MODEL) as path:
            path.write_bytes(model)
    with destination.replacing(folder / destination.RESULTS_CSV) as path:
        results.write_candidates(outcome["candidates"], path)
    with destination.replacing(folder / destination.RESULTS_JSON) as path:
        path.write_text(f"{as_json(outcome)}\n")
    with destination.replacing(folder / destination.REPORT) as path:
        write_html(history, path)
    for line in results.failure_lines(history):
        say(_with_flags(line))
    standings = standings_of(history)
    if prints_json:
        print(as_json(outcome))
    elif standings.rank.any():
        show(results.leader_lines(history, standings))
    say(f"Wrote {', '.join(outcome['files'])} in {folder}")
