"""Where candidates differ inside a `ColumnTransformer`, the branches' common starts are shared."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import take_rows
from shmtune.records import ProgressCallback
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.pipeline.prefix import NAME, Needs, Transformed, transform
from shmtune.shortcuts.pipeline.steps import Step, branches_of


class Head(NamedTuple):
    """The first steps of a branch."""

    steps: tuple[Step, ...]
    columns: Any


@dataclass(eq=False)
class Branches(Stage):
    heads: Sequence[Head]
    needs: Needs
    key: Hashable
    nbytes: int
    scratch: int
    label = "transforming"
    shortcut = NAME

    def make(self, fold: Fold, on_progress: ProgressCallback) -> dict[int, Transformed]:
        """A head that is left out is fitted by each joiner that has it, errors and all."""
        made: dict[int, Transformed] = {}
        room = self.needs.memory
        for number, head in enumerate(self.heads):
            with suppress(Exception):
                out = transform(head.steps, _narrowed(fold, head.columns, self.needs), self.needs)
                out.check_size(room)
                made[number], room = out, room - 2 * out.nbytes
        return made


def common_heads(
    joiners: Sequence[Step], equality: EqualityKeys, is_wanted: Callable[[Head], bool]
) -> tuple[dict[Hashable, Head], list[tuple[int, ...]]]:
    """Return the heads that several of the steps have, and each step's own among them."""
    starts = [[list(_starts(*each, equality)) for each in branches_of(step)] for step in joiners]
    uses: Counter[Hashable] = Counter()
    for branches in starts:
        uses.update({key for branch in branches for key, _ in branch})
    heads: dict[Hashable, Head] = {}
    chosen = []
    for branches in starts:
        longest = [
            shared[-1]
            for branch in branches
            if (shared := [(k, h) for k, h in branch if uses[k] > 1 and is_wanted(h)])
        ]
        heads.update(longest)
        chosen.append([key for key, _ in longest])
    numbers = {key: number for number, key in enumerate(heads)}
    return heads, [tuple(numbers[key] for key in keys) for keys in chosen]


def _starts(
    steps: list[Step], columns: Any, equality: EqualityKeys
) -> Iterator[tuple[Hashable, Head]]:
    key = equality.of(columns)
    for count, step in enumerate(steps, start=1):
        key = key, step.key(equality)
        yield key, Head(tuple(steps[:count]), columns)


def _narrowed(fold: Fold, columns: Any, needs: Needs) -> Fold:
    chosen = columns(fold.X_train) if callable(columns) else columns
    sides = {"X_train": fold.X_train, "X_test": fold.X_test}
    if fold.stopping:
        sides["X_stop"] = fold.X_stop
    if needs.train_scores:
        sides["X_scored"] = fold.X_train if fold.whole else fold.X_scored
    narrow = {side: take_rows(X, chosen, axis=1) for side, X in sides.items()}
    if not count_columns(narrow["X_train"]):
        raise ValueError("the branch has no columns")
    return fold.replace(**narrow, shared_steps={})
