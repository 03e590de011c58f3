"""Reads the options and files of `run` and `plan`, and sets up their searches."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sklearn.pipeline import Pipeline

from shmtune.cli import estimators, families, metrics
from shmtune.cli.arguments import DEFAULT_BUDGET, budget_of, estimator_names, is_blend
from shmtune.cli.console import say
from shmtune.cli.preparing import STEP, prepared
from shmtune.cli.space_file import read_space
from shmtune.cli.strategy import choose_space, make_search
from shmtune.cli.table import TrainingData, load_table
from shmtune.estimators import BoosterAdapter, adapter_of, final_step
from shmtune.files.options import shown
from shmtune.report.wording import duration
from shmtune.search.base import refit_threads
from shmtune.search.portfolio.family import Family

_LEAST_TO_STOP = 15  # training rows, below which none are spared for early stopping
_FINAL_FITS = 2.8  # on four fifths of the rows and on all, in fits on one fold
_WITHOUT_BUDGET = 10 * DEFAULT_BUDGET  # seconds by which families are sized


@dataclass(frozen=True)
class TuningJob:
    """Holds a command's data and its searches, which are ready to be planned or fitted."""

    table: TrainingData
    X: Any  # as the searches take it
    families: Sequence[Family]
    blends: bool

    @property
    def search(self) -> Any:
        """The first family's search. All have its metric, splits and budget."""
        return self.families[0].search

    @property
    def names(self) -> str:
        return ", ".join(each.name for each in self.families)

    @property
    def title(self) -> str:
        return f"{type(self.search).__name__}({self.names})"

    @property
    def outline(self) -> str:
        search, table = self.search, self.table
        size = f"{table.n_rows:,} rows x {table.X.shape[1]:,} features"
        folds = f" in {len(table.cv)} folds" if len(table.cv) > 1 else ""
        budget = f" for {duration(max(search.time_budget, 1))}" if search.time_budget else ""
        metric = f"{search.scoring} (higher is better)"
        return f"{self.names} on {size}{folds}{budget}, by {metric}."

    @property
    def fit_params(self) -> dict[str, Any]:
        return {} if self.table.groups is None else {"groups": self.table.groups}


@contextmanager
def open_job(arguments: Namespace) -> Iterator[TuningJob]:
    """Load the data and yield the job, keeping any cluster connected meanwhile.

    Whatever can be checked without the data is checked before it loads.
    """
    asked = {name: estimators.imported(name) for name in estimator_names(arguments)}
    for name, own in asked.items():
        _settle_task(arguments, own)
        if isinstance(own, Pipeline) and len(asked) > 1:
            raise ValueError(
                f"--estimator: {name} is a Pipeline, which cannot be in a blend. "
                "Make it the only --estimator."
            )
    fixed = estimators.fixed_values(arguments.set)
    given = None if arguments.space is None else read_space(arguments.space)
    if arguments.metric is not None:
        metrics.scorer_name(arguments.metric)
    cluster: Any = arguments.scheduler and import_module("shmtune.cli.cluster")
    with cluster.connect(arguments.scheduler) if cluster else nullcontext() as client:
        if arguments.distributed:
            table = cluster.load_table(client, arguments)
        else:
            table = load_table(arguments, any(isinstance(own, Pipeline) for own in asked.values()))
        for note in table.notes:
            say(note)
        if arguments.early_stopping_rounds is None and len(table.cv[0][0]) < _LEAST_TO_STOP:
            arguments.early_stopping_rounds = 0
        X = table.frames.for_fit(table.X)
        if is_blend(arguments):
            chosen = _several(arguments, asked, table)
        else:
            chosen = [_alone(arguments, *asked.popitem(), table, X, given, fixed)]
        for search in (each.search for each in chosen):
            if arguments.distributed:
                search.set_params(estimator=cluster.distributed_estimator(search.estimator))
            if client is not None:
                search.set_params(client=client)
        yield TuningJob(table, X, chosen, is_blend(arguments))


def _alone(
    arguments: Namespace,
    name: str,
    own: Any,
    table: TrainingData,
    X: Any,
    given: dict[str, Any] | None,
    fixed: dict[str, Any],
) -> Family:
    estimator = estimators.configured(name, own, table.classes is not None, arguments.seed)
    estimators.check_names(estimator, fixed, "--set")
    fixed = estimators.under_own_names(estimator, fixed)
    unset = estimators.set_fixed(estimator, fixed)
    whole = prepared(estimator, X)
    prefix = "" if whole is estimator else f"{STEP}__"
    space = choose_space(estimator, whole, given, fixed)
    space |= {prefix + name: [value] for name, value in unset.items()}
    shared: dict[str, Any] = {
        "cv": table.cv,
        "scoring": _metric(arguments.metric, estimator, table),
    }
    if table.check is not None and len(table.cv) == 1 and table.check[1][0] in table.cv[0][1]:
        shared["keep_predictions"] = True  # so that the other rows of that split can choose alone
    growth = 2 if type(final_step(estimator)).__name__.endswith(("SVC", "SVR")) else 1
    search = make_search(arguments, whole, space, **shared)
    return Family(type(estimator).__name__, search, prefix, growth=growth)


def _several(arguments: Namespace, asked: dict[str, Any], table: TrainingData) -> list[Family]:
    """Return the families that the user names, or else the usual ones that suit the table."""
    n_classes = 0 if table.classes is None else len(table.classes)
    work = (budget_of(arguments) or _WITHOUT_BUDGET) * refit_threads(None, arguments.workers) ** 0.5
    seconds = work / (len(table.cv) + _FINAL_FITS)
    shape = families.shape_of(table.X, table.y, n_classes, table.cv, seconds)
    setups = {}
    for name, own in (asked or dict.fromkeys(families.USUAL)).items():
        estimator = estimators.configured(name, own, bool(n_classes), arguments.seed)
        if (setup := families.set_up(name, estimator, shape)).suits or asked:
            setups[name] = setup
        if n_classes and not hasattr(setup.estimator, "predict_proba"):
            raise ValueError(
                f"A blend averages probabilities, and {name} gives none. Leave it out."
            )
    scoring = _metric(arguments.metric, next(iter(setups.values())).estimator, table)
    chosen = []
    for place, (name, setup) in enumerate(list(setups.items())[: arguments.n_iter]):
        own, whole = copy(arguments), prepared(setup.estimator, table.X)
        own.n_iter = arguments.n_iter and len(range(place, arguments.n_iter, len(setups)))
        if not isinstance(adapter_of(setup.estimator), BoosterAdapter):
            own.early_stopping_rounds = 0
        prefix = ("" if whole is setup.estimator else f"{STEP}__") + setup.inner
        space, *openings = (
            {prefix + key: value for key, value in each.items()}
            for each in (setup.space, *setup.openings)
        )
        search = make_search(own, whole, space, cv=table.cv, scoring=scoring, keep_predictions=True)
        chosen.append(Family(name, search, prefix, openings, setup.growth, setup.saving))
    return chosen


def _settle_task(arguments: Namespace, own: Any) -> None:
    if own is None:
        return
    task, kind = estimators.task_of(own), type(own).__name__
    if task is None:
        raise ValueError(
            f"--estimator: {kind} is neither a classifier nor a regressor. Name another, or have "
            "your class inherit from ClassifierMixin or RegressorMixin, before BaseEstimator."
        )
    if arguments.task not in (None, task):
        raise ValueError(
            f"--estimator: {kind} is for {task}, and --task is {arguments.task}. "
            f"Change one of them."
        )
    arguments.task = task


def _metric(asked: str | None, estimator: Any, table: TrainingData) -> str:
    if (scored := table.scored_classes) is None:
        return metrics.choose_metric(asked, estimator, table.y, 0)
    name = metrics.choose_metric(asked, estimator, table.y, len(scored))
    if metrics.needs_positive_class(name) and len(scored) == 2:
        say(f"{name} takes {shown(str(scored[1]))} as the positive class.")
    return name
