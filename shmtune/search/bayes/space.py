"""Presents a search space to TPE as one or more branches, each a dict of dimensions.

A point is a dict of plain coordinates, which a checkpoint can store whatever the values are.
"""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from shmtune.records import Params
from shmtune.search.bayes.dimensions import Choices, Dimension, Quantiles
from shmtune.search.bayes.notation import dimension_of, skopt_form

Point = dict[str, Any]
BRANCH = "branch"  # in a point, which dict of a list it belongs to


class Space:
    """Draws points from the user's space, and turns points into parameters."""

    def __init__(self, given: Any, n_iter: int, ceiling: str | None = None) -> None:
        """Of the parameter `ceiling`, only the highest value is used."""
        entries = [_with_count(each) for each in ([given] if isinstance(given, Mapping) else given)]
        if not entries:
            raise TypeError("The space is an empty list. Give a dict or a list of dicts.")
        self.key = _key(given)
        self.branches = [{k: dimension_of(k, each[k]) for k in sorted(each)} for each, _ in entries]
        for branch in self.branches:
            if ceiling in branch and (top := branch[ceiling].locate(2**40)) is not None:
                branch[ceiling] = Choices([branch[ceiling].value(top)])
        sizes = [math.prod(each.size for each in branch.values()) for branch in self.branches]
        counts = [count for _, count in entries]
        self.quotas: list[int] = []  # candidates by branch, unless TPE is free to share them out
        if any(counts):
            pairs = zip(counts, sizes, strict=True)
            self.quotas = [int(min(count or n_iter, size)) for count, size in pairs]
        self.n_candidates = sum(self.quotas) or int(min(n_iter, sum(sizes)))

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


def _with_count(entry: Any) -> tuple[Mapping[str, Any], int | None]:
    """Return an entry's dict, and its number of candidates if it states one."""
    match entry:
        case Mapping():
            return entry, None
        case (Mapping() as values, Integral() as count) if int(count) > 0:
            return values, int(count)
    raise TypeError(
        "A space must be a dict, or a list of dicts or of pairs (dict, number of candidates "
        f"from 1 up), but it holds {entry!r}."
    )


def _key(given: Any) -> Any:
    """Return what a checkpoint files the space's points under.

    A coordinate is a number within a range but a place among choices, so the key of a range
    differs from that of any choices.
    """
    if isinstance(given, list | tuple):
        return type(given)(map(_key, given))
    if not isinstance(given, Mapping):
        return given
    forms = {name: {"skopt": form} for name in given if (form := skopt_form(given[name]))}
    return {**given, **forms} if forms else given
