"""Decides which scores still hold of those that versions up to 0.2.0 stored.

Those versions recorded nothing that a fit read, and got some scores wrong that have been corrected
since. The journal tells by which method a score was made, so only those are dropped.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from shmtune.checkpoint.conditions import Conditions
from shmtune.checkpoint.file import CheckpointFile
from shmtune.checkpoint.journal_reading import read_log, read_runs
from shmtune.checkpoint.provenance import Provenance
from shmtune.estimators import final_step
from shmtune.folds import fitting
from shmtune.folds.problem import Problem
from shmtune.records import Params, Trial
from shmtune.usercode.patches import NUMERICAL

_CONTINUED, _SHARED = "continued", "pipeline"  # names of methods
_LATER = "later"  # a fit after the first iteration, which may have gone on from an earlier one
# These went on exactly as a fresh fit would, by more trees or by more calls of `partial_fit`.
_CONTINUE_EXACTLY = (
    "sklearn.ensemble.",
    "sklearn.linear_model.",
    "sklearn.naive_bayes",
    "sklearn.neural_network.",
    "shmtune.",
)
_READERS = "read", "load", "open", "genfromtxt", "fromfile"


class Corrections:
    """Judges the trials of one search that have no provenance."""

    def __init__(self, file: CheckpointFile, problem: Problem) -> None:
        self._file, self._problem = file, problem
        self._assumed: dict[Conditions, Provenance] = {}

    def provenance(self, conditions: Conditions) -> Provenance:
        """Return the provenance that a spared trial is taken to have.

        A library that we do not know may have read something, or have had other variables in a
        worker than in the caller. Its trials count as one run, of which a fit is repeated.
        """
        if conditions not in self._assumed:
            is_known = conditions.reach.packages <= {*NUMERICAL, "pyarrow", "shmtune"}
            assumed = Provenance.of(conditions, {}, "")
            self._assumed[conditions] = assumed if is_known else replace(assumed, run="earlier")
        return self._assumed[conditions]

    def still_holds(self, trial: Trial, params: Params, conditions: Conditions) -> bool:
        """Tell whether the stored trial of this candidate is what a fit would give today."""
        names = {str(getattr(each, "__name__", "")) for each in conditions.reach.borrowed.values()}
        if not conditions.is_stock or _may_read(conditions, names):
            return False
        if any(module.startswith("shmtune.search") for module in conditions.reach.modules):
            return False  # the journal does not tell the methods of a search inside the search
        if self._problem.patience and "LGBMClassifier" in names:
            return False
        methods = self._methods.get((trial.fit_time, trial.score_time), self._methods[None])
        went_on = _LATER in methods and (_CONTINUED in methods or fitting.PASSES in params)
        is_shared = _SHARED in methods and "Pipeline" in names
        if not went_on and not is_shared:
            return True
        estimator = fitting.build(self._problem.estimator, params)
        if went_on and not _went_on_exactly(final_step(estimator)):
            return False
        return not (is_shared and any(_hazards(estimator)))

    @cached_property
    def _methods(self) -> dict[tuple[float, float] | None, set[str]]:
        """The shortcuts of each fit, by its times, which a trial and its journal have in common.

        Under None are those that a fit may have had which is in no journal.
        """
        methods: dict[tuple[float, float] | None, set[str]] = {None: {_SHARED}}
        for run in read_runs(self._file):
            log = read_log(self._file, run)
            least = min((each for each in log.resources if isinstance(each, int)), default=None)
            if least is not None and not log.is_closed:
                methods[None] |= {_CONTINUED, _LATER}
            columns = (log.trials[name] for name in ("candidate", "method", "fit_time"))
            for candidate, method, *times in zip(*columns, log.trials["score_time"], strict=True):
                if method != "resumed":
                    is_later = log.resources[candidate] != least
                    used = {*method.split("+"), *([_LATER] if is_later else [])}
                    methods.setdefault((times[0], times[1]), set()).update(used)
        return methods


def _went_on_exactly(model: Any) -> bool:
    module = type(model).__module__
    if module == "xgboost.sklearn":
        return model.tree_method != "approx" and model.device in (None, "cpu")
    return module.startswith(_CONTINUE_EXACTLY)


def _may_read(conditions: Conditions, names: set[str]) -> bool:
    """A library reads files if it is given one, a reader, or a vectorizer's `input="filename"`."""
    is_given_one = bool(conditions.files) or "filename" in conditions.reach.parameters
    return is_given_one or any(name.startswith(_READERS) for name in names)


def _hazards(pipeline: Any) -> Iterator[bool]:
    """Yield for each parameter whether it may make a step draw, or write into its input."""
    last = final_step(pipeline)
    for path, value in pipeline.get_params().items():
        name = path.rpartition("__")[2]
        if name in ("copy", "copy_X", "copy_x"):
            yield not value
        elif name in ("sample_posterior", "kw_args"):
            yield bool(value)
        elif name == "func":
            yield not isinstance(value, np.ufunc | None)
        elif hasattr(value, "transform") and value is not last:
            yield not type(value).__module__.startswith("sklearn.")
