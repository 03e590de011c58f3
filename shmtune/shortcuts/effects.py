"""Finds the parameters of a candidate that have no effect, as its library's adapter knows them."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from shmtune.estimators import adapter_of
from shmtune.records import Params
from shmtune.shortcuts.contract import Candidate, Setting
from shmtune.shortcuts.equality import EqualityKeys


class _Model(NamedTuple):
    """The estimator that a candidate ends in."""

    base: Any
    prefix: str  # of its parameters' names in the candidate
    params: Params  # all that it has, under its own names
    without_effect: dict[str, str]


class Effects:
    """Looks at candidates without building their estimators."""

    def __init__(self, setting: Setting, equality: EqualityKeys | None = None) -> None:
        self._setting, self._equality = setting, equality or EqualityKeys()
        own_names = {name.rpartition("__")[2]: each for name, each in setting.fit_params.items()}
        self._inside = replace(setting, X=None, fit_params=own_names)
        self._defaults: dict[int, tuple[Any, Params]] = {}  # holding a model keeps its address

    def key(self, candidate: Candidate) -> Hashable | None:
        """Return a key that candidates share only if they fit the same model, or None."""
        if (model := self._model(candidate)) is None:
            return None
        outer = {k: v for k, v in candidate.params.items() if not k.startswith(model.prefix)}
        acting = {k: v for k, v in model.params.items() if k not in model.without_effect}
        equality = self._equality
        changes = equality.of_changes(candidate.base, outer)
        return equality.of(candidate.base), changes, equality.of_params(acting)

    def notes(self, candidates: Iterable[Candidate]) -> Iterator[str]:
        """Yield a sentence each time that a candidate sets a parameter in vain."""
        for candidate in candidates:
            if model := self._model(candidate):
                for name, reason in model.without_effect.items():
                    if reason and model.prefix + name in candidate.params:
                        yield f"{model.prefix}{name} does nothing while {reason}."

    def _model(self, candidate: Candidate) -> _Model | None:
        base, prefix, given = candidate.base, "", candidate.params
        while inner := adapter_of(base, exact=True).unwrap(base):
            if f"{prefix}steps" in given:
                return None
            base, prefix = given.get(prefix + inner[0], inner[1]), f"{prefix}{inner[0]}__"
        adapter = adapter_of(base, exact=True)
        if not adapter.conditional:
            return None
        if id(base) not in self._defaults:
            self._defaults[id(base)] = base, base.get_params(deep=False)
        own = {k.removeprefix(prefix): v for k, v in given.items() if k.startswith(prefix)}
        params = {**self._defaults[id(base)][1], **own}
        search = self._inside if prefix else self._setting
        return _Model(base, prefix, params, adapter.without_effect(base, params, search))
