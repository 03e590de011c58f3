"""One call of a cross-validation function: its fits become candidates and splits for the engine."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from sklearn import get_config
from sklearn.base import clone

from shmtune.backends.select import place
from shmtune.engine.engine import Engine
from shmtune.engine.trials import TrialStore
from shmtune.estimators import draws_when_cloned
from shmtune.folds import fitting
from shmtune.folds.fold import Data
from shmtune.folds.problem import Problem
from shmtune.folds.sklearn_private import count_rows
from shmtune.memory.usage import parse_limit
from shmtune.model_selection import incremental, nested, tiny
from shmtune.model_selection import sklearn_private as private
from shmtune.model_selection.sklearn_private import Fit
from shmtune.records import Options, Params, Trial
from shmtune.report import watch
from shmtune.search.base import ZERO_JOBS
from shmtune.search.sklearn_private import callbacks_of
from shmtune.search.tracking import untracked
from shmtune.workers.machine import configured_n_jobs

# The arguments that the functions have beyond scikit-learn's, with their defaults.
OWN = {"progress": "auto", "shortcuts": True, "fit_timeout": None, "memory_limit": None}

# Each is told of every call whose fits are left to scikit-learn, by its name and the reason.
WHEN_LEFT: list[Callable[[str], None]] = []

# The splits of one run. Leaving one row out at a time would otherwise take memory for n² numbers.
_ROWS_AT_ONCE = 2**24
_FEWEST_SPLITS = 32


def serve(name: str, arguments: Params) -> Any:
    """Return what scikit-learn's function of this name would, for its arguments and `OWN`."""
    own = {key: arguments[key] for key in OWN}
    theirs = {key: value for key, value in arguments.items() if key not in OWN}
    if theirs.get("fit_params") is None:  # from 1.8, scikit-learn has no such argument
        theirs.pop("fit_params", None)
    private.check_options(name, {key: own[key] for key in OWN if own[key] is not OWN[key]})
    if get_config()["array_api_dispatch"]:  # such arrays stay in their library and on their device
        _note_left(f"{name} under the array API")
        return private.THEIRS[name](**theirs)
    with untracked():
        return private.call(name, theirs, Call(name, arguments).run)


class Call:
    """Runs the fits of one call. They come split by split, each with all the candidates."""

    client = None  # as a search has, for choosing the backend

    def __init__(self, name: str, arguments: Params) -> None:
        self.estimator, self._arguments = arguments["estimator"], arguments
        self._name, self._title = name, f"{name}({type(self.estimator).__name__})"

    def run(self, fits: Iterable[Fit]) -> list[Any]:
        """Return the answer of each fit, as scikit-learn's own would be."""
        given, fits = self._arguments, iter(fits)
        if given["n_jobs"] == 0:
            raise ValueError(ZERO_JOBS)
        defaults = {**OWN, "n_jobs": None}
        asked = {key: given[key] for key, default in defaults.items() if given[key] != default}
        head = list(islice(fits, tiny.MOST_FITS + 1))
        if 0 < len(head) <= tiny.MOST_FITS and self._is_tiny(head[0], asked):
            _note_left(f"{self._name} on a tiny table")
            return [fit.run(estimator=clone(self.estimator)) for fit in head]
        fits = chain(head, fits)
        if nested.searches_in(self.estimator):
            return [nested.run(fit, asked, defaults) for fit in fits]
        if draws_when_cloned(self.estimator):  # then no two fits are of the same estimator
            return [self._on_engine([fit], iter([fit]))[0] for fit in fits]
        n_candidates = len(given["param_range"]) if "param_range" in given else 1
        first = list(islice(fits, n_candidates))
        return self._on_engine(first, chain(first, fits)) if first else []

    def _is_tiny(self, fit: Fit, asked: Params) -> bool:
        """Tell whether the fits are quick, and nothing that the user has asked needs the engine."""
        needs_engine = asked.keys() & {"fit_timeout", "memory_limit"} or asked.get("progress")
        if needs_engine or (asked.get("n_jobs") or configured_n_jobs() or 1) != 1:
            return False
        return "param_range" not in self._arguments and tiny.is_tiny(
            self.estimator, fit.arguments["X"]
        )

    def _on_engine(self, first: list[Fit], fits: Iterator[Fit]) -> list[Any]:
        """`first` are the fits on the first split, which show what all have in common."""
        candidates = [fit.arguments.get("parameters") or {} for fit in first]
        example, answers = first[0].arguments, list[Any]()
        arguments = example["X"], example["y"], dict(example["fit_params"] or {})
        at_once = max(_FEWEST_SPLITS, _ROWS_AT_ONCE // max(1, count_rows(example["X"])))
        with (
            watch(self._arguments["progress"], self._title) as listener,
            place(self, candidates, arguments, listener) as placement,
        ):
            problem = self._problem(first[0], placement.make_problem, *placement.arguments)
            if candidates[0]:  # an unknown parameter is an error whatever `error_score` is
                fitting.build(problem.estimator, candidates[0])
            engine = Engine(problem, self._options(), placement.backend, listener, remembers=True)
            with engine:
                while batch := list(islice(fits, at_once * len(candidates))):
                    answers += _score(engine, candidates, batch)
        return answers

    def _problem(
        self, fit: Fit, make: Callable[..., Problem], X: Any, y: Any, fit_params: Params
    ) -> Problem:
        example = fit.arguments
        data = Data(X, y, fit_params, dict(example.get("score_params") or {}))
        make = partial(make, estimator=clone(self.estimator), data=data, config=get_config())
        if fit.scores:
            return make(
                scorer=private.quickest_scorer(fit),
                error_score=example["error_score"],
                train_scores=bool(example["return_train_score"]),
                verbose=example["verbose"],
                returns_estimator=bool(example.get("return_estimator")),
            )
        unscored = make(scorer=None, error_score="raise", train_scores=False, verbose=0)
        if fit.predicts:
            return replace(unscored, predicts=(example["method"],))
        return incremental.problem_of(fit, unscored)

    def _options(self) -> Options:
        given = self._arguments
        return Options(
            n_jobs=given["n_jobs"] or configured_n_jobs(),
            shortcuts=given["shortcuts"],
            fit_timeout=given["fit_timeout"],
            memory_limit=parse_limit(given["memory_limit"]),
            callbacks=callbacks_of(self),
            title=self._title,
        )


def _note_left(what: str) -> None:
    for note in WHEN_LEFT:
        note(what)


def _score(engine: Engine, candidates: list[Params], fits: list[Fit]) -> list[Any]:
    """Make the fits one run of the engine, and return their answers in their own order."""
    rows, step = engine.problem.rows, len(candidates)
    engine.turn_to([(rows(f.arguments["train"]), rows(f.arguments["test"])) for f in fits[::step]])
    members = engine.add(candidates, 0)
    engine.queue(engine.group(members))
    engine.drain()
    by_split = zip(*map(engine.trials.trials_of, members), strict=True)
    trials = zip(fits, chain.from_iterable(by_split), strict=True)
    return [_answer(fit, trial, engine.trials) for fit, trial in trials]


def _answer(fit: Fit, trial: Trial, store: TrialStore) -> Any:
    if fit.predicts:
        assert trial.held_out is not None
        return private.predicted(fit, trial.held_out)
    if not fit.scores:
        return trial.estimator.answer_
    answer = private.scored(trial, *store.scores(trial))
    if fit.arguments.get("return_estimator"):
        is_fitted = trial.estimator is not None
        answer["estimator"] = trial.estimator if is_fitted else clone(fit.arguments["estimator"])
    return answer
