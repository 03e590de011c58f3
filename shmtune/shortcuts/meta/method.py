"""Runs another method for each inner fit, and then the meta-estimator's own `fit` on the result."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from shmtune.folds.contents import hash_rows
from shmtune.folds.fitting import predict_on_one_thread
from shmtune.folds.fold import Fold, Rows
from shmtune.folds.inner import RecordedFit
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts.cached_predictor import CachedPredictor, Side
from shmtune.shortcuts.contract import Declined, Fitted
from shmtune.shortcuts.meta.recording import Runner, StandIn, responses_of
from shmtune.shortcuts.meta.stages import NAME, InnerFits, share_of
from shmtune.shortcuts.wrapper import Wrapper

OTHER_FITS = "the wrapper does not make the same inner fits each time"


class Within(NamedTuple):
    """The warm states of the inner fits. They hold only while those get the same rows."""

    rows: str
    warm_states: list[Any]


@dataclass
class _Member:
    """What the inner fits have left of one candidate so far."""

    models: list[Any] = field(default_factory=list)
    warm_states: list[Any] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True)
class Unwrapped(Wrapper):
    """Gives each member as the real wrapper. Unless it `exports`, the wrapper holds stand-ins."""

    runner: Runner
    exports: bool
    waits: bool  # whether a member's last inner fit comes after the other members' first ones
    shortcut = NAME

    @property
    def answers_late(self) -> bool:
        return self.waits or self.inner.answers_late

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        recorded: list[RecordedFit] = fold.derived.recorded
        members, earlier = [_Member() for _ in estimators], fold.earlier_state
        rows = _hash_fits(recorded) if fold.keeps or earlier is not None else ""
        goes_on = isinstance(earlier, Within) and earlier.rows == rows
        failure = None  # of some members, which must not cost the others their scores
        for number in range(len(recorded)):
            state = earlier.warm_states[number] if goes_on else None
            try:
                for position in self._fit_one(
                    number, state, estimators, members, fold, on_progress
                ):
                    if len(members[position].models) < len(recorded):
                        continue
                    try:
                        yield self._assemble(position, estimators, members, fold, rows)
                    except Exception as error:
                        failure = failure or error
            except Exception as error:
                failure = failure or error
                if not any(len(member.models) > number for member in members):
                    break
        if failure:
            raise failure

    def _fit_one(
        self,
        number: int,
        earlier_state: Any,
        wrappers: Sequence[Any],
        members: list[_Member],
        outer: Fold,
        on_progress: ProgressCallback,
    ) -> Iterator[int]:
        """Do one inner fit for all the members, and yield the position of each that has it."""
        fits: InnerFits = outer.derived
        fold = fits.fold(number, outer).replace(keeps=outer.keeps, earlier_state=earlier_state)
        unfitted = [getattr(each, self.runner.adapter.inner) for each in wrappers]
        progress, start = share_of(on_progress, number, len(fits.recorded)), time.perf_counter()
        for fitted in self.inner.fit([clone(each) for each in unfitted], fold, progress):
            seconds = time.perf_counter() - start if fitted.seconds is None else fitted.seconds
            model = fitted.model
            predict_on_one_thread(model)
            if not self.exports:
                like, is_lone = unfitted[fitted.position], len(wrappers) == 1
                model = _stand_in(model, like, fits.recorded[number], fitted.fold or fold, is_lone)
            for position in (fitted.position, *fitted.twins):
                member = members[position]
                if len(member.models) == number:  # or else an earlier fit has declined it
                    member.models.append(model)
                    member.warm_states.append(fitted.warm_state)
                    member.seconds += seconds
                    yield position
            start = time.perf_counter()

    def _assemble(
        self, position: int, wrappers: Sequence[Any], members: list[_Member], fold: Fold, rows: str
    ) -> Fitted:
        wrapper, member, start = wrappers[position], members[position], time.perf_counter()
        waiting = list(zip(fold.derived.recorded, member.models, strict=True))[::-1]
        members[position] = _Member()

        def hand_over(X: Any, y: Any, params: Params) -> Any:
            fit, model = waiting.pop()
            has_rows = count_rows(X) == len(fit.rows) if self.exports else _equal(X[:, 0], fit.rows)
            if not (has_rows and _equal(y, fit.y) and params.keys() == fit.params.keys()):
                raise Declined(OTHER_FITS)
            return model

        scored = None
        if self.exports:
            self.runner.on_rows(wrapper, fold, hand_over)
        else:
            scored = self.runner.on_numbers(wrapper, fold, hand_over)
        if waiting:
            raise Declined(OTHER_FITS)
        keeps = any(state is not None for state in member.warm_states)
        return Fitted(
            position,
            wrapper,
            scored,
            seconds=member.seconds + time.perf_counter() - start,
            warm_state=Within(rows, member.warm_states) if keeps else None,
        )


def _stand_in(model: Any, like: Any, fit: RecordedFit, fold: Fold, is_lone: bool) -> StandIn:
    """Keep the predictions that the wrapper will ask for, since the model itself may not last."""
    is_cached = isinstance(model, CachedPredictor)
    X = Side.TEST if is_cached else fold.X_test
    answers = {name: _Answer(partial(_predict, model, name, X)) for name in fit.responses}
    if is_cached or not is_lone:
        for answer in answers.values():
            answer.settle()

    def respond(name: str, rows: Rows) -> Any:
        if name not in answers or (at := fit.place_of(rows)) is None:
            raise Declined("the wrapper or the scorer asks for a prediction that was not foreseen")
        found = answers[name].get()
        return deepcopy([each[at] for each in found] if isinstance(found, list) else found[at])

    return StandIn(get_tags(like), responses_of(like), respond, getattr(model, "classes_", None))


def _predict(model: Any, name: str, X: Any) -> Any:
    if not hasattr(model, name):  # a wrapper would take an AttributeError for an answer
        raise Declined(f"the inner model has no {name}")
    return getattr(model, name)(X)


class _Answer:
    """A prediction that is made once. If that fails, only one who asks for it gets the error."""

    def __init__(self, predict: Callable[[], Any]) -> None:
        self._predict: Callable[[], Any] | None = predict
        self._found: Any = None

    def settle(self) -> None:
        if self._predict is not None:
            try:
                self._found = self._predict()
            except Exception as error:
                self._found = error
            self._predict = None

    def get(self) -> Any:
        self.settle()
        if isinstance(self._found, Exception):
            raise self._found
        return self._found


def _equal(first: Any, second: Any) -> bool:
    return bool(np.array_equal(np.asarray(first), np.asarray(second)))


def _hash_fits(recorded: Sequence[RecordedFit]) -> str:
    return hash_rows(*(part for fit in recorded for part in (fit.rows, fit.y, *fit.asked)))
