"""Does what follows a command's search: the final fit, the estimate and the importances."""

import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from shmtune.checkpoint.journal_values import plain
from shmtune.cli import estimate, importances
from shmtune.cli.columns import columns_of, row_width
from shmtune.cli.console import explained
from shmtune.cli.families import with_enough_of_each_class
from shmtune.cli.job import TuningJob
from shmtune.estimators import final_step
from shmtune.model.stored import as_saved
from shmtune.report.assessment import Assessment, Estimate
from shmtune.search import early_stopping
from shmtune.search.base import refit_threads
from shmtune.search.portfolio.blend import FinalFits, Member
from shmtune.search.voting import voting_model

_IMPORTANCES_SHARE, _IMPORTANCES_SECONDS = 0.015, 3.0  # of the budget; without one
_CLOSING_SECONDS = 1.5  # to load the kernels here, and to write the files
_LEARNT = 1 - early_stopping.SHARE  # of a fold's training rows, by a booster
_SECONDS_PER_CELL = 1e-7  # to bin, rank or scale a table


def final_fits(job: TuningJob) -> FinalFits:
    """Say what will be asked of each member of the model."""
    table = job.table
    n_train, n_scored = (np.mean([len(split[side]) for split in table.cv]) for side in (0, 1))
    sizes, n_checked = [table.n_rows], 0
    if table.check is not None:
        sizes += [] if _checks_final_fit(job) else [len(table.check[0])]
        n_checked = min(len(table.check[1]), estimate.MOST_ROWS)
    return FinalFits(
        [float(size / n_train / _LEARNT) for size in sizes],
        float(n_checked / n_scored),
        refit_threads(None, job.search.n_jobs),
        0.05 + _SECONDS_PER_CELL * row_width(table.X) * sum(sizes),
    )


def closing_seconds(job: TuningJob) -> float:
    """Guess the time that follows those fits."""
    return min(_CLOSING_SECONDS + _importances_seconds(job), (job.search.time_budget or 0) / 5)


def fit_final(job: TuningJob, members: list[Member]) -> tuple[Any, list[Member]]:
    """Fit the members on all rows. Return the model, and the members that it has.

    One that fails on those rows is left out, unless it is the last.
    """
    fitted, X = {}, job.table.frames.for_fit(job.table.final[0])
    for member in members:
        rows = with_enough_of_each_class(member.family.search.estimator, X, job.table.final[1])
        try:
            fitted[member] = member.family.fit(member.candidate, *rows)
        except (ValueError, MemoryError) as error:
            if not fitted and member is members[-1]:
                raise
            message = f"The blend is without one {member.family.name} model, whose final fit failed"
            warnings.warn(f"{message}: {explained(error)}", stacklevel=2)
    total = sum(member.weight for member in fitted)
    members = [member._replace(weight=member.weight / total) for member in fitted]
    return _joined(job, members, list(fitted.values()), job.table.final[1]), members


def described(job: TuningJob, members: list[Member]) -> Assessment:
    """Return what is known of the model without another fit."""
    records = [
        {
            "name": name,
            "estimator": member.family.name,
            "weight": member.weight,
            "params": {
                key: plain(value)
                for key, value in member.family.unprefixed(
                    member.family.params_of(member.candidate)
                ).items()
            },
        }
        for name, member in zip(_names(members), members, strict=True)
    ]
    return Assessment(records if job.blends else (), giveaways=job.table.giveaways)


def assessed(found: Assessment, job: TuningJob, model: Any, members: list[Member]) -> Assessment:
    """Add the estimate and the importances. A fault in either loses no model."""
    measures: dict[str, Any] = {"estimate": _estimate, "importances": _importances}
    for name, measure in measures.items():
        try:
            found = replace(found, **{name: measure(job, model, members)})
        except Exception as error:  # the user's estimator may raise anything
            warnings.warn(
                f"The model is saved without its {name}, which failed: {explained(error)}",
                stacklevel=2,
            )
    return found


def _estimate(job: TuningJob, model: Any, members: list[Member]) -> Estimate | None:
    table = job.table
    if table.check is None:
        return None
    chosen = estimate.chosen_without_check(job, members)
    if chosen != members or not _checks_final_fit(job):
        X, y = table.part(table.check[0])
        X = table.frames.for_fit(X)
        model = _joined(job, chosen, [each.family.fit(each.candidate, X, y) for each in chosen], y)
    kind = "later" if table.in_time else "held-out"
    return estimate.estimate_of(_local(model), table, job.search.scoring, kind)


def _importances(job: TuningJob, model: Any, _: list[Member]) -> dict[str, float]:
    table = job.table
    drawn = np.random.default_rng(0).permutation(table.n_rows) < importances.SAMPLE_ROWS
    X = table.frames.whole(table.final[0][drawn])
    columns = columns_of(X, table.features, table.types)
    return importances.importances(_local(model), X, columns, _importances_seconds(job))


def _importances_seconds(job: TuningJob) -> float:
    budget = job.search.time_budget
    return _IMPORTANCES_SHARE * budget if budget else _IMPORTANCES_SECONDS


def _checks_final_fit(job: TuningJob) -> bool:
    """With a validation file, the check's training rows are all rows."""
    return job.table.check is not None and len(job.table.check[0]) == job.table.n_rows


def _joined(job: TuningJob, members: list[Member], models: list[Any], y: Any) -> Any:
    if not job.blends:
        return models[0]
    named, weights = dict(zip(_names(members), models, strict=True)), [m.weight for m in members]
    return voting_model(named, weights, None if job.table.classes is None else y)


def _names(members: list[Member]) -> list[str]:
    """Such as xgboost_1. A voting model refuses a name with two underscores in a row."""
    counts, names = Counter[str](), []
    for member in members:
        counts[kind := member.family.name.replace("_", "-")] += 1
        names.append(f"{kind}_{counts[kind]}")
    return names


def _local(model: Any) -> Any:
    """One that was trained across a cluster predicts only there."""
    return as_saved(model) if type(final_step(model)).__name__.startswith("Dask") else model
