"""A search space as TPE sees it: each parameter is a number or a choice on a scale of its own.

A SciPy distribution is searched by quantile, so its shape is the prior. A point is a dict of
such plain coordinates, which a checkpoint can store whatever the values are.
"""

import math
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from shmtune.records import Params

Point = dict[str, Any]
BRANCH = "branch"  # in a point, which dict of a list it belongs to
_EDGE = 1e-6  # the outermost quantile, as a distribution may have no bounds


class Dimension(ABC):
    size: float = math.inf

    @abstractmethod
    def suggest(self, trial: Any, name: str) -> Any:
        """The coordinate that an Optuna trial proposes."""

    @abstractmethod
    def draw(self, random: np.random.Generator) -> Any: ...

    @abstractmethod
    def value(self, coordinate: Any) -> Any: ...

    def locate(self, value: Any) -> Any:
        """The coordinate nearest to a value, or None if nothing here is like it."""
        return None


class Listed(Dimension):
    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self.size = values, len(values)
        numbers = all(map(_is_number, values))
        self._in_order = numbers and all(a < b for a, b in pairwise(values))

    def suggest(self, trial: Any, name: str) -> int:
        if self._in_order:  # neighbours then tell about each other
            return trial.suggest_int(name, 0, len(self._values) - 1)
        return trial.suggest_categorical(name, range(len(self._values)))

    def draw(self, random: np.random.Generator) -> int:
        return int(random.integers(len(self._values)))

    def value(self, coordinate: int) -> Any:
        return self._values[coordinate]

    def locate(self, value: Any) -> int | None:
        gaps = {i: abs(each - value) for i, each in enumerate(self._values) if _is_number(each)}
        return min(gaps, key=gaps.__getitem__, default=None)


class Quantiles(Dimension):
    def __init__(self, distribution: Any) -> None:
        self._distribution, self._discrete = distribution, hasattr(distribution, "pmf")
        if self._discrete:
            low, high = distribution.support()
            self.size = float(high - low + 1)

    def suggest(self, trial: Any, name: str) -> float:
        return trial.suggest_float(name, 0.0, 1.0)

    def draw(self, random: np.random.Generator) -> float:
        return random.random()

    def value(self, coordinate: float) -> float:
        value = float(self._distribution.ppf(min(max(coordinate, _EDGE), 1 - _EDGE)))
        return int(value) if self._discrete and value.is_integer() else value

    def locate(self, value: float) -> float:
        step = self._distribution.pmf(value) if self._discrete else 0.0
        return float(np.clip(self._distribution.cdf(value) - step / 2, 0, 1))


class Drawn(Dimension):
    """A distribution that can only be drawn from. Nothing is learned about it."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    def suggest(self, trial: Any, name: str) -> int:
        return zlib.crc32(f"{trial.study.study_name} {trial.number} {name}".encode())

    def draw(self, random: np.random.Generator) -> int:
        return int(random.integers(2**31))

    def value(self, coordinate: int) -> Any:
        return self._distribution.rvs(random_state=np.random.RandomState(coordinate))


class Ranged(Dimension):
    """One of Optuna's distributions of integers or floats."""

    def __init__(self, of: Any, whole: bool) -> None:
        self._of, self._whole = of, whole
        if of.step or of.low == of.high:
            self.size = round((of.high - of.low) / (of.step or 1)) + 1

    def suggest(self, trial: Any, name: str) -> float:
        suggest = trial.suggest_int if self._whole else trial.suggest_float
        return self.locate(
            suggest(name, self._of.low, self._of.high, step=self._of.step, log=self._of.log)
        )

    def draw(self, random: np.random.Generator) -> float:
        low, high, margin = self._of.low, self._of.high, (self._of.step or 0) / 2
        if self._of.log:
            return self.locate(
                math.exp(random.uniform(math.log(low - margin), math.log(high + margin)))
            )
        return self.locate(random.uniform(low - margin, high + margin))

    def value(self, coordinate: float) -> float:
        return coordinate

    def locate(self, value: float) -> float:
        low, high, step = self._of.low, self._of.high, self._of.step
        value = low + round((value - low) / step) * step if step else value
        return (int if self._whole else float)(min(max(value, low), high))


def dimension_of(name: str, given: Any) -> Dimension:
    if optuna := sys.modules.get("optuna.distributions"):
        if isinstance(given, optuna.CategoricalDistribution):
            return Listed(given.choices)
        if isinstance(given, optuna.IntDistribution | optuna.FloatDistribution):
            return Ranged(given, whole=isinstance(given, optuna.IntDistribution))
    if hasattr(given, "rvs"):
        return Quantiles(given) if hasattr(given, "ppf") else Drawn(given)
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping | set)
    if is_list and (values := list(given)):
        return Listed(values)
    raise TypeError(
        f"The values of {name!r} are {given!r}. Give a list that is not empty, a SciPy "
        "distribution or an Optuna distribution; a single value goes in a list."
    )


class Space:
    def __init__(self, given: Any, ceiling: str | None = None) -> None:
        """Of the parameter `ceiling`, only the highest value is used."""
        dicts = [given] if isinstance(given, Mapping) else given
        if not dicts or not all(isinstance(each, Mapping) for each in dicts):
            raise TypeError(f"param_distributions must be a dict or a list of dicts: {given!r}")
        self.branches = [{k: dimension_of(k, each[k]) for k in sorted(each)} for each in dicts]
        for branch in self.branches:
            if ceiling in branch and (top := branch[ceiling].locate(2**40)) is not None:
                branch[ceiling] = Listed([branch[ceiling].value(top)])
        self.size = sum(math.prod(each.size for each in b.values()) for b in self.branches)

    def suggest(self, trial: Any) -> Point:
        number = trial.suggest_categorical(BRANCH, range(len(self.branches)))
        named = self._named(number)
        return {BRANCH: number} | {key: each.suggest(trial, key) for key, _, each in named}

    def draw(self, random: np.random.Generator, branch: int | None = None) -> Point:
        number = int(random.integers(len(self.branches))) if branch is None else branch
        return {BRANCH: number} | {key: each.draw(random) for key, _, each in self._named(number)}

    def near(self, wanted: Params, random: np.random.Generator) -> Point | None:
        """The point closest to these values, drawn at random where they say nothing."""
        for number in range(len(self.branches)):
            if found := self._located(number, wanted):
                return self.draw(random, number) | found
        return None

    def moved(self, point: Point, wanted: Params) -> Point:
        return point | self._located(point[BRANCH], wanted)

    def params(self, point: Point) -> dict[str, Any]:
        return {name: each.value(point[key]) for key, name, each in self._named(point[BRANCH])}

    def identity(self, point: Point) -> tuple[Any, ...]:
        """Equal for points that are the same candidate."""
        return point[BRANCH], *(
            each.value(point[key]) if isinstance(each, Quantiles) else point[key]
            for key, _, each in self._named(point[BRANCH])
        )

    def _located(self, number: int, wanted: Params) -> Point:
        return {
            key: coordinate
            for key, name, each in self._named(number)
            if name in wanted and (coordinate := each.locate(wanted[name])) is not None
        }

    def _named(self, number: int) -> list[tuple[str, str, Dimension]]:
        return [(f"{number} {name}", name, each) for name, each in self.branches[number].items()]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
