"""The `evaluate_candidates` that a search's strategy calls, and the results it has gathered."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from statistics import median
from typing import Any

from shmtune.engine.engine import Engine
from shmtune.engine.session import Hooks
from shmtune.folds import passes
from shmtune.folds.problem import Split
from shmtune.records import Params
from shmtune.search import early_stopping
from shmtune.search import sklearn_private as private
from shmtune.search.race import Heat, in_waves, race
from shmtune.search.tables import result_rows
from shmtune.search.task import Task


class Evaluation:
    def __init__(self, search: Any, task: Task, engine: Engine) -> None:
        self.task, self.engine, self._search = task, engine, search
        self._more: dict[str, list[Any]] = defaultdict(list)
        self._constant: list[Split] | None = None
        self._n_iterations = 0
        self.rows: list[dict[str, Any]] = []
        self.results: dict[str, Any] = {}

    def __call__(
        self,
        candidate_params: Iterable[Params],
        cv: Any = None,
        more_results: Mapping[str, Sequence[Any]] | None = None,
        callback_ctx: Any = None,
    ) -> dict[str, Any]:
        candidates = list(candidate_params)
        heats = [Heat(range(len(candidates)), self._search._n_kept(len(candidates)))]
        return self.run(candidates, self.splits(cv), heats, more_results, callback_ctx)

    def run(
        self,
        candidates: Sequence[Params],
        splits: Sequence[Split],
        heats: Sequence[Heat],
        more_results: Mapping[str, Sequence[Any]] | None = None,
        callback_ctx: Any = None,
    ) -> dict[str, Any]:
        """Evaluate one iteration, and return the results of all so far."""
        self.say(len(candidates))
        self.task.check_size(len(candidates))
        self.check(candidates)
        session, options = self.engine.session(splits), self.engine.options
        for name, values in (more_results or {}).items():
            self._more[name].extend(values)
        resources = (more_results or {}).get("n_resources", [None])
        hooks = self.hooks(callback_ctx, len(candidates))
        members = session.add(candidates, self._n_iterations, hooks, resources[0])
        self._n_iterations += 1
        groups = session.group(members)
        first = session.quickest(groups) if options.time_budget and members.start == 0 else None
        if options.racing:
            for places, n_kept in heats:
                entrants = members[places.start : places.stop]
                in_time = options.time_budget is not None
                race(session, in_waves(entrants, first) if in_time else [list(entrants)], n_kept)
        else:
            if first is not None and (first,) not in (group.members for group in groups):
                session.queue(session.group([first]))  # it must not wait for a shared job
            session.queue(groups)
            session.drain()
        if options.resource is None:
            self.engine.rest()
        return self.gather(len(candidates))

    def say(self, n_candidates: int) -> None:
        if self._search.verbose > 0:
            print(
                f"Fitting {self.task.n_splits} folds for each of {n_candidates} candidates, "
                f"totalling {self.task.n_splits * n_candidates} fits"
            )

    def check(self, candidates: Sequence[Params]) -> None:
        problem = self.task.problem
        self.task.check_candidates(candidates)
        if problem.patience:
            early_stopping.check(problem.estimator, candidates, problem.data.fit_params)

    def splits(self, cv: Any = None) -> list[Split]:
        """Survivors that go on with more of a resource do so on the same splits."""
        if self._constant is not None:
            return self._constant
        splits = self.stopping(self.plain_splits(cv))
        self._constant = splits if self.engine.options.resource else None
        return splits

    def plain_splits(self, cv: Any = None) -> list[Split]:
        make = partial(self.task.splits, cv)
        if self.engine.resumption is None:
            return make()
        return self.engine.resumption.splits(make, cv or self.task.cv, self.task.split_params)

    def stopping(self, splits: list[Split]) -> list[Split]:
        """The splits with their stopping rows, if the search stops fits early."""
        task = self.task
        if not task.problem.patience:
            return splits
        return early_stopping.hold_out(task.problem, task.cv, task.split_params, splits)

    def gather(self, n_new: int) -> dict[str, Any]:
        """Bring `results` up to date, and report the failures of the last `n_new` candidates."""
        self._collect()
        self.report_failures(n_new)
        self._format(quietly=not all(row["ran"] for row in self.rows))
        return self.results

    def report_failures(self, n_new: int) -> None:
        latest = self.rows[len(self.rows) - n_new * self.task.n_splits :]
        if ran := [row for row in latest if row["ran"]]:
            private.report_failures(self._search, ran)

    def salvage(self) -> None:
        """Gather the results of a search that ended early."""
        self._collect()
        if self.rows:
            self._format(quietly=True)

    def estimator(self, index: int) -> Any:
        """A candidate as it is refitted: with early stopping, for its median number of rounds."""
        ledgers, problem = self.engine.ledgers, self.task.problem
        ledger, member = [(each, m) for each in ledgers for m in range(len(each.candidates))][index]
        estimator = passes.build(problem.estimator, ledger.candidates[member])
        rounds = [t.n_rounds for t in ledger.trials() if t.candidate == member and t.n_rounds]
        if problem.patience and rounds:
            early_stopping.for_refit(estimator, round(median(rounds)))
        return estimator

    def _collect(self) -> None:
        self.rows = result_rows(self.engine.ledgers)

    def _format(self, quietly: bool) -> None:
        """The NaN of fits that never ran is nothing to warn of."""
        candidates = [params for ledger in self.engine.ledgers for params in ledger.candidates]
        with warnings.catch_warnings():
            if quietly:
                warnings.simplefilter("ignore")
            self.results = private.format_results(self._search, candidates, self.rows, self._more)

    def hooks(self, context: Any, n_candidates: int, first: int = 0) -> Hooks | None:
        if context is None or not self.engine.options.has_callbacks:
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
