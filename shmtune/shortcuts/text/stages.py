"""The stages that stand for a vectoriser's `fit_transform` and `transform`.

The first two leave what they make in `fold.shared_steps`, in the place of the vectoriser.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shmtune.folds.fold import Fold, Rows, Stage
from shmtune.folds.sklearn_private import take_rows
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.pipeline.prefix import Needs, Transformed
from shmtune.shortcuts.pipeline.steps import Step
from shmtune.shortcuts.text import counts as counting
from shmtune.shortcuts.text.counts import Counts
from shmtune.shortcuts.text.method import NAME
from shmtune.shortcuts.text.tokens import Corpus, tokenise
from shmtune.shortcuts.text.variants import ForVariants, Variants


class Read(NamedTuple):
    """What stands in a vectoriser's place until it is fitted."""

    corpus: Corpus
    rows: dict[str, Rows] | None  # of each side in the corpus; None if that is the whole data
    counts: Counts | None = None


@dataclass(eq=False)
class Tokenising(Stage):
    """Reads all the documents if they are the search's own, and else those of one fold."""

    step: Step
    column: Any  # of the table that holds the documents, or None if there is no table
    sizes: tuple[int, ...]
    needs: Needs
    key: Hashable
    nbytes: int
    scratch: int
    label = "tokenising"
    shortcut = NAME
    lasting = True

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Read:
        if not counting.follows_these_rules():
            raise Declined("this version of scikit-learn builds other matrices than shmtune would")
        rows: dict[str, Rows] | None = None
        if self.for_all_folds and fold.whole:
            documents = self._documents(fold.data.X)
        else:
            documents, rows = [], {}
            for side, X in self._sides(fold).items():
                start = len(documents)
                documents += self._documents(X)
                rows[side] = np.arange(start, len(documents))
        with_names = self.needs.estimators
        return Read(
            tokenise(documents, self.step.build(), self.sizes, with_names, on_progress), rows
        )

    def apply(self, made: Read, fold: Fold) -> Fold:
        rows = made.rows or {"train": fold.train, "test": fold.test}
        if fold.stopping:
            rows = {"stop": fold.stopping.rows} | rows
        if self.needs.train_scores:
            rows = {"scored": rows["train"]} | rows
        return _leaving(fold, self.step.path, Read(made.corpus, rows))

    def _sides(self, fold: Fold) -> dict[str, Any]:
        sides = {"train": fold.X_train, "test": fold.X_test}
        if fold.stopping:
            sides["stop"] = fold.X_stop
        if fold.X_scored is not None:
            sides["scored"] = fold.X_scored
        return sides

    def _documents(self, X: Any) -> list[Any]:
        X = X if self.column is None else take_rows(X, self.column, axis=1)
        if not (isinstance(X, list | tuple) or len(X.shape) == 1):
            raise Declined("the documents are not one sequence")
        return X.to_list() if hasattr(X, "to_list") else list(X)


@dataclass(eq=False)
class Counting(Stage):
    """Counts one fold's n-grams, for every vectoriser that differs in its limits or weights."""

    path: str
    ngram_range: tuple[int, int]
    key: Hashable
    nbytes: int
    scratch: int
    label = "counting"
    shortcut = NAME
    lasting = True

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Counts:
        read = fold.shared_steps[self.path]
        return counting.count(read.corpus, read.rows, self.ngram_range)

    def apply(self, made: Counts, fold: Fold) -> Fold:
        return _leaving(fold, self.path, fold.shared_steps[self.path]._replace(counts=made))


@dataclass(eq=False)
class Vectorising(Stage):
    """Makes the matrices of vectorisers that may keep the same terms, once for those that do."""

    variants: Sequence[Step]
    last: str  # the path of the pipeline's last step
    needs: Needs
    key: Hashable
    nbytes: int
    scratch: int
    label = "vectorising"
    shortcut = NAME
    replaces_X = lasting = True

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Transformed | ForVariants:
        path, made = self.variants[0].path, dict[int, Transformed]()
        origins: list[int | str] = []
        by_columns: dict[bytes, int] = {}
        for number, step in enumerate(self.variants):
            vectoriser = step.build()
            try:
                kept = counting.kept_columns(vectoriser, fold.shared_steps[path].counts)
            except (Declined, ValueError) as reason:  # which must not hold up the others
                if len(self.variants) == 1:
                    raise
                origins.append(str(reason))
                continue
            origins.append(by_columns.setdefault(kept.tobytes(), number))
            if origins[-1] == number:
                made[number] = _transformed(vectoriser, path, kept, fold, self.needs)
                made[number].check_size(self.needs.memory // len(self.variants))
        return made[0] if len(self.variants) == 1 else ForVariants(made, origins)

    def apply(self, made: Transformed | ForVariants, fold: Fold) -> Fold:
        if isinstance(made, ForVariants):
            return Variants.after(self, made, fold)
        return made.onto(fold, self.last)


@dataclass(eq=False)
class VectorisingBranches(Stage):
    """Makes the matrices of a `ColumnTransformer`'s vectorisers, as heads of its branches."""

    heads: dict[int, Step]  # by numbers that the joiner's other heads do not have
    needs: Needs
    key: Hashable
    nbytes: int
    scratch: int
    label = "vectorising"
    shortcut = NAME

    def make(self, fold: Fold, on_progress: ProgressCallback) -> dict[int, Transformed]:
        made = {}
        for number, step in self.heads.items():
            vectoriser = step.build()
            kept = counting.kept_columns(vectoriser, fold.shared_steps[step.path].counts)
            head = _transformed(vectoriser, step.path, kept, fold, self.needs)
            head.check_size(self.needs.memory // len(self.heads))
            made[number] = head._replace(steps={step.path: vectoriser})
        return made

    def apply(self, made: dict[int, Transformed], fold: Fold) -> Fold:
        return fold.replace(derived=fold.derived | made if type(fold.derived) is dict else made)


def _leaving(fold: Fold, path: str, read: Read) -> Fold:
    return fold.replace(shared_steps={**fold.shared_steps, path: read})


def _transformed(vectoriser: Any, path: str, kept: Rows, fold: Fold, needs: Needs) -> Transformed:
    corpus, _, counts = fold.shared_steps[path]
    sides, steps = counting.vectorise(vectoriser, counts, kept), {}
    if needs.estimators:
        counting.give_vocabulary(vectoriser, corpus, counts, kept)
        steps = fold.shared_steps | {path: vectoriser}
    matrices = (sides.get(side) for side in ("train", "test", "stop", "scored"))
    train, test, stop, scored = matrices
    resampled = (fold.y_train,) if fold.resampled else None
    return Transformed(train, test, stop, scored, steps, True, resampled)
