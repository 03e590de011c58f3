"""Turns candidates into groups, each with the stages that its jobs read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sklearn.utils import get_tags

from shmtune.engine.cards.use import CardUse
from shmtune.engine.options import Options
from shmtune.folds.fitting import final_step
from shmtune.folds.gather import LARGE, Gather
from shmtune.folds.problem import Problem, Split
from shmtune.folds.shape import count_bytes, count_columns
from shmtune.folds.sklearn_private import count_rows, reads_predictions_only, runs_no_user_code
from shmtune.folds.stage import Stage
from shmtune.folds.threads import can_use_threads, may_use_threads
from shmtune.records import Params
from shmtune.shortcuts.contract import Candidate, Choice, Group, Refusal, Setting
from shmtune.shortcuts.plain import plain_groups

GATHER = "gather"  # among the excluded names, once gathering has failed
OWN_SLICES = "the candidates say whether X is a precomputed kernel"


class Grouper:
    def __init__(
        self,
        problem: Problem,
        candidates: Sequence[Params],
        splits: Sequence[Split],
        options: Options,
        limit: int,
    ) -> None:
        self._base, self._candidates, self._options = problem.estimator, candidates, options
        self.trusts_scorer = runs_no_user_code(problem.scorer)
        X = problem.data.X
        self.data_bytes = count_bytes(X)
        n_train = max(len(split[0]) for split in splits)
        self.fold_bytes = self.data_bytes * n_train // max(1, count_rows(X))
        self._setting = Setting(
            X=X,
            y=problem.data.y,
            fit_params=problem.data.fit_params,
            n_train=n_train,
            n_test=max(sum(map(len, split[1:])) for split in splits),
            n_columns=count_columns(X),
            n_splits=len(splits),
            needs_estimator=not reads_predictions_only(problem.scorer),
            train_scores=problem.train_scores,
            memory=max(0, limit - self.data_bytes),
            patience=problem.patience,
            resource=options.resource.name if options.resource else None,
            open_ended=options.open_ended,
        )
        self.gpus = CardUse(problem, options, self._setting)
        self._takes_threads: dict[int, bool] = {}
        self._gather: Stage | None = None
        if self.data_bytes >= LARGE and options.n_jobs != 1 and not problem.device.X:
            gather = Gather(X, self.data_bytes, problem.estimator)
            if self.data_bytes + gather.nbytes + gather.scratch <= limit:
                self._gather = gather
        self._n_checked, self._own_slices = 0, False

    @property
    def n_candidates(self) -> int:
        return len(self._candidates)

    def group(self, members: Iterable[int], excluded: frozenset[str] = frozenset()) -> Choice:
        candidates = [Candidate(index, self._base, self._candidates[index]) for index in members]
        objection = self._objection_to_shortcuts()
        if site := self._options.site:
            excluded |= site.excluded
        self.gpus.read(self._candidates)
        if objection is None:
            choice = self.gpus.choose(candidates, replace(self._setting, excluded=excluded))
        else:
            everyone = tuple(candidate.index for candidate in candidates)
            choice = Choice(plain_groups(candidates), [Refusal(everyone, objection)])
        # A single reader is better off with a private slice.
        alone = self.n_candidates == 1 or objection == OWN_SLICES
        if self._gather is None or alone or GATHER in excluded:
            return choice
        return replace(choice, groups=[self._gathering(group) for group in choice.groups])

    def job_bytes(self, group: Group) -> int:
        """A guess at a job's private memory, until one has been measured."""
        if group.scratch is not None:
            return group.scratch
        is_xgboost = type(final_step(self._base)).__module__.startswith("xgboost")
        own_slice = 0 if group.stages else self.data_bytes
        return own_slice + self.fold_bytes * (7 if is_xgboost else 1)

    def takes_threads(self, group: Group) -> bool:
        if group.method.compiled:
            return True
        if not may_use_threads(self._base):  # so the user's estimator is built for fits only
            return False
        first = group.members[0]
        if first not in self._takes_threads:
            estimator = Candidate(first, self._base, self._candidates[first]).estimator
            self._takes_threads[first] = can_use_threads(estimator, self._setting.y)
        return self._takes_threads[first]

    def _objection_to_shortcuts(self) -> str | None:
        X, new = self._setting.X, self._candidates[self._n_checked :]
        self._n_checked += len(new)
        if new and count_rows(X) == count_columns(X):  # only a square can be a precomputed kernel
            candidates = (Candidate(0, self._base, params).estimator for params in new)
            tags = {get_tags(each).input_tags.pairwise for each in (self._base, *candidates)}
            self._own_slices |= len(tags) > 1
        if self._own_slices:
            return OWN_SLICES
        if not self._options.shortcuts:
            return "shortcuts=False"
        return "callbacks see every fit" if self._options.has_callbacks else None

    def _gathering(self, group: Group) -> Group:
        assert self._gather is not None
        return replace(group, stages=(self._gather, *group.stages)) if group.slices_X else group
