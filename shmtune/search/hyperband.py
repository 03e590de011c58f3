"""Runs brackets of successive halving, from many cheap candidates to a few full ones.

All brackets advance together, a level of the resource at a time, so workers seldom wait.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.model_selection import ParameterSampler
from sklearn.utils import check_random_state

from shmtune.estimators import final_step, peek_params
from shmtune.folds.fitting import PASSES
from shmtune.folds.problem import Split
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Options, Params, Resource, Result
from shmtune.search import sklearn_private as private
from shmtune.search.arguments import documented
from shmtune.search.brackets import Level, count_entries, levels, n_survivors, subsample
from shmtune.search.evaluation import Evaluation
from shmtune.search.exhaustive import count_candidates, drawable, space_size
from shmtune.search.halving import Iterated
from shmtune.search.racing import RaceGroup
from shmtune.search.task import Task

ROWS, CALLS = "n_samples", "partial_fit"
AUTO_LEVELS = 5
ROWS_PER_CLASS = 20  # at the lowest level, unless `min_resources` asks for fewer


class HyperbandSearchCV(Iterated, private.SearchCV):
    __doc__ = documented(
        """Hyperband: random candidates get a little of a resource, and the best get more.

    `cv_results_` has a row for each candidate at each level, with its `iter`, `n_resources` and
    `bracket`. The winner is the best of those that got the most.""",
        """
    >>> from sklearn.datasets import load_iris
    >>> from xgboost import XGBClassifier
    >>> from shmtune import HyperbandSearchCV, default_space
    >>> space = default_space(XGBClassifier())
    >>> del space["n_estimators"]
    >>> search = HyperbandSearchCV(
    ...     XGBClassifier(), space, resource="n_estimators", max_resources=9, n_jobs=1
    ... ).fit(*load_iris(return_X_y=True))
    >>> search.n_resources_
    [1, 3, 9]""",
        """
    estimator, param_distributions, scoring, refit, cv, verbose, random_state, error_score, \
return_train_score
        As in `RandomizedSearchCV`, with one metric.
    resource : str, default="n_samples"
        "n_samples" for training rows, "partial_fit" for calls of that method on the whole
        training fold, or the name of a parameter such as "n_estimators".
    max_resources : int or "auto", default="auto"
        What the last survivors get. "auto" is all rows, and serves for "n_samples" only.
    min_resources : int or "auto", default="auto"
        The least that a candidate may get. "auto" gives at most five levels.
    factor : float, default=3
        Each level has this many times the resource, for one in this many candidates.""",
    )

    _parameter_constraints: ClassVar = private.constraints(
        private.SearchCV,
        scoring=[str, callable, None],
        refit=["boolean"],
        param_distributions=[dict, list],
        resource=[str],
        max_resources=[private.POSITIVE_INTEGER, private.AUTO],
        min_resources=[private.POSITIVE_INTEGER, private.AUTO],
        factor=[private.ABOVE_ONE],
        random_state=["random_state"],
    )
    _to_shrink = "Raise min_resources or factor, or lower max_resources."

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        resource: str = "n_samples",
        max_resources: int | Literal["auto"] = "auto",
        min_resources: int | Literal["auto"] = "auto",
        factor: float = 3,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool = True,
        cv: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        progress: bool | Literal["auto"] = "auto",
        on_result: Callable[[Result], object] | None = None,
        shortcuts: bool = True,
        fit_timeout: float | None = None,
        checkpoint: str | PathLike[str] | None = None,
        memory_limit: float | str | None = None,
        time_budget: float | None = None,
        early_stopping_rounds: int | None = None,
        racing: bool = False,
        fits_per_gpu: int | None = None,
        client: Any = None,
        keep_predictions: bool = False,
    ) -> None:
        self._keep_arguments(locals())

    @property
    def _parameter(self) -> str | None:
        """The key under which a candidate holds its resource."""
        return {ROWS: None, CALLS: PASSES}.get(self.resource, self.resource)

    @property
    def _spaces(self) -> list[dict[str, Any]]:
        given = self.param_distributions
        return [given] if isinstance(given, dict) else given

    def _check_input_parameters(self, X: Any, y: Any, split_params: Any) -> None:
        self._check_resource()
        n_rows, most = count_rows(X), self.max_resources
        if most == "auto" and self.resource != ROWS:
            raise ValueError(
                f"resource={self.resource!r} needs max_resources, the most that a candidate gets."
            )
        if most != "auto" and self.resource == ROWS and most > n_rows:
            raise ValueError(f"max_resources={most} is more than the {n_rows} rows of X.")
        self.max_resources_ = most = n_rows if most == "auto" else most
        if self.min_resources == "auto":
            floor = ROWS_PER_CLASS * (self._classes(y, n_rows).max() + 1)
            floor = floor if self.resource == ROWS else 1
            least = min(most, max(floor, int(most / self.factor ** (AUTO_LEVELS - 1))))
        elif (least := self.min_resources) > most:
            raise ValueError(f"min_resources={least} is more than max_resources={most}.")
        self.min_resources_ = int(least)

    def _check_resource(self) -> None:
        kind = type(self.estimator).__name__
        if self.resource == CALLS and not hasattr(final_step(self.estimator), CALLS):
            raise ValueError(
                f"{kind} has no partial_fit. Use resource='n_samples', or a parameter that "
                "counts rounds, such as 'n_estimators' or 'max_iter'."
            )
        if self.resource not in (ROWS, CALLS, *peek_params(self.estimator)):
            raise ValueError(
                f"{kind} has no parameter {self.resource!r} to use as the resource. Name one that "
                "counts rounds, or use 'n_samples' or 'partial_fit'."
            )
        if any(self.resource in each for each in self._spaces):
            raise ValueError(
                f"{self.resource!r} is the resource, so the search sets it. Remove it from "
                "param_distributions."
            )

    def _check(self, task: Task) -> None:
        super()._check(task)
        # With a factor near 1, the levels alone are too many to list.
        top = int(math.log(self.max_resources_ / self.min_resources_, self.factor))
        self._check_size(top * (top + 1) // 2)  # each bracket has a candidate at each level
        most = space_size(ParameterSampler(self.param_distributions, 1))
        drawn = [level._replace(n_new=int(min(level.n_new, most))) for level in self._levels()]
        self._check_size(count_entries(drawn, self.factor))

    def _options(self, task: Task) -> Options:
        name, until = self._parameter, self.max_resources_ - 1
        return replace(super()._options(task), resource=Resource(name, until) if name else None)

    def _levels(self) -> list[Level]:
        return levels(self.min_resources_, self.max_resources_, self.factor)

    def _candidates(self, task: Task, random_state: Any) -> Collection[Params]:
        """Those of the first level, which only a plan asks for."""
        first = self._levels()[0]
        return self._given(self._draw(first.n_new, check_random_state(random_state)), first)

    def _run_search(self, evaluate_candidates: Evaluation, *, callback_ctx: Any = None) -> None:
        evaluation, schedule = evaluate_candidates, self._levels()
        seed = evaluation.engine.random_state(self.random_state, self.param_distributions)
        random = check_random_state(seed)
        brackets: list[list[Params]] = []
        self.n_resources_: list[int] = []
        self.n_candidates_: list[int] = []
        splits = self._splits(evaluation, schedule, random.randint(2**31))
        with private.subtask(self, callback_ctx, "search", len(schedule)) as context:
            for level, its_splits in zip(schedule, splits, strict=True):
                brackets.append(self._draw(level.n_new, random))
                brackets = self._advance(evaluation, brackets, level, its_splits, context)

    def _advance(
        self,
        evaluation: Evaluation,
        brackets: list[list[Params]],
        level: Level,
        splits: list[Split],
        context: Any,
    ) -> list[list[Params]]:
        """Score all the brackets at one level, and return the survivors of each."""
        candidates = [params for bracket in brackets for params in bracket]
        numbers = np.repeat(np.arange(len(brackets)), [len(bracket) for bracket in brackets])
        race_groups = [
            self._race_group(np.flatnonzero(numbers == number)) for number in range(len(brackets))
        ]
        columns = {
            "iter": [len(self.n_resources_)] * len(candidates),
            "n_resources": [level.n_resources] * len(candidates),
            "bracket": numbers.tolist(),
        }
        self.n_resources_.append(level.n_resources)
        self.n_candidates_.append(len(candidates))
        racing = (
            [RaceGroup(range(len(candidates)))]
            if level.n_resources == self.max_resources_
            else race_groups
        )
        n_fits = len(candidates) * len(splits)
        with private.subtask(self, context, "halving-iteration", n_fits, False) as inner:
            results = evaluation.run(self._given(candidates, level), splits, racing, columns, inner)
        if "mean_test_score" not in results:
            raise ValueError("Hyperband ranks by one metric. Make scoring return a single number.")
        scores = results["mean_test_score"][-len(candidates) :]
        # NaN sorts last.
        best = (
            np.argsort(-scores[places], kind="stable")[:n_kept] for places, n_kept in race_groups
        )
        return [[bracket[i] for i in kept] for bracket, kept in zip(brackets, best, strict=True)]

    def _race_group(self, places: Any) -> RaceGroup:
        return RaceGroup(range(places[0], places[-1] + 1), n_survivors(len(places), self.factor))

    def _draw(self, count: int, random: np.random.RandomState) -> list[Params]:
        sampler = ParameterSampler(self.param_distributions, count, random_state=random)
        sampler.n_iter = count_candidates(sampler)  # or it would warn of a small space
        return list(drawable(sampler))

    def _given(self, candidates: Sequence[Params], level: Level) -> list[Params]:
        resource = {self._parameter: level.n_resources} if self._parameter else {}
        return [{**params, **resource} for params in candidates]

    def _splits(
        self, evaluation: Evaluation, schedule: list[Level], seed: int
    ) -> Iterator[list[Split]]:
        """Fewer training rows are still scored on whole test folds, which keeps the noise down."""
        if self.resource != ROWS:
            yield from (evaluation.splits() for _ in schedule)
            return
        data, whole = evaluation.task.problem.data, evaluation.plain_splits()
        n_rows = count_rows(data.X)
        classes = self._classes(data.y, n_rows)
        for level in schedule:
            share = level.n_resources / n_rows
            parts = [(subsample(train, classes[train], share, seed), test) for train, test in whole]
            yield evaluation.task.with_stopping_rows(list(parts))

    def _classes(self, y: Any, n_rows: int) -> Any:
        if not is_classifier(self.estimator) or np.size(y) != n_rows:
            return np.zeros(n_rows, np.intp)
        return np.unique(np.ravel(y), return_inverse=True)[1]

    def _record(self, evaluation: Evaluation) -> None:
        super()._record(evaluation)
        self.n_iterations_ = len(self.n_resources_)

    def _choose(self, evaluation: Evaluation) -> None:
        results = self.cv_results_
        by_score = rankdata(np.nan_to_num(-results["mean_test_score"], nan=np.inf), "min")
        behind = np.where(self._eligible(), 0, self.n_iterations_ - results["iter"])
        ranks = rankdata(behind * (len(by_score) + 1) + by_score, "min")
        results["rank_test_score"] = ranks.astype(np.int32)
        super()._choose(evaluation)
