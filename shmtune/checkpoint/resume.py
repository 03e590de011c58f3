"""Ties a search to its checkpoint: which stored trials are its own, and under what keys."""

import math
import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import scipy
import sklearn

from shmtune.checkpoint.checkpoint import Checkpoint, Proposals
from shmtune.checkpoint.conditions import ConditionFinder, Conditions
from shmtune.checkpoint.corrections import Corrections
from shmtune.checkpoint.journal import Journal, PeaksByProcess
from shmtune.checkpoint.provenance import Provenance
from shmtune.checkpoint.sources import Reads, merge
from shmtune.checkpoint.splitting import lasting_splits
from shmtune.checkpoint.validation import Repeat, StoredTrial, TrialValidator
from shmtune.fingerprint.hashing import fingerprint
from shmtune.fingerprint.reach import Reach
from shmtune.folds.fold import Data
from shmtune.folds.problem import Problem, Split
from shmtune.folds.sklearn_private import metric_names
from shmtune.records import Listener, Options, Params, Scores, Trial

_DISPLAY_SETTINGS = "display", "print_changed_only"
_FRAMES = "pandas", "polars", "pyarrow"
_FROM = " @"  # in a trial's key, before the name of its provenance


class Place(Protocol):
    """Describes what a checkpoint needs to know of a search's backend."""

    is_local: bool

    def fingerprint(self, data: Data) -> str: ...

    def key_tags(self, base: Any, params: Params) -> tuple[str, ...]: ...


@contextmanager
def open_checkpoint(
    problem: Problem, options: Options, place: Place, listener: Listener, peaks: PeaksByProcess
) -> Iterator["Resumption"]:
    """Open the file that `options` names, and begin a run in its journal."""
    assert options.checkpoint is not None
    with Checkpoint(options.checkpoint) as checkpoint:
        journal = Journal(checkpoint, problem, options, peaks)
        try:
            resumption = Resumption(checkpoint, journal, problem, options, place, listener)
            try:
                yield resumption
            finally:
                resumption.tell_resumed()
        finally:
            journal.close(peaks)


class Resumption:
    """Restores the stored trials of one search that still hold, and stores its new ones.

    A trial's key covers the data, the estimator, the scorer, the split and the candidate. Its
    provenance covers the rest of what decided it, and `TrialValidator` compares that with the
    present.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        journal: Journal,
        problem: Problem,
        options: Options,
        place: Place,
        listener: Listener,
    ) -> None:
        self._checkpoint, self._journal, self._listener = checkpoint, journal, listener
        data, reach = problem.data, Reach()
        self._metrics = metric_names(problem.scorer)
        unordered = [self._metrics, list(data.fit_params), list(data.score_params)]

        def visit(value: Any) -> None:
            is_unordered = type(value) is dict and list(value) in unordered
            reach.visit(list(value.values()) if is_unordered else value)

        self._data = place.fingerprint(data)
        self._problem = fingerprint(
            self._data,
            (dict(data.fit_params), dict(data.score_params)),
            (problem.estimator, problem.scorer, problem.train_scores, bool(options.shortcuts)),
            {
                name: value
                for name, value in problem.config.items()
                if name not in _DISPLAY_SETTINGS
            },
            (np, scipy, sklearn),  # every fit and score rests on their versions
            *([problem.patience] if problem.patience else []),
            *([problem.predicts] if problem.predicts else []),
            *(["CuPy"] if problem.X_on_device else []),  # a GPU bins its own arrays otherwise
            visit=visit,
        )
        reach.note_parameters(data.fit_params.values())
        holders = {type(each).__module__.partition(".")[0] for each in (data.X, data.y)}
        reach.modules |= holders.intersection(_FRAMES)
        self._finder = ConditionFinder(reach, os.fspath(options.checkpoint or ""))
        self._validator = TrialValidator(is_local=place.is_local)
        self._corrections = Corrections(checkpoint.file, problem)
        self._run = secrets.token_hex(8)
        self._reads: Reads | None = None  # of all fits so far, as any may have filled a cache
        self._saved: dict[Conditions, Provenance] = {}  # with those reads
        self._provenances: dict[str, Provenance] = {}  # of stored trials, by name
        self._told: set[str] = set()
        self._base, self._place, self._options = problem.estimator, place, options
        self._has_predictions = bool(problem.predicts)
        self._n_resumed = 0  # fits of which the user has not yet been told
        self._error_score = problem.error_score
        # A scorer that raises leaves `error_score` in a trial that is otherwise ok. A trial with
        # that score has this after its key, and so is reused only under the same `error_score`.
        self._if_error = f" {fingerprint(problem.error_score)}"
        self._folds: list[str] = []
        self._known: list[dict[str, list[tuple[str, Trial]]]] = []  # by split and key
        self._params: list[Params] = []
        self._candidates: list[str] = []  # their keys
        self._conditions: list[Conditions] = []

    def seed(self, *arguments: object) -> int:
        """Return the seed that every run gets for this data and these arguments."""
        return self._checkpoint.seed(fingerprint(self._data, *arguments))

    def splits(self, make: Callable[[], list[Split]], *arguments: object) -> list[Split]:
        """Return what `make` gives, or the splits of the first run if it draws them unseeded."""
        return lasting_splits(self._checkpoint, make, self._data, *arguments)

    def proposals(self, *arguments: object) -> Proposals:
        """What a search that learns from its scores has proposed, in any run."""
        return Proposals(self._checkpoint, fingerprint(self._problem, *arguments))

    def turn_to(self, splits: Sequence[Split], first: int) -> None:
        """Load what is stored for a new run. Earlier runs have had `first` candidates."""
        self._first = first
        self._folds = [fingerprint(self._problem, *split) for split in splits]
        self._known = [self._load(fold) for fold in self._folds]
        self._provenances = self._checkpoint.file.read(
            "provenance", self._problem, Provenance.decode
        )
        self._params, self._candidates, self._conditions = [], [], []

    def add(
        self, added: Sequence[Params], iteration: int, n_resources: float | None, repeat: Repeat
    ) -> Iterator[Trial]:
        """Take note of the run's next candidates, and yield their stored trials that still hold."""
        members, n_splits = (
            range(len(self._params), len(self._params) + len(added)),
            len(self._folds),
        )
        self._params += added
        for params in added:
            tags = self._place.key_tags(self._base, params)
            self._candidates.append(fingerprint(dict(params), *tags))
            self._conditions.append(self._finder.of(params, self._options.callbacks))
        self._journal.proposed(self._first + members.start, added, iteration, n_splits, n_resources)
        trials = list(self._holding(members, repeat))
        yield from trials
        for objection in sorted(self._validator.objections.keys() - self._told):
            self._listener.note(f"Some stored fits must run again: {objection}.")
            self._told.add(objection)
        self._n_resumed += len(trials)
        # One total, once the checkpoint runs out. A pruned candidate has only some trials.
        if len(trials) < (1 if self._options.n_later else len(added) * n_splits):
            self.tell_resumed()

    def tell_resumed(self) -> None:
        if count := self._n_resumed:
            fits = "1 fit comes" if count == 1 else f"{count} fits come"
            self._listener.note(f"{fits} from the checkpoint.")
        self._n_resumed = 0

    def save(self, trials: Sequence[Trial], reads: Reads | None) -> None:
        """Store the new trials that succeeded, with what their workers have read so far."""
        made = [trial for trial in trials if trial.status == "ok" and trial.method != "resumed"]
        if made and reads is not None:
            self._reads = self._reads or {}
            if merge(self._reads, self._validator.reads) | merge(self._reads, reads):
                self._saved.clear()
        self._checkpoint.save([(self._folds[each.split], self._key(each), each) for each in made])
        if first := self._first:
            trials = [replace(trial, candidate=first + trial.candidate) for trial in trials]
        self._journal.entered(trials)

    def _load(self, fold: str) -> dict[str, list[tuple[str, Trial]]]:
        """Return a fold's trials by key, the newest first, each with its provenance's name."""
        known = defaultdict(list)
        for whole, trial in reversed(self._checkpoint.load(fold).items()):
            key, _, name = whole.partition(_FROM)
            known[key].append((name, trial))
        return dict(known)

    def _holding(self, members: range, repeat: Repeat) -> Iterator[Trial]:
        splits = range(len(self._folds))
        offers = [self._offers(member, split) for split in splits for member in members]
        chosen = self._validator.choose([each for each in offers if each], repeat)
        return (self._whole(stored) for stored in chosen if stored is not None)

    def _whole(self, stored: StoredTrial) -> Trial:
        """Add the trial's predictions, which are large and so are read only if it is used."""
        if not self._has_predictions:
            return stored.trial
        fold, ending = self._folds[stored.trial.split], _FROM + stored.provenance.name
        keys = (stored.key + mark + ending for mark in ("", self._if_error))
        found = (self._checkpoint.held_out(fold, key) for key in keys)
        return replace(stored.trial, held_out=next(filter(None, found), None))

    def _offers(self, candidate: int, split: int) -> list[StoredTrial]:
        """Return the stored trials of one fit, the newest first, less those since corrected."""
        key, now = self._candidates[candidate], self._conditions[candidate]
        offers = []
        for name, trial in self._stored(candidate, split):
            if name in self._provenances:
                offers.append(StoredTrial(trial, key, self._provenances[name], now))
            elif not name and self._corrections.still_holds(trial, self._params[candidate], now):
                offers.append(StoredTrial(trial, key, self._corrections.provenance(now), now))
            elif not offers:
                self._validator.objections["an earlier version of shmtune made them"] = None
        return offers

    def _stored(self, candidate: int, split: int) -> Iterator[tuple[str, Trial]]:
        key, known = self._candidates[candidate], self._known[split]
        for name, trial in (*known.get(key, ()), *known.get(key + self._if_error, ())):
            test, train = map(self._in_order, (trial.test_scores, trial.train_scores))
            placed = replace(trial, candidate=candidate, split=split)
            yield name, replace(placed, test_scores=test, train_scores=train)

    def _in_order(self, scores: Scores | None) -> Scores | None:
        """The same metrics may have been listed in another order when they were stored."""
        if self._metrics is None or not isinstance(scores, dict):
            return scores
        return {name: scores[name] for name in self._metrics}

    def _key(self, trial: Trial) -> str:
        is_suspect = any(map(self._may_be_error, (trial.test_scores, trial.train_scores)))
        key = self._candidates[trial.candidate] + (self._if_error if is_suspect else "")
        return key + _FROM + self._provenance(self._conditions[trial.candidate]).name

    def _provenance(self, conditions: Conditions) -> Provenance:
        """Return the provenance of the fits that end now, which is stored before any of them."""
        if conditions not in self._saved:
            new = Provenance.of(conditions, self._reads, self._run)
            self._checkpoint.record("provenance", self._problem, new.name, new.encoded)
            self._saved[conditions] = new
        return self._saved[conditions]

    def _may_be_error(self, scores: Scores | None) -> bool:
        if isinstance(scores, dict):
            return any(map(self._may_be_error, scores.values()))
        return scores is not None and (scores == self._error_score or math.isnan(scores))
