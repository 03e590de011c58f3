"""The `evaluate_candidates` that a search's strategy calls: from splits to scores."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from shmtune.engine.context import Hooks
from shmtune.engine.engine import Engine
from shmtune.folds.problem import Split
from shmtune.records import Params
from shmtune.search import sklearn_private as private
from shmtune.search.diagnosis import Diagnosis
from shmtune.search.racing import RaceGroup, in_waves, race
from shmtune.search.results import Failures, Results
from shmtune.search.task import Task


class Evaluation:
    """Scores the candidates that a strategy proposes, and keeps the search's results."""

    def __init__(self, search: Any, task: Task, engine: Engine) -> None:
        self.task, self.engine, self._search = task, engine, search
        problem, data = task.problem, task.problem.data
        diagnosis = Diagnosis(problem.estimator, data.X, data.y, data.fit_params)
        self.failures = Failures(search, diagnosis)
        self.results = Results(search, engine.stores, self.failures)
        self._subsampled = False  # whether the latest splits are halving's samples of the folds
        self._constant: list[Split] | None = None
        self._n_iterations = 0

    def __call__(
        self,
        candidate_params: Iterable[Params],
        cv: Any = None,
        more_results: Mapping[str, Sequence[Any]] | None = None,
        callback_ctx: Any = None,
    ) -> dict[str, Any]:
        candidates, self._subsampled = list(candidate_params), private.takes_samples(cv)
        race_groups = [RaceGroup(range(len(candidates)), self._search._n_kept(len(candidates)))]
        return self.run(candidates, self.splits(cv), race_groups, more_results or {}, callback_ctx)

    def run(
        self,
        candidates: Sequence[Params],
        splits: Sequence[Split],
        race_groups: Sequence[RaceGroup],
        columns: Mapping[str, Sequence[Any]],
        context: Any,
    ) -> dict[str, Any]:
        """Evaluate one iteration, and return the results of all so far, with more `columns`."""
        self.say(len(candidates))
        self._search._check_size(len(candidates))
        self.task.check_candidates(candidates)
        self.turn_to(splits)
        hooks = self.hooks(context, len(candidates))
        for name, values in columns.items():
            self.results.more[name].extend(values)
        n_resources = columns.get("n_resources", [None])[0]
        members = self.engine.add(candidates, self._n_iterations, hooks, n_resources)
        self._n_iterations += 1
        self._score(members, race_groups)
        if self.engine.options.resource is None:
            self.engine.end_run()
        return self.results.gather(len(candidates))

    def turn_to(self, splits: Sequence[Split]) -> None:
        """Begin a run on these splits, unless the current one has them."""
        if self.engine.turn_to(splits):
            self.failures.turn_to(splits, self._subsampled)

    def say(self, n_candidates: int) -> None:
        """Print scikit-learn's line about the number of fits, if `verbose` asks for it."""
        if self._search.verbose > 0:
            print(
                f"Fitting {self.task.n_splits} folds for each of {n_candidates} candidates, "
                f"totalling {self.task.n_splits * n_candidates} fits"
            )

    def splits(self, cv: Any = None) -> list[Split]:
        """Return an iteration's splits. They stay the same if the resource is a parameter."""
        if self._constant is not None:
            return self._constant
        splits = self.task.with_stopping_rows(self.plain_splits(cv))
        self._constant = splits if self.engine.options.resource else None
        return splits

    def plain_splits(self, cv: Any = None) -> list[Split]:
        """Return the splitter's own splits, or those that a checkpoint has kept."""
        make = partial(self.task.splits, cv)
        if self.engine.resumption is None:
            return make()
        return self.engine.resumption.splits(make, cv or self.task.cv, self.task.split_params)

    def hooks(self, context: Any, n_candidates: int, first: int = 0) -> Hooks | None:
        """Return what calls scikit-learn's callbacks around each fit, if there are any."""
        if context is None or not self.engine.options.callbacks:
            return None
        n_splits = self.task.n_splits
        contexts = [
            context.subcontext(
                task_name="candidate-split-evaluation", task_id=first * n_splits + number
            )
            for number in range(n_candidates * n_splits)
        ]
        return lambda candidate, split: private.CallbackHook(
            self._search, contexts[candidate * n_splits + split], self.task.metadata
        )

    def _score(self, members: range, race_groups: Sequence[RaceGroup]) -> None:
        """Group the candidates, queue their jobs, and wait for all their trials.

        Under a time budget one quick candidate goes first, so that the search may soon end.
        """
        engine = self.engine
        options, groups = engine.options, engine.group(members)
        leads = options.time_budget is not None and members.start == 0
        first = engine.quickest(members, groups) if leads else None
        if options.racing:
            for places, n_kept in race_groups:
                candidates = list(members[places.start : places.stop])
                waves = in_waves(candidates, first) if options.time_budget else [candidates]
                race(engine, waves, n_kept)
            return
        if first is not None and (first,) not in (group.members for group in groups):
            engine.queue(engine.group([first]))  # it must not wait for a shared job
        engine.queue(groups)
        engine.drain()
