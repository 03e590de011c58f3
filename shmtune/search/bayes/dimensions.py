"""Presents each parameter to TPE as a number or a choice, on a scale of its own.

A SciPy distribution is searched by quantile, so its shape is the prior.
"""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

_EDGE = 1e-6  # the outermost quantile, as a distribution may have no bounds
_MOST_STEPS = 2**40  # beyond this, TPE's probability of one integer is lost in rounding


class Dimension(ABC):
    """Maps one parameter's values to and from coordinates that TPE and a checkpoint can hold."""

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


class Choices(Dimension):
    """Searches a list of values by their places, which are ordered if they are rising numbers."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self.size = values, len(values)
        numbers = all(map(is_number, values))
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
        distances = {i: abs(each - value) for i, each in enumerate(self._values) if is_number(each)}
        return min(distances, key=distances.__getitem__, default=None)


class Stepped(Dimension):
    """Searches a `range` as the list of its numbers would be searched, without listing it."""

    def __init__(self, values: range) -> None:
        self._values, self._last = values, values.index(values[-1])
        self.size = self._last + 1

    def suggest(self, trial: Any, name: str) -> int:
        if self.size > _MOST_STEPS:
            return int(trial.suggest_float(name, 0, self._last))
        return trial.suggest_int(name, 0, self._last)

    def draw(self, random: np.random.Generator) -> int:
        return int(random.integers(self._last, endpoint=True, dtype=np.uint64))

    def value(self, coordinate: int) -> int:
        return self._values[min(coordinate, self._last)]  # Optuna rounds through floats

    def locate(self, value: float) -> int:
        return min(max(round((value - self._values.start) / self._values.step), 0), self._last)


class Quantiles(Dimension):
    """Searches a SciPy distribution by quantile, so that its shape is the prior."""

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
    """Samples a distribution that can only be drawn from. Nothing is learned about it."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    def suggest(self, trial: Any, name: str) -> int:
        return zlib.crc32(f"{trial.study.study_name} {trial.number} {name}".encode())

    def draw(self, random: np.random.Generator) -> int:
        return int(random.integers(2**31))

    def value(self, coordinate: int) -> Any:
        return self._distribution.rvs(random_state=np.random.RandomState(coordinate))


class Bounds(NamedTuple):
    """Gives the ends of a range, which are both included, with its step and scale."""

    low: Any
    high: Any
    step: Any
    log: bool


class Ranged(Dimension):
    """Searches the integers or floats between two ends."""

    def __init__(self, of: Bounds, whole: bool) -> None:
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


def is_number(value: Any) -> bool:
    """Tell whether the value is a finite real number, and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
