"""The `evaluate_candidates` that a search's strategy calls, and the results it has gathered."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from shmtune.engine.engine import Engine
from shmtune.engine.scheduler import Hooks
from shmtune.folds.problem import Split
from shmtune.records import Params
from shmtune.search import sklearn_private as private
from shmtune.search.tables import result_rows
from shmtune.search.task import Task


class Evaluation:
    def __init__(self, search: Any, task: Task, engine: Engine, has_callbacks: bool) -> None:
        self.task, self.engine = task, engine
        self._search, self._has_callbacks = search, has_callbacks
        self._more: dict[str, list[Any]] = defaultdict(list)
        self.rows: list[dict[str, Any]] = []
        self.results: dict[str, Any] = {}

    def __call__(
        self,
        candidate_params: Iterable[Params],
        cv: Any = None,
        more_results: Mapping[str, Sequence[Any]] | None = None,
        callback_ctx: Any = None,
    ) -> dict[str, Any]:
        candidates, splits = list(candidate_params), self._splits(cv)
        if self._search.verbose > 0:
            print(
                f"Fitting {len(splits)} folds for each of {len(candidates)} candidates, "
                f"totalling {len(splits) * len(candidates)} fits"
            )
        self.task.check_size(len(candidates))
        self.task.check_candidates(candidates)
        for name, values in (more_results or {}).items():
            self._more[name].extend(values)
        self.engine.evaluate(candidates, splits, self._hooks(callback_ctx, len(candidates)))
        rows = result_rows(self.engine.ledgers[-1])
        private.report_failures(self._search, rows)
        self.rows += rows
        self._format()
        return self.results

    def salvage(self) -> None:
        """Gather the results of a search that ended early."""
        self.rows = [row for ledger in self.engine.ledgers for row in result_rows(ledger)]
        if self.rows:
            with warnings.catch_warnings():  # of the NaN that unfinished candidates get
                warnings.simplefilter("ignore")
                self._format()

    def _format(self) -> None:
        candidates = [params for ledger in self.engine.ledgers for params in ledger.candidates]
        self.results = private.format_results(self._search, candidates, self.rows, self._more)

    def _splits(self, cv: Any) -> list[Split]:
        make = partial(self.task.splits, cv)
        if self.engine.resumption is None:
            return make()
        return self.engine.resumption.splits(make, cv or self.task.cv, self.task.split_params)

    def _hooks(self, context: Any, n_candidates: int) -> Hooks | None:
        if context is None or not self._has_callbacks:
            return None
        n_splits = self.task.n_splits
        contexts = [
            context.subcontext(task_name="candidate-split-evaluation", task_id=number)
            for number in range(n_candidates * n_splits)
        ]
        return lambda candidate, split: private.CallbackHook(
            self._search, contexts[candidate * n_splits + split], self.task.metadata
        )
