"""Reads the options and files of `run` and `plan`, and sets up their search."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sklearn.pipeline import Pipeline

from shmtune.cli import estimators, metrics
from shmtune.cli.console import say
from shmtune.cli.preparing import STEP, prepared
from shmtune.cli.space_file import read_space
from shmtune.cli.strategy import choose_space, make_search
from shmtune.cli.table import TrainingData, load_table
from shmtune.files.options import shown
from shmtune.report.wording import duration


@dataclass(frozen=True)
class TuningJob:
    """Holds a command's data and its search, which is ready to be planned or fitted."""

    table: TrainingData
    search: Any
    estimator_name: str
    prefix: str  # of the search's parameter names, which users never see

    @property
    def title(self) -> str:
        return f"{type(self.search).__name__}({self.estimator_name})"

    @property
    def outline(self) -> str:
        search, table = self.search, self.table
        size = f"{table.n_rows:,} rows x {table.X.shape[1]:,} features"
        folds = f" in {len(table.cv)} folds" if len(table.cv) > 1 else ""
        budget = f" for {duration(max(search.time_budget, 1))}" if search.time_budget else ""
        metric = f"{search.scoring} (higher is better)"
        return f"{self.estimator_name} on {size}{folds}{budget}, by {metric}."

    @property
    def fit_params(self) -> dict[str, Any]:
        return {} if self.table.groups is None else {"groups": self.table.groups}


@contextmanager
def open_job(arguments: Namespace) -> Iterator[TuningJob]:
    """Load the data and yield the job, keeping any cluster connected meanwhile.

    Whatever can be checked without the data is checked before it loads.
    """
    own = estimators.imported(arguments.estimator)
    _settle_task(arguments, own)
    fixed = estimators.fixed_values(arguments.set)
    given = None if arguments.space is None else read_space(arguments.space)
    if arguments.metric is not None:
        metrics.scorer_name(arguments.metric)
    cluster: Any = arguments.scheduler and import_module("shmtune.cli.cluster")
    with cluster.connect(arguments.scheduler) if cluster else nullcontext() as client:
        if arguments.distributed:
            table = cluster.load_table(client, arguments)
        else:
            table = load_table(arguments, takes_raw=isinstance(own, Pipeline))
        for note in table.notes:
            say(note)
        has_classes = table.classes is not None
        estimator = estimators.configured(arguments.estimator, own, has_classes, arguments.seed)
        estimators.check_names(estimator, fixed, "--set")
        fixed = estimators.under_own_names(estimator, fixed)
        unset = estimators.set_fixed(estimator, fixed)
        whole = prepared(estimator, table.X)
        prefix = "" if whole is estimator else f"{STEP}__"
        space = choose_space(estimator, whole, given, fixed)
        space |= {prefix + name: [value] for name, value in unset.items()}
        shared = {"cv": table.cv, "scoring": _metric(arguments.metric, estimator, table)}
        search = make_search(arguments, whole, space, refit=table.final is None, **shared)
        if arguments.distributed:
            search.set_params(estimator=cluster.distributed_estimator(search.estimator))
        if client is not None:
            search.set_params(client=client)
        yield TuningJob(table, search, type(estimator).__name__, prefix)


def _settle_task(arguments: Namespace, own: Any) -> None:
    if own is None:
        return
    task, kind = estimators.task_of(own), type(own).__name__
    if task is None:
        raise ValueError(f"--estimator: {kind} is neither a classifier nor a regressor.")
    if arguments.task not in (None, task):
        raise ValueError(f"--estimator: {kind} is for {task}, and --task is {arguments.task}.")
    arguments.task = task


def _metric(asked: str | None, estimator: Any, table: TrainingData) -> str:
    if table.classes is None:
        return metrics.choose_metric(asked, estimator, table.y, 0)
    scored = table.classes if table.scored_classes is None else table.scored_classes
    name = metrics.choose_metric(asked, estimator, table.y, len(scored))
    if metrics.needs_positive_class(name) and len(scored) == 2:
        say(f"{name} takes {shown(str(scored[1]))} as the positive class.")
    return name
