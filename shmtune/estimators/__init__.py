"""What shmtune knows of each library's estimators, behind one interface.

A library has one file here, named after its package, whose `ADAPTERS` lists an adapter for each
kind of estimator. `adapter_of` finds that file, so nothing else has to name the library. The file
must import its library only inside functions, as the library may not be installed.
"""

import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cache, partial
from importlib import import_module
from numbers import Integral
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from shmtune.records import Params, ProgressCallback

Fit = Callable[[Any, Any, Any, Params], object]  # takes a model, X, y and the parameters of `fit`
Cut = Callable[[int], Any]  # from a number of rounds to the fitted estimator with that many

STOPS_EARLY = "the estimator stops early by itself"
GENERATOR = "random_state is a generator, not a seed"
USUAL_ROUNDS = (100, 200, 500, 1000, 2000)  # in a ready search space


class SearchFacts(Protocol):
    """What an adapter may know of a search when it objects to a shortcut."""

    @property
    def X(self) -> Any: ...  # None behind a pipeline's steps, which may change rows and columns
    @property
    def y(self) -> Any: ...  # inside a meta-estimator, its `example_target`
    @property
    def fit_params(self) -> Params: ...
    @property
    def n_train(self) -> int: ...
    @property
    def needs_estimator(self) -> bool: ...


class TargetFacts(Protocol):
    """What an adapter may know of a search's y."""

    @property
    def n_targets(self) -> int: ...
    @property
    def n_classes(self) -> int: ...


class TrainingRows(Protocol):
    """The part of a fold that an adapter fits on."""

    keeps: bool  # whether a later fit may go on from this one

    @property
    def X_train(self) -> Any: ...
    @property
    def y_train(self) -> Any: ...
    @property
    def fit_params(self) -> Params: ...


class StoppingRows(NamedTuple):
    """The rows that decide when a booster stops, as the booster is to see them."""

    X: Any
    y: Any
    params: Params  # their share of the booster's parameters of `fit`, under the same names
    patience: int

    def renamed(self, pattern: str, *names: str) -> dict[str, Any]:
        """Return some of `params` under other names, each as a list of one evaluation set's."""
        return {pattern.format(name): [self.params[name]] for name in names if name in self.params}


class Grown(NamedTuple):
    """A fitted ensemble that a later fit of the same candidate may extend."""

    model: Any
    size: int
    trained_on: str | None = None  # a hash of the training rows' predictions, as the fit saw them


class GpuRequest(NamedTuple):
    """What one estimator asks of the machine's GPUs."""

    ordinal: int | None = None  # CUDA's number of the GPU that it names; None for any
    alone: Params = MappingProxyType({})  # what to set in a process that sees only that GPU
    is_movable: bool = True  # false if it uses several GPUs, or numbers them otherwise than CUDA
    falls_back: bool = False  # whether it is XGBoost's, which uses the CPU if it sees no GPU


class Adapter:
    """Describes one kind of estimator. The defaults suit any that follows scikit-learn's rules.

    Adapters hold no state, and are pickled with the jobs that use them.
    """

    classes: tuple[str, ...] = ()  # the names of the library's classes that it describes
    seed = "random_state"
    has_fixed_seed = False  # whether its fits repeat without a seed, and leave their input alone
    devices: tuple[str, ...] = ("device", "device_type", "task_type")  # for `gpu_request` to read
    threads: tuple[str, ...] = ()  # a parameter that takes every core unless set, then its aliases
    is_threaded = False  # whether `can_use_threads` may be true
    is_flat = False  # whether it holds no estimators, and a copy of a clone's attributes is a clone
    memory_factor = 1  # a guess at a fit's private memory, in training folds
    reads_raw_tables = False  # whether it takes missing values, categories and sparse matrices
    table_settings: Params = MappingProxyType({})  # what the command line sets on it
    extra_keywords: tuple[str, ...] = ()  # documented parameters that `get_params` does not list
    categories: str | None = None  # the parameter that must name its columns of category codes
    clones_containers = True  # false if `clone` fails once a parameter is a list or a dict
    conditional: ClassVar[Collection[str]] = ()  # the parameters that may be `without_effect`

    def name_for(self, model: Any, name: str) -> str | None:
        """Return the alias under which this model takes a parameter, or None if it takes none."""
        return name if name in model.get_params() else None

    def gpu_request(self, params: Params) -> GpuRequest | None:
        """Return what a model with these values of `devices` asks for, or None for the CPU."""
        for name in self.devices:
            if found := re.fullmatch(r"(cuda|gpu|GPU)(?::(\d+))?", str(params.get(name))):
                kind, number = found.groups()
                return GpuRequest(int(number), {name: f"{kind}:0"}) if number else GpuRequest()
        return None

    def space(self) -> dict[str, Any] | None:
        """Return a new search space that suits it on most tables, if the adapter has one."""
        return None

    def counting_rounds(
        self, model: Any, on_progress: ProgressCallback
    ) -> AbstractContextManager[list[int]]:
        """Have the model report the rounds that it fits in the block, and list them."""
        return nullcontext([])

    def can_use_threads(self, model: Any, y: Any) -> bool:
        """Tell whether the fit is sooner with more threads, and gives the same model."""
        return self.is_threaded

    def set_threads(self, model: Any, n_threads: int) -> None:
        """Give the model this many threads, under each name that could overrule the others."""
        if self.threads and hasattr(model, self.threads[0]):
            setattr(model, self.threads[0], n_threads)
            given = self.keywords(model)
            if names := [name for name in self.threads if name in given]:
                model.set_params(**dict.fromkeys(names, n_threads))
        elif n_threads > 1 and hasattr(model, "n_jobs"):
            model.n_jobs = n_threads

    def keywords(self, model: Any) -> Collection[str]:
        """Return the names of the parameters that only `set_params` is sure to change."""
        return model.get_params()

    def without_effect(self, base: Any, params: Params, search: SearchFacts) -> dict[str, str]:
        """Return those of a candidate's parameters whose values are valid and change nothing.

        `params` are all that it has. Candidates that agree on the rest must fit the same model.
        Each name comes with the condition, such as "kernel is 'rbf'", or "" if that needs no word.
        """
        return {}

    def prepare_to_predict(self, model: Any) -> None:
        """Make a fitted model predict the same on every call."""

    def unwrap(self, wrapper: Any) -> tuple[str, Any] | None:
        """Return the name and the estimator that a wrapper ends in, or None if it is no wrapper."""
        return None

    def fit_wrapper(self, wrapper: Any, X: Any, y: Any, params: Params, fit: Fit) -> None:
        """Run a wrapper's own `fit`, but call `fit` where it would fit what it ends in."""
        raise NotImplementedError

    def transform(self, wrapper: Any, X: Any) -> Any:
        """Return rows as a wrapper hands them on, once all but what it ends in is fitted."""
        raise NotImplementedError


class MetaAdapter(Adapter):
    """Describes a meta-estimator, which fits clones of one estimator and combines their answers.

    It must do nothing with X but take rows of it and hand them on, and which fits it makes must not
    depend on their results. Its own `fit` shows those fits, so the numbers here are only guesses.
    """

    inner = "estimator"  # the parameter that holds the estimator
    after_fits: tuple[str, ...] = ("n_jobs",)  # parameters that change no call of an inner model
    keeps_rows = True  # whether each inner fit has all the rows
    reads_classes = False  # whether it asks for probabilities or decision values in any case

    def shaping_params(self, wrapper: Any) -> Params:
        """Return values that are equal for wrappers which call their inner models alike."""
        params = wrapper.get_params(deep=False)
        return {name: value for name, value in params.items() if name not in self.after_fits}

    def handed_on(self, wrapper: Any, params: Params) -> Params:
        """Return the parameters of `fit` that reach the inner fits without metadata routing."""
        return params

    def predicts_twice(self, wrapper: Any) -> bool:
        """Tell whether it keeps a model that it has already asked about other rows."""
        return False

    def count_fits(self, wrapper: Any, targets: TargetFacts) -> int:
        """Guess the number of inner fits."""
        return 1

    def count_held_out(self, wrapper: Any, n_rows: int) -> int:
        """Guess how many of its training rows it asks one inner model about."""
        return 0

    def example_target(self, y: Any) -> Any:
        """Return a y of the kind that each inner fit gets, or None if their kinds may differ."""
        return y

    def guess_seconds(self, n_rows: int) -> float:
        """Guess the time of its own work around one inner fit."""
        return 2e-3

    def set_threads(self, model: Any, n_threads: int) -> None:
        """Give the threads to the inner estimator, whose fits a shortcut runs one at a time."""
        last = final_step(getattr(model, self.inner, None))
        adapter_of(last).set_threads(last, n_threads)


class EnsembleAdapter(Adapter):
    """Describes an estimator that is fitted round by round, or tree by tree.

    Its fits are cut short or continued only where a subclass lifts the objections. These get the
    attributes that a candidate's estimator would have, as `params`.
    """

    rounds = "n_estimators"
    rounds_aliases: tuple[str, ...] = ()  # other parameters that `size` reads

    def settings(self, model: Any) -> Params:
        """Return what the other methods take as `params`, which is most estimators' attributes."""
        return vars(model)

    def difference_from_longer(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        """Say why a fit of this size is the start only of those fits that get the same answer."""
        return None

    def size(self, params: Params) -> Any:
        """Return the number of rounds that these parameters ask for."""
        return params[self.rounds]

    def objection_to_cutting(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        """Say why a short fit with these parameters may not be the start of a long one."""
        return "a longer fit of this estimator is not known to contain the shorter ones"

    def grow(self, longest: Any, fold: TrainingRows, on_progress: ProgressCallback) -> Cut:
        """Fit the estimator, and return a function that makes smaller ones of it."""
        fit_counting(longest, fold.X_train, fold.y_train, fold.fit_params, on_progress)
        return partial(self.cut, longest)

    def cut(self, longest: Any, size: int) -> Any:
        """Return an estimator with the first rounds of a fitted one, which stays whole."""
        model = copy(longest)
        setattr(model, self.rounds, size)
        self.shorten(model, size)
        return model

    def shorten(self, model: Any, size: int) -> None:
        """Drop the later rounds of a shallow copy, leaving the original whole."""
        raise NotImplementedError

    def objection_to_extending(self, params: Params, search: SearchFacts) -> str | None:
        """Say why a short fit and then more rounds may not be a long fit, even if it can be cut."""
        return "shmtune cannot add rounds to a fit of this estimator"

    def extend(
        self, model: Any, earlier: Grown | None, fold: TrainingRows, on_progress: ProgressCallback
    ) -> Grown:
        """Fit the fresh `model`, starting from the rounds of `earlier`, which is used up."""
        if earlier is None:
            fit_counting(model, fold.X_train, fold.y_train, fold.fit_params, on_progress)
        else:
            self.add_rounds(model, earlier, fold, on_progress)
        return Grown(model, int(self.size(vars(model))))

    def add_rounds(
        self, model: Any, earlier: Grown, fold: TrainingRows, on_progress: ProgressCallback
    ) -> None:
        """Fit only those rounds of the fresh `model` that `earlier` lacks."""
        raise NotImplementedError

    def fit_more(
        self,
        model: Any,
        n_more: int,
        fold: TrainingRows,
        params: Params,
        on_progress: ProgressCallback,
    ) -> None:
        """Fit for a library that counts only the new rounds when `params` bring a model."""
        size = getattr(model, self.rounds)
        setattr(model, self.rounds, n_more)
        fit_counting(model, fold.X_train, fold.y_train, params, on_progress)
        setattr(model, self.rounds, size)

    def objection_to_seed(self, params: Params) -> str | None:
        """Object to a generator, which each fit leaves in another state."""
        return None if isinstance(params[self.seed], Integral | None) else GENERATOR


class BoosterAdapter(EnsembleAdapter):
    """Describes an ensemble that can stop early, on rows that the search holds out."""

    own_patience: tuple[str, ...] = ()  # parameters that the search's patience replaces
    own_rows: tuple[str, ...] = ()  # parameters of `fit` that bring other rows, or trees

    def objection_to_stopping(self, model: Any) -> str | None:
        """Say why the model's first rounds are no model of their own, or it stops elsewhere."""
        return None

    def conflicts(self, name: str, value: Any) -> bool:
        """Tell whether this parameter of `fit` has its own say in where the fit stops."""
        return name in self.own_rows

    def fit_stopping(
        self,
        model: Any,
        X: Any,
        y: Any,
        params: Params,
        on: StoppingRows,
        on_progress: ProgressCallback,
    ) -> int:
        """Leave a model that predicts as at its best round, and return that number of rounds."""
        raise NotImplementedError

    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        """Return the parameters that make the model fit exactly this many rounds."""
        return {self.rounds: n_rounds, **self.without_patience(model)}

    def defaults_of_ceiling(self, model: Any, n_rounds: int, y: Any) -> Params:
        """Return the defaults that the model has now, and would lose with this many rounds."""
        return {}

    def without_patience(self, model: Any) -> Params:
        """Return None for each parameter with which the model would stop by itself."""
        params = model.get_params()
        return {name: None for name in self.own_patience if params.get(name) is not None}


def objection_to_unknown(names: Iterable[str], known: Collection[str]) -> str | None:
    """Object to the parameters that are not known to leave earlier rounds as they are."""
    strange = sorted(name for name in names if name not in known)
    return f"it is not known how {', '.join(strange)} acts on the rounds" if strange else None


_DEFAULT = Adapter()
_found: WeakKeyDictionary[type, tuple[Adapter, bool]] = WeakKeyDictionary()


def adapter_of(estimator: Any, *, exact: bool = False) -> Adapter:
    """Return the adapter of the estimator's class or nearest parent, or else the default one.

    With `exact`, a subclass gets the default one, as it may fit otherwise than its parent.
    """
    kind = type(estimator)
    if (found := _found.get(kind)) is None:
        found = _found[kind] = _find(kind)
    adapter, is_exact = found
    return adapter if is_exact or not exact else _DEFAULT


def all_adapters() -> list[Adapter]:
    """Return the adapters of every library, installed or not."""
    return [adapter for library in _libraries() for adapter in _adapters(library)]


def peek_params(estimator: Any) -> Params:
    """Return `get_params()`, and undo what XGBoost's draws from a generator in `random_state`."""
    generators = list(_generators(estimator))
    states = [each.state for each in generators]
    params = estimator.get_params()
    for generator, state in zip(generators, states, strict=True):
        generator.state = state
    return params


def draws_when_cloned(estimator: Any) -> bool:
    """Tell whether each clone takes a new seed from a generator, as XGBoost's does."""
    if not (generators := list(_generators(estimator))):
        return False
    states = [each.state for each in generators]
    estimator.get_params()
    has_drawn = pickle.dumps([each.state for each in generators]) != pickle.dumps(states)
    for generator, state in zip(generators, states, strict=True):
        generator.state = state
    return has_drawn


def _generators(value: Any, depth: int = 12) -> Iterator[np.random.BitGenerator]:
    """Yield the generators that an estimator and its parts were given."""
    if isinstance(value, np.random.Generator):
        yield value.bit_generator
    elif isinstance(value, np.random.RandomState):
        yield value._bit_generator
    elif depth and type(value) in (list, tuple):
        for each in value[:100]:  # a long list is data
            yield from _generators(each, depth - 1)
    elif depth and hasattr(value, "get_params") and not isinstance(value, type):
        given = [v for name, v in getattr(value, "__dict__", {}).items() if not name.endswith("_")]
        yield from _generators(given, depth - 1)


def is_device_parameter(name: str) -> bool:
    """Tell whether a parameter of this name, such as "model__device", can ask for or pick a GPU."""
    own = name.rpartition("__")[2]
    in_use = (each for lib in _libraries() if lib in sys.modules for each in _adapters(lib))
    return own in _DEFAULT.devices or any(own in adapter.devices for adapter in in_use)


def wrappers(estimator: Any) -> Iterator[tuple[Any, str, Any]]:
    """Yield each wrapper from the outside in, with the name and the estimator that it ends in."""
    while inner := adapter_of(estimator).unwrap(estimator):
        yield estimator, *inner
        estimator = inner[1]


def final_step(estimator: Any) -> Any:
    """Return the estimator inside any wrappers, such as pipelines."""
    while inner := adapter_of(estimator).unwrap(estimator):
        estimator = inner[1]
    return estimator


def final_prefix(estimator: Any) -> str:
    """Return what the names of the final step's parameters begin with, such as "model__"."""
    return "".join(f"{name}__" for _, name, _ in wrappers(estimator))


def rounds_parameter(estimator: Any) -> str | None:
    """Return the full name of the parameter that counts a booster's rounds."""
    adapter = adapter_of(model := final_step(estimator))
    if not isinstance(adapter, BoosterAdapter):
        return None
    return final_prefix(estimator) + (adapter.name_for(model, adapter.rounds) or adapter.rounds)


def fit_counting(
    estimator: Any, X: Any, y: Any, params: Params, on_progress: ProgressCallback
) -> int | None:
    """Call the estimator's own `fit`, and return its number of rounds if they can be counted."""
    model = final_step(estimator)
    with adapter_of(model, exact=True).counting_rounds(model, on_progress) as rounds:
        if y is None:
            estimator.fit(X, **params)
        else:
            estimator.fit(X, y, **params)
    return len(rounds) or None


def fit_final_step(estimator: Any, X: Any, y: Any, params: Params, fit: Fit) -> None:
    """Fit the final step by `fit`, on whatever the wrappers' own `fit` hands on to it."""
    adapter = adapter_of(estimator)
    if adapter.unwrap(estimator):
        adapter.fit_wrapper(estimator, X, y, params, partial(fit_final_step, fit=fit))
    else:
        fit(estimator, X, y, params)


def _find(kind: type) -> tuple[Adapter, bool]:
    for parent in kind.__mro__:
        module, name = str(parent.__module__), parent.__name__
        library = module.partition(".")[0]
        for adapter in _adapters(library) if library in _libraries() else ():
            if name in adapter.classes:
                return adapter, getattr(sys.modules.get(module), name, None) is kind
    return _DEFAULT, False


@cache
def _libraries() -> tuple[str, ...]:
    names = (file.name for file in pkgutil.iter_modules(__path__))
    return tuple(name for name in names if name != "effects" and not name.endswith("_private"))


@cache
def _adapters(library: str) -> tuple[Adapter, ...]:
    return tuple(import_module(f"{__name__}.{library}").ADAPTERS)
