"""Runs another method on a pipeline's last step, behind transformers that are already fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from shmtune.folds.contents import hash_rows
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.cached_predictor import CachedPredictor
from shmtune.shortcuts.contract import Declined, Fitted
from shmtune.shortcuts.equality import digest
from shmtune.shortcuts.pipeline.prefix import NAME, Needs, holds_copies, transform
from shmtune.shortcuts.pipeline.repeating import WRITES, Unwritten, may_write
from shmtune.shortcuts.pipeline.steps import Step
from shmtune.shortcuts.wrapper import Wrapper


class Behind(NamedTuple):
    """A last step's warm state. It holds only while the transformers give the same rows."""

    rows: str
    warm_state: Any


@dataclass(frozen=True)
class Pipelined(Wrapper):
    last: str  # the path of the last step
    needs: Needs
    own: tuple[Step, ...] = ()  # transformers that the group's one member shares with nobody
    shortcut = NAME

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        if fold.data.score_params and get_config()["enable_metadata_routing"]:
            raise Declined("metadata is routed to the scorer")
        if self.own:
            fold = transform(self.own, fold, self.needs).onto(fold, self.last)
        if not fold.keeps and fold.earlier_state is None:
            yield from self._fit_last(estimators, fold, on_progress)
            return
        y = fold.y_train if fold.resampled else None
        rows, earlier = hash_rows(fold.X_train, fold.X_test, fold.X_stop, y), fold.earlier_state
        earlier_state = (
            earlier.warm_state if isinstance(earlier, Behind) and earlier.rows == rows else None
        )
        for fitted in self._fit_last(
            estimators, fold.replace(earlier_state=earlier_state), on_progress
        ):
            warm_state = None if fitted.warm_state is None else Behind(rows, fitted.warm_state)
            yield replace(fitted, warm_state=warm_state)

    def _fit_last(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        scored_as_fitted = cache(lambda: digest(fold.X_scored) == digest(fold.X_train))
        lasts = [self._last_of(each) for each in estimators]
        writes = any(map(may_write, lasts))
        # A plain fit's write would reach the rows that its training score starts from.
        is_seen = writes and self.needs.train_scores and not holds_copies(fold)
        before = digest(fold.X_train) if is_seen else None
        for fitted in self.inner.fit(lasts, fold, on_progress):
            if is_seen and digest(fold.X_train) != before:
                raise Declined(WRITES)
            if not isinstance(fitted.model, CachedPredictor):
                check_is_fitted(fitted.model)  # as a pipeline does before it predicts
                if writes and not self.needs.estimators:
                    watched = Pipeline([("rows", Unwritten({})), ("model", fitted.model)])
                    fitted = replace(fitted, model=watched)
            if self.needs.estimators:
                whole = estimators[fitted.position]
                whole.set_params(**fold.shared_steps, **{self.last: fitted.model})
                yield replace(fitted, model=whole, fold=fold.original())
            elif fold.X_scored is None:
                yield replace(fitted, fold=fitted.fold or fold)
            elif fitted.fold is None and not isinstance(fitted.model, CachedPredictor):
                y = fold.original().y_train if fold.resampled else fold.y_train
                yield replace(fitted, fold=fold.replace(X_train=fold.X_scored, y_train=y))
            elif not fold.resampled and scored_as_fitted():
                yield fitted
            else:
                raise Declined(
                    "transform differs from fit_transform in a step; set return_train_score=False"
                )

    def _last_of(self, pipeline: Any) -> Any:
        for name in self.last.split("__"):
            pipeline = dict(pipeline.steps)[name]
        return pipeline
