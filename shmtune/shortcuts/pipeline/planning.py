"""Each distinct start of a pipeline is fitted once a fold; other shortcuts serve the last step.

The candidates' transformers form a tree. Wherever it forks, a stage keeps the rows so far:

    scale ── pca(5) ── [C=1, C=10]        stages: scale, then pca(5); a job for each C
          └─ pca(9) ── [C=1]              stage: scale; the job fits pca(9) itself
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from scipy import sparse
from sklearn import get_config

from shmtune.estimators import adapter_of
from shmtune.folds.fold import Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import count_rows
from shmtune.shortcuts.contract import PLAIN, Candidate, Choose, Declined, Group, Refusal, Setting
from shmtune.shortcuts.draws import Seed, SeedSource
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.footprint import holds_integers
from shmtune.shortcuts.pipeline.branches import Branches, common_heads
from shmtune.shortcuts.pipeline.costs import guess_rows, guess_seconds
from shmtune.shortcuts.pipeline.method import Pipelined
from shmtune.shortcuts.pipeline.prefix import Needs, Prefix
from shmtune.shortcuts.pipeline.steps import (
    TRANSFORMED_PARAMS,
    Step,
    is_pipeline,
    params_under,
    steps_of,
)

Answers = Iterator[Group | Refusal]
Steps = tuple[Step, ...]


@dataclass
class _Node:
    """The candidates that begin with the same transformers."""

    steps: Steps = ()
    members: list[int] = field(default_factory=list)
    children: dict[Hashable, _Node] = field(default_factory=dict)
    ends: list[Candidate] = field(default_factory=list)  # last steps that follow at once

    def below(self) -> Iterator[tuple[Steps, Candidate]]:
        yield from ((self.steps, end) for end in self.ends)
        for child in self.children.values():
            yield from child.below()


def pipeline_groups(choose: Choose, candidates: Sequence[Candidate], setting: Setting) -> Answers:
    equality = EqualityKeys()
    trees: dict[tuple[str, Seed], _Node] = defaultdict(_Node)  # by the path of the last step
    for candidate in (each for each in candidates if is_pipeline(each.base)):
        try:
            steps, last = steps_of(candidate.base, candidate.params)
            _check_fit_params(steps, last, setting)
        except Declined as reason:
            yield Refusal((candidate.index,), str(reason))
            continue
        seed = SeedSource.of(setting).seed_of(candidate.index, candidate.base, candidate.params)
        node = trees[last.path, seed]
        for depth, step in enumerate(steps, start=1):
            if (key := step.key(equality)) not in node.children:
                node.children[key] = _Node(tuple(steps[:depth]))
            node = node.children[key]
            node.members.append(candidate.index)
        node.ends.append(Candidate(candidate.index, last.base, last.params))
    for (path, seed), root in trees.items():
        yield from _Planner(choose, setting, path, seed, equality).shared(root, (), ())


def seconds_saved(groups: Sequence[Group], setting: Setting) -> float:
    """Guess what groups save on one fold. It is infinite if they share more than known steps."""
    seconds: dict[int, float] = {}  # by the address of a stage
    in_plain_fits = 0.0
    for group in groups:
        if not isinstance(group.method, Pipelined) or group.method.inner is not PLAIN:
            return math.inf
        for stage in group.stages:
            if not isinstance(stage, Prefix):
                return math.inf
            seconds[id(stage)] = guess_seconds([step.base for step in stage.steps], setting)
            in_plain_fits += len(group.members) * seconds[id(stage)]
    return in_plain_fits - sum(seconds.values()) if in_plain_fits < math.inf else math.inf


def _check_fit_params(steps: Sequence[Step], last: Step, setting: Setting) -> None:
    for name in setting.fit_params:
        if get_config()["enable_metadata_routing"]:
            raise Declined(f"{name} reaches the steps by metadata routing")
        path, _, own_name = name.rpartition("__")
        if own_name in TRANSFORMED_PARAMS:
            raise Declined(f"the pipeline may transform {own_name}")
        if not steps or all(path != step.path for step in (*steps, last) if not step.resamples):
            raise Declined(f"it is not known where {name} goes")


class _Planner:
    def __init__(
        self, choose: Choose, setting: Setting, last: str, seed: Seed, equality: EqualityKeys
    ) -> None:
        self._choose, self._last, self._equality = choose, last, equality
        self._needs = Needs(setting.train_scores, setting.needs_estimator, setting.memory, seed)
        self._nbytes = _guess_bytes(setting)
        resource = next(iter(params_under(last, {setting.resource or "": None})), None)
        self._bare = replace(setting, resource=resource)
        self._settings: dict[Hashable, Setting] = {}  # each counts y's classes once
        self._behind = replace(
            self._bare,
            X=None,
            fit_params=params_under(last, setting.fit_params),
            memory=max(0, setting.memory - self._nbytes),
        )

    def shared(self, node: _Node, stages: tuple[Stage, ...], run: Steps) -> Answers:
        """Plan a node whose steps are shared: those in `run` have no stage yet."""
        if node.children and 3 * self._nbytes > self._needs.memory:
            members = tuple(end.index for _, end in node.below())
            yield Refusal(members, "memory_limit leaves no room for a transformed fold")
            return
        children = list(node.children.values())
        sharing = [self._recurs(child) for child in children]
        if run and (node.ends or sharing != [True]):
            stages, run = (*stages, self._prefix(run)), ()
        yield from self._ends(node, stages)
        branches, heads = self._branches(children)
        for child, shares, own_heads in zip(children, sharing, heads, strict=True):
            step = child.steps[-1]._replace(heads=own_heads)
            before = (*stages, *branches) if own_heads else stages
            if shares:
                yield from self.shared(child, before, (*run, step))
                continue
            for steps, end in child.below():
                yield from self._alone(steps, end, before, (step, *steps[len(child.steps) :]))

    def _ends(self, node: _Node, stages: tuple[Stage, ...]) -> Answers:
        if node.ends:
            choice = self._choose(node.ends, self._setting_after(node.steps))
            yield from choice.refusals
            gaining = (group for group in choice.groups if stages or group.method is not PLAIN)
            ends = {end.index: end for end in node.ends}
            yield from (self._wrapped(group, ends[group.members[0]], stages) for group in gaining)

    def _alone(
        self, steps: Steps, end: Candidate, stages: tuple[Stage, ...], own: Steps
    ) -> Answers:
        choice = self._choose([end], self._setting_after(steps))
        yield from choice.refusals
        (group,) = choice.groups
        if group.method is not PLAIN:
            yield self._wrapped(group, end, (*stages, self._prefix(own, only=end.index)))
        elif stages:
            yield self._wrapped(group, end, stages, own)
        else:
            yield Refusal((end.index,), "it shares its first step with no other candidate")

    def _wrapped(
        self, group: Group, first: Candidate, stages: tuple[Stage, ...], own: Steps = ()
    ) -> Group:
        if stages and not group.stages:  # a stage's time includes that of its readers
            bases = [*(step.base for step in own), first.base]
            stages[-1].seconds += len(group.members) * guess_seconds(bases, self._bare)
        method = Pipelined(group.method, self._last, self._needs, own)
        # A stage slices the fold for itself, once: gathering it first would only add a copy.
        slices_X = group.slices_X and not stages
        if own and adapter_of(first.base).memory_factor < 3:  # or its plain fit needs more
            group = replace(group, scratch=3 * self._nbytes)  # as for a stage that fits them
        return replace(group, method=method, stages=(*stages, *group.stages), slices_X=slices_X)

    def _setting_after(self, steps: Steps) -> Setting:
        if not steps:
            return self._bare
        bases = [step.base for step in steps]
        n_train, is_timed = (
            guess_rows(bases, self._bare),
            guess_seconds(bases, self._bare) < math.inf,
        )
        predicts_other_rows = self._needs.train_scores and any(
            step.resamples or step.has_own_fit_transform() for step in steps
        )
        if (key := (n_train, is_timed, predicts_other_rows)) not in self._settings:
            self._settings[key] = replace(
                self._behind,
                n_train=n_train,
                knows_width=is_timed,
                needs_estimator=self._needs.estimators or predicts_other_rows,
            )
        return self._settings[key]

    def _prefix(self, steps: Steps, only: int | None = None) -> Prefix:
        key = (self._last, self._needs.seed, only, *(step.key(self._equality) for step in steps))
        n_rows = guess_rows([step.base for step in steps], self._bare)
        nbytes = self._nbytes * n_rows // max(self._bare.n_train, 1)
        sizes = nbytes, 3 * nbytes
        prefix = Prefix(steps, self._last, self._needs, key, *sizes)
        prefix.seconds = guess_seconds([step.base for step in steps], self._bare)
        prefix.lasting = only is None and not any(step.heads for step in steps)
        return prefix

    def _branches(
        self, children: Sequence[_Node]
    ) -> tuple[tuple[Stage, ...], list[tuple[int, ...]]]:
        if self._needs.estimators:  # a joiner with replays in it is not for a scorer's eyes
            return (), [() for _ in children]
        heads, chosen = common_heads([child.steps[-1] for child in children], self._equality)
        needs = self._needs._replace(estimators=True)  # for the names of their columns
        stage = Branches(
            list(heads.values()), needs, (needs.seed, *heads), self._nbytes, 3 * self._nbytes
        )
        return (stage,), chosen

    def _recurs(self, node: _Node) -> bool:
        """Candidates yet to come will also have a step that the search leaves as it is."""
        return len(node.members) > 1 or (self._bare.open_ended and not node.steps[-1].params)


def _guess_bytes(setting: Setting) -> int:
    """Guess X's size in floats, or twice that for train scores. What is made is measured."""
    if setting.X is None:  # inside a wrapper, behind other transformers
        return 8 * (setting.n_train + setting.n_test) * setting.n_columns
    nbytes = count_bytes(setting.X)
    if holds_integers(setting.X) and not sparse.issparse(setting.X):
        nbytes = 8 * count_rows(setting.X) * setting.n_columns
    return nbytes * (2 if setting.train_scores else 1)
