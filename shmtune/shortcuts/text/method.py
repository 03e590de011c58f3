"""Runs the method of a pipeline's last step behind a vectoriser that has read no document."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Fitted
from shmtune.shortcuts.wrapper import Wrapper

NAME = "text"


@dataclass(frozen=True)
class Text(Wrapper):
    shortcut = NAME

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        return self.inner.fit(estimators, fold, on_progress)
