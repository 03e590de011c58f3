"""Finds the candidates of some of scikit-learn's estimators that can share one piece of work."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sklearn import get_config

from shmtune.estimators.effects import is_one_of as is_one_of
from shmtune.records import Params
from shmtune.shortcuts.contract import Candidate, Group, Refusal, Setting
from shmtune.shortcuts.equality import EqualityKeys

NO_ROOM = "the data that the candidates would share does not fit in memory; raise memory_limit"
INVALID = "a parameter has a value that the estimator rejects"
NEEDS_ESTIMATOR = "the scorer may look inside the estimator"


@dataclass
class CandidateGroup:
    """Candidates of one type that agree on the parameters that the shared work depends on."""

    kind: type
    key: Hashable
    members: list[int] = field(default_factory=list)
    params: list[Params] = field(default_factory=list)  # all of each member's, defaults included

    def template(self) -> Any:
        """An estimator like the first member."""
        return self.kind(**self.params[0])

    def refusal(self, reason: str) -> Refusal:
        return Refusal(tuple(self.members), reason)

    def batches(self, size: int) -> Iterator[tuple[int, ...]]:
        for first in range(0, len(self.members), size):
            yield tuple(self.members[first : first + size])


@dataclass(frozen=True)
class KnownEstimators:
    """The estimators that a shortcut knows, and how it sorts their candidates."""

    module: str
    types: tuple[str, ...]
    known: frozenset[str]  # names of parameters; a later scikit-learn may have more
    fit_params: frozenset[str]
    objection: Callable[[Params, Setting], str | None]  # to one candidate
    shared: Callable[[Params], tuple[Any, ...]]  # the values that a group's candidates agree on
    groups: Callable[[CandidateGroup, Setting], Iterator[Group | Refusal]]

    def __call__(
        self, candidates: Sequence[Candidate], setting: Setting
    ) -> Iterator[Group | Refusal]:
        refused: dict[str, list[int]] = defaultdict(list)
        found: dict[Hashable, CandidateGroup] = {}
        equality, to_all = EqualityKeys(), self._objection_to_all(setting)
        for candidate, params in self._ours(candidates):
            if reason := to_all or self._unknown(params) or self.objection(params, setting):
                refused[reason].append(candidate.index)
                continue
            kind = type(candidate.base)
            key = (kind.__name__, *map(equality.of, self.shared(params)))
            related = found.setdefault(key, CandidateGroup(kind, key))
            related.members.append(candidate.index)
            related.params.append(params)
        yield from (Refusal(tuple(members), reason) for reason, members in refused.items())
        for related in found.values():
            yield from self.groups(related, setting)

    def _ours(self, candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, Params]]:
        # Nobody holds an estimator from a module that has not been imported.
        if (module := sys.modules.get(self.module)) is None:
            return
        kinds = {getattr(module, name) for name in self.types}
        defaults: dict[int, Params] = {}
        for candidate in (each for each in candidates if type(each.base) in kinds):
            base = candidate.base
            if id(base) not in defaults:
                defaults[id(base)] = base.get_params(deep=False)
            # A misspelt name is left for `set_params` to report.
            if candidate.params.keys() <= defaults[id(base)].keys():
                yield candidate, {**defaults[id(base)], **candidate.params}

    def _objection_to_all(self, setting: Setting) -> str | None:
        if get_config()["array_api_dispatch"]:
            return "array API dispatch is on"
        if unknown := setting.fit_params.keys() - self.fit_params:
            return f"it does not know the fit parameter {min(unknown)}"
        return None

    def _unknown(self, params: Params) -> str | None:
        unknown = params.keys() - self.known
        return f"it does not know the parameter {min(unknown)}" if unknown else None
