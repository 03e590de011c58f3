"""Fits a run of a pipeline's transformers on a fold, and passes the fold through them."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from shmtune.folds.fold import Fold
from shmtune.folds.shape import count_bytes
from shmtune.folds.stage import Stage
from shmtune.records import Pulse
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.likeness import digest
from shmtune.shortcuts.pipeline.replay import replay
from shmtune.shortcuts.pipeline.steps import Step, params_under
from shmtune.shortcuts.randomness import drawing_nothing

NAME = "pipeline"


class Needs(NamedTuple):
    """What a search wants of its transformers, beside the rows to fit on and to test on."""

    train_scores: bool
    estimators: bool
    memory: int  # bytes that one stage may make


class Transformed(NamedTuple):
    train: Any  # from `fit_transform`
    test: Any
    stop: Any  # None without early stopping
    scored: Any  # the training rows from `transform`, which may differ; None without train scores
    steps: dict[str, Any]  # fitted, by path, from the pipeline's first; empty unless needed

    @property
    def nbytes(self) -> int:
        return sum(map(count_bytes, self.outputs()))

    def outputs(self) -> Iterator[Any]:
        """In the order in which `transform` asks a step for them."""
        return (X for X in (self.train, self.test, self.stop, self.scored) if X is not None)

    def check_size(self, room: int) -> None:
        if 2 * self.nbytes > room:  # it is held twice while it moves to shared memory
            raise Declined("the transformed fold is too large to keep in memory")

    def onto(self, fold: Fold, last: str) -> Fold:
        """The fold as the step at the path `last` sees it."""
        return fold.replace(
            X_train=self.train,
            X_test=self.test,
            X_stop=self.stop,
            X_scored=self.scored,
            shared_steps=self.steps,
            derived=None,
            fit_params=params_under(last, fold.original().fit_params),
            stop_params=params_under(last, fold.original().stop_params),
        )


@dataclass(eq=False)
class Prefix(Stage):
    steps: Sequence[Step]
    last: str  # the path of the pipeline's last step
    shared: bool  # by several candidates
    needs: Needs
    key: Hashable
    nbytes: int
    scratch: int
    label = "transforming"
    shortcut = NAME
    replaces_X = True

    def make(self, fold: Fold, pulse: Pulse) -> Transformed:
        names = " or ".join(step.path for step in self.steps)
        with drawing_nothing(f"the step {names}") if self.shared else nullcontext():
            made = transform(self.steps, fold, self.needs)
        made.check_size(self.needs.memory)
        return made

    def apply(self, made: Transformed, fold: Fold) -> Fold:
        return made.onto(fold, self.last)


def transform(steps: Sequence[Step], fold: Fold, needs: Needs) -> Transformed:
    fitted = {step.path: step.build() for step in steps}
    for head in filter(None, (fold.derived.get(number) for number in steps[0].heads)):
        replay(fitted[steps[0].path], steps[0].path, head.steps, head.outputs())
    train = _fit(steps, fitted, fold)
    chain = list(fitted.values())
    test = _pass_unharmed(chain, fold.X_test) if fold.whole else _pass(chain, fold.X_test)
    stop = _pass(chain, fold.X_stop) if fold.stopping else None
    scored = None
    if needs.train_scores:
        before = digest(train)  # it may be the very rows that are transformed again here
        scored = _pass(chain, fold.X_train if fold.whole else fold.X_scored)
        if digest(train) != before:
            raise Declined("a transformer writes into its input")
    kept = fold.shared_steps | fitted if needs.estimators else {}
    return Transformed(train, test, stop, scored, kept)


def _fit(steps: Sequence[Step], fitted: dict[str, Any], fold: Fold) -> Any:
    X, y, fit_params = fold.X_train, fold.y_train, fold.original().fit_params
    before = digest((y, fit_params))
    for step in steps:
        transformer, params = fitted[step.path], params_under(step.path, fit_params)
        if hasattr(transformer, "fit_transform"):
            X = transformer.fit_transform(X, y, **params)
        else:
            X = transformer.fit(X, y, **params).transform(X)
        if step.closes:
            check_is_fitted(transformer)
    if digest((y, fit_params)) != before:
        raise Declined("a transformer writes into y or into a parameter of fit")
    return X


def _pass(chain: Sequence[Any], X: Any) -> Any:
    for transformer in chain:
        X = transformer.transform(X)
    return X


def _pass_unharmed(chain: Sequence[Any], X: Any) -> Any:
    """A plain fit's scorers each transform the same rows, and see what the last one wrote."""
    before = digest(X)
    out = _pass(chain, X)
    if digest(X) != before and digest(out) != digest(_pass(chain, X)):
        raise Declined("a transformer writes into its input")
    return out
