"""Decides which stored scores still hold.

Three checks cover each other's gaps. The conditions must be the same. What the fits read must be
unchanged. And since the user's code can learn things in ways that leave no record, some of its
fits are repeated, and must score as they did.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from shmtune.checkpoint.conditions import Conditions
from shmtune.checkpoint.provenance import Provenance
from shmtune.checkpoint.sources import Reads, describe, merge, stamp
from shmtune.records import Scores, Trial

# Fits each (candidate, split) outside the search's results, and returns the trials and the reads.
Repeat = Callable[[Sequence[tuple[int, int]]], tuple[list[Trial], Reads]]

_REPEATS = 3  # of a fit that differs from its stored score. If they agree, it is not by chance
_TOLERANCE = 1e-9


class StoredTrial(NamedTuple):
    """Pairs a stored trial with how it was made and with its candidate's conditions now."""

    trial: Trial
    key: str  # of its candidate
    provenance: Provenance
    conditions: Conditions  # that its candidate has now


class TrialValidator:
    """Chooses among the stored trials of one search, and collects why it has refused any."""

    def __init__(self, is_local: bool) -> None:
        self.reads: Reads = {}  # of the repeated fits
        self.objections: dict[str, None] = {}
        self._is_local = is_local
        self._stamps: Reads = {}
        self._reasons: dict[tuple[Provenance, Conditions], str | None] = {}
        self._passed: set[Hashable] = set()
        self._stale_runs: dict[str, str] = {}

    def choose(
        self, offers: Sequence[Sequence[StoredTrial]], repeat: Repeat
    ) -> list[StoredTrial | None]:
        """Return for each fit the first of its stored trials that holds, if any does."""
        while True:
            chosen = [next((s for s in each if not self._objection(s)), None) for each in offers]
            samples: dict[Hashable, StoredTrial] = {}
            for stored in sorted(filter(self._is_unchecked, filter(None, chosen)), key=_cost):
                samples.setdefault(self._check_of(stored), stored)
            if not samples:
                break
            self._repeat(list(samples.values()), repeat)
        for each, choice in zip(offers, chosen, strict=True):
            if each and choice is None:
                self.objections[str(self._objection(each[0]))] = None
        return chosen

    def _objection(self, stored: StoredTrial) -> str | None:
        _, _, provenance, conditions = stored
        if (provenance, conditions) not in self._reasons:
            objection = provenance.objection(conditions)
            self._reasons[provenance, conditions] = objection or (
                None if self._reads_elsewhere(provenance) else self._changed_input(provenance)
            )
        return self._reasons[provenance, conditions] or self._stale_runs.get(provenance.run)

    def _changed_input(self, provenance: Provenance) -> str | None:
        for source, then in provenance.inputs.items():
            if source not in self._stamps:
                self._stamps[source] = stamp(source)
            seen = self.reads if self._reads_elsewhere(provenance) else {}
            if seen.get(source, self._stamps[source]) != then:
                return f"{describe(source)} has changed"
        return None

    def _reads_elsewhere(self, provenance: Provenance) -> bool:
        """A cluster has files and variables of its own, which only a fit there can look at."""
        return bool(not self._is_local and provenance.run and provenance.inputs)

    def _may_have_unrecorded_reads(self, stored: StoredTrial) -> bool:
        """Whether there is a sign that the record of what was read is incomplete."""
        provenance, conditions = stored.provenance, stored.conditions
        is_unseen = conditions.reads_unseen or provenance.reads is None
        return is_unseen or provenance.sees_other_paths(conditions)

    def _check_of(self, stored: StoredTrial) -> Hashable:
        """One repeat speaks for the fits of one run with the same code, or of one candidate."""
        alone = self._may_have_unrecorded_reads(stored) or self._reads_elsewhere(stored.provenance)
        return stored.provenance.run, stored.key if alone else stored.conditions.own_code

    def _is_unchecked(self, stored: StoredTrial) -> bool:
        return bool(stored.provenance.run) and self._check_of(stored) not in self._passed

    def _repeat(self, samples: list[StoredTrial], repeat: Repeat) -> None:
        for stored, again in zip(samples, self._fit(samples, repeat), strict=True):
            self._passed.add(self._check_of(stored))
            run = stored.provenance.run
            differs = run not in self._stale_runs and not _same(stored.trial, again)
            if differs and (why := self._explain(stored, again, repeat)):
                self._stale_runs[run] = why
        runs = {stored.provenance.run for stored in samples}
        for (provenance, conditions), reason in self._reasons.items():
            if provenance.run in runs and self._reads_elsewhere(provenance):
                self._reasons[provenance, conditions] = reason or self._changed_input(provenance)

    def _explain(self, stored: StoredTrial, first: Trial, repeat: Repeat) -> str | None:
        """Return why a run is stale, of which one fit has scored otherwise. None if by chance."""
        for _ in range(_REPEATS - 1 if first.status == "ok" else 0):
            if not _same(first, *self._fit([stored], repeat)):
                unknown = "they have no seed, so their inputs cannot be checked for changes"
                return unknown if self._may_have_unrecorded_reads(stored) else None
        return "one of them was run again as a check, and its score was different"

    def _fit(self, samples: Sequence[StoredTrial], repeat: Repeat) -> list[Trial]:
        trials, reads = repeat([(each.trial.candidate, each.trial.split) for each in samples])
        merge(self.reads, reads)
        return trials


def _cost(stored: StoredTrial) -> tuple[bool, int, float]:
    """Prefer a real score, then one split for all, so that stages are shared, then a quick fit."""
    trial = stored.trial
    return any(map(math.isnan, _numbers(trial.test_scores))), trial.split, trial.fit_time


def _same(one: Trial, other: Trial) -> bool:
    ours, theirs = ([*_numbers(t.test_scores), *_numbers(t.train_scores)] for t in (one, other))
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=_TOLERANCE) or (math.isnan(a) and math.isnan(b))
        for a, b in zip(ours, theirs, strict=True)
    )


def _numbers(scores: Scores | None) -> list[float]:
    if isinstance(scores, dict):
        return [scores[name] for name in sorted(scores)]
    return [] if scores is None else [scores]
