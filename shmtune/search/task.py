"""The arguments of one call of `fit`, checked and sorted by where they go."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from shmtune.backends.select import Arguments, place
from shmtune.engine.backend import Backend
from shmtune.folds import fitting
from shmtune.folds.fold import Data
from shmtune.folds.problem import Problem, Split
from shmtune.records import Listener, Params
from shmtune.search import early_stopping
from shmtune.search import sklearn_private as private
from shmtune.search.diagnosis import Diagnosis, explaining, uncloneable

_SPACES = "param_grid", "param_distributions", "search_spaces"


@dataclass(frozen=True)
class Task:
    """One call of `fit`: the problem for the engine, the splitter, and the backend that runs it."""

    problem: Problem
    backend: Backend
    cv: Any
    split_params: dict[str, Any]
    n_splits: int
    metadata: private.Metadata
    given: tuple[Any, Any]  # X and y for a refit here and for callbacks

    @classmethod
    @contextmanager
    def open(
        cls, search: Any, arguments: Arguments, listener: Listener, fits: bool = True
    ) -> Iterator[Self]:
        """Check the arguments and pick the backend. All that it holds is released at the end."""
        space = [getattr(search, name, None) for name in _SPACES]
        with place(search, space, arguments, listener, fits) as placement:
            backend, (X, y, params), given, make_problem = placement
            scorer, (X, y) = private.scorer_of(search), indexable(X, y)
            routed, metadata = private.route(search, X, params)
            with explaining(Diagnosis(search.estimator, X, y, {}).of_arguments):
                cv = check_cv(search.cv, y, classifier=is_classifier(search.estimator))
            with explaining(uncloneable):
                estimator = clone(search.estimator)
            problem = make_problem(
                estimator=estimator,
                data=Data(X, y, dict(routed.estimator.fit), dict(routed.scorer.score)),
                scorer=scorer,
                error_score=search.error_score,
                train_scores=search.return_train_score,
                verbose=search.verbose,
                config=get_config(),
                patience=search.early_stopping_rounds,
            )
            split_params = dict(routed.splitter.split)
            n_splits = backend.ask_splitter(cv, "get_n_splits", problem.data, split_params)
            yield cls(problem, backend, cv, split_params, n_splits, metadata, given or (X, y))

    def splits(self, cv: Any = None) -> list[Split]:
        """Return the row numbers of each split, from the search's splitter or from `cv`."""
        data, rows = self.problem.data, self.problem.rows
        splits = self.backend.ask_splitter(cv or self.cv, "split", data, self.split_params)
        listed: list[Split] = [(rows(train), rows(test)) for train, test in splits]
        if len(listed) != self.n_splits:
            raise private.miscounted_splits(self.n_splits, len(listed))
        return listed

    def with_stopping_rows(self, splits: list[Split]) -> list[Split]:
        """If the search stops fits early."""
        if not self.problem.patience:
            return splits
        return early_stopping.hold_out(self.problem, self.cv, self.split_params, splits)

    def check_candidates(self, candidates: Collection[Params]) -> None:
        """Before any worker starts. An unknown parameter gets scikit-learn's own error."""
        by_names = {tuple(params): params for params in candidates}
        if not by_names or not self.n_splits:
            raise ValueError(
                "No fits were performed. Was the CV iterator empty? Were there no candidates?"
            )
        known = self.problem.estimator.get_params().keys()
        for params in by_names.values():
            if params.keys() - known or any(hasattr(v, "get_params") for v in params.values()):
                try:
                    fitting.build(self.problem.estimator, params)
                except ValueError as error:
                    for name in sorted(params.keys() - known):
                        if meant := [repr(full) for full in known if full.endswith(f"__{name}")]:
                            error.add_note(f"For {name!r}, write {' or '.join(meant)}.")
                    raise
        if self.problem.patience:
            early_stopping.check(self.problem.estimator, candidates, self.problem.data.fit_params)
