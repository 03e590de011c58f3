"""Each distinct start of a pipeline is fitted once a fold; other shortcuts serve the last step.

The candidates' transformers form a tree. Wherever it forks, a stage keeps the rows so far:

    scale ── pca(5) ── [C=1, C=10]        stages: scale, then pca(5); a job for each C
          └─ pca(9) ── [C=1]              stage: scale; the job fits pca(9) itself

A vectoriser of texts is not fitted at all: the stages of `shortcuts.text` take its place.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassifierMixin

from shmtune.estimators import adapter_of
from shmtune.folds.fitting import own_params
from shmtune.folds.fold import Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import count_rows
from shmtune.shortcuts.contract import PLAIN, Candidate, Choose, Declined, Group, Refusal, Setting
from shmtune.shortcuts.draws import Seed, SeedSource
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.footprint import holds_integers
from shmtune.shortcuts.pipeline.branches import Branches, Head, common_heads
from shmtune.shortcuts.pipeline.costs import VECTORISERS, Costs, guess_rows
from shmtune.shortcuts.pipeline.method import Pipelined
from shmtune.shortcuts.pipeline.prefix import Needs, Prefix
from shmtune.shortcuts.pipeline.repeating import may_draw
from shmtune.shortcuts.pipeline.steps import (
    TRANSFORMED_PARAMS,
    Step,
    branches_of,
    is_pipeline,
    params_under,
    steps_of,
)

if TYPE_CHECKING:
    from shmtune.shortcuts.text.planning import TextPlanner, Vectoriser

Answers = Iterator[Group | Refusal]
Steps = tuple[Step, ...]
Stages = tuple[Stage, ...]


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
    costs = Costs(setting, equality)
    for (path, seed), root in trees.items():
        yield from _Planner(choose, setting, path, seed, equality, costs).shared(root, (), ())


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
            seconds[id(stage)] = stage.own_seconds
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
            raise Declined(f"the fit parameter {name} is not for a step that can be shared")


class _Planner:
    def __init__(
        self,
        choose: Choose,
        setting: Setting,
        last: str,
        seed: Seed,
        equality: EqualityKeys,
        costs: Costs,
    ) -> None:
        self._choose, self._last, self._equality, self._costs = choose, last, equality, costs
        self._needs = Needs(setting.train_scores, setting.needs_estimator, setting.memory, seed)
        self._nbytes = _guess_bytes(setting)
        self._n_terms = 0  # a guess at the columns behind a vectoriser
        self._is_growing = setting.resource is not None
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
            yield Refusal(members, "memory_limit leaves no room for a transformed fold; raise it")
            return
        children = list(node.children.values())
        texts = self._texts(node)
        goes_on = len(children) == 1 and self._recurs(children[0]) and not (node.ends or texts)
        if run and (not goes_on or self._is_worth_keeping(node.steps, run)):
            stages, run = (*stages, self._prefix(node.steps, run)), ()
        yield from self._ends(node, stages)
        if texts:
            yield from self._behind_vectorisers(children, texts, stages)
            children = [child for child in children if not texts.served(child.steps[-1])]
        branches, heads = self._branches(children, texts)
        for child, own_heads in zip(children, heads, strict=True):
            step = child.steps[-1]._replace(heads=tuple(own_heads))
            before = branches if own_heads else ()
            if texts and (served := self._text_heads(step, own_heads, texts)):
                step = step._replace(heads=(*own_heads, *served))
                before = texts.around(before, served)
                n_terms = sum(map(texts.count_columns, served.values()))
                planner = self._holding(self._nbytes + before[-1].nbytes, n_terms)
                yield from map(texts.named, planner._child(child, step, (*stages, *before), ()))
            else:
                yield from self._child(child, step, (*stages, *before), run)

    def _child(self, child: _Node, step: Step, stages: Stages, run: Steps) -> Answers:
        if self._recurs(child):
            yield from self.shared(child, stages, (*run, step))
            return
        for steps, end in child.below():
            yield from self._alone(steps, end, stages, (step, *steps[len(child.steps) :]))

    def _texts(self, node: _Node) -> TextPlanner | None:
        """Return a planner for the vectorisers that come next, alone or in a joiner's branch."""
        steps: list[tuple[Step, Any]] = []
        if "sklearn.feature_extraction.text" in sys.modules and "text" not in self._bare.excluded:
            for child in node.children.values():
                branches = () if self._needs.estimators else branches_of(child.steps[-1])
                steps += [(child.steps[-1], None), *((b[0], of) for b, of in branches if b)]
        if not any(type(step.base).__name__ in VECTORISERS for step, _ in steps):
            return None
        from shmtune.shortcuts.text.planning import TextPlanner

        X = None if node.steps else self._bare.X
        return TextPlanner(steps, X, self._bare, self._needs, self._equality)

    def _behind_vectorisers(
        self, children: Sequence[_Node], texts: TextPlanner, stages: Stages
    ) -> Answers:
        """Plan the children whose step `texts` serves. Variants are planned as their first."""
        families: dict[tuple[Hashable, int, Hashable], list[_Node]] = defaultdict(list)
        for child in children:
            yield from texts.refusals(child.steps[-1], None, child.members)
            if vectoriser := texts.served(child.steps[-1]):
                key, size = texts.family(vectoriser)
                families[key, size, self._outline(child)].append(child)
        for (_, size, _), family in families.items():
            size = size if len(family) > 1 and self._repeats_itself(family[0]) else 1
            for start in range(0, len(family), size):
                variants = family[start : start + size]
                own = texts.stages([each.steps[-1] for each in variants], self._last)
                served = filter(None, (texts.served(each.steps[-1]) for each in variants))
                n_terms = max(map(texts.count_columns, served))
                planner = self._holding(own[-1].nbytes // len(variants), n_terms)
                answers = list(map(texts.named, planner.shared(variants[0], (*stages, *own), ())))
                members = [[end.index for _, end in each.below()] for each in variants]
                yield from texts.for_variants(answers, own[-1], members)

    def _outline(self, node: _Node) -> Hashable:
        """Return a key that nodes share if the same steps follow them, in the same order."""
        equality, depth = self._equality, len(node.steps)
        return tuple(
            (*(s.key(equality) for s in steps[depth:]), equality.of_estimator(end.base, end.params))
            for steps, end in node.below()
        )

    def _repeats_itself(self, node: _Node) -> bool:
        """Tell whether all that follows the node comes out the same on the same rows."""
        if self._needs.estimators or self._is_growing:
            return False  # a scorer may look at the limits, and a warm start needs its own job
        try:
            return not any(
                may_draw(
                    [*(s.build() for s in steps[len(node.steps) :]), end.estimator], sys.maxsize
                )
                for steps, end in node.below()
            )
        except Exception:  # a plain fit says what is wrong
            return False

    def _text_heads(
        self, joiner: Step, heads: Mapping[int, Head], texts: TextPlanner
    ) -> dict[int, Vectoriser]:
        """Number the vectorisers that begin a joiner's branches and none of its `heads`."""
        taken = {head.steps[0].path for head in heads.values()}
        branches = () if self._needs.estimators else branches_of(joiner)
        found = [texts.served(b[0], of) for b, of in branches if b and b[0].path not in taken]
        return {-1 - number: each for number, each in enumerate(found) if each}

    def _holding(self, nbytes: int, n_terms: int) -> _Planner:
        """Return a planner for what follows vectorisers, which make more of a fold than X tells."""
        planner = copy(self)
        planner._nbytes, planner._n_terms = nbytes, n_terms
        return planner

    def _ends(self, node: _Node, stages: tuple[Stage, ...]) -> Answers:
        if node.ends:
            choice = self._choose(node.ends, self._setting_after(node.steps))
            yield from choice.refusals
            gaining = (group for group in choice.groups if stages or group.method is not PLAIN)
            ends = {end.index: end for end in node.ends}
            for group in gaining:
                yield self._wrapped(group, node.steps, ends[group.members[0]], stages)

    def _alone(
        self, steps: Steps, end: Candidate, stages: tuple[Stage, ...], own: Steps
    ) -> Answers:
        choice = self._choose([end], self._setting_after(steps))
        yield from choice.refusals
        (group,) = choice.groups
        if group.method is not PLAIN:
            prefix = self._prefix(steps, own, only=end.index)
            yield self._wrapped(group, steps, end, (*stages, prefix))
        elif stages:
            yield self._wrapped(group, steps, end, stages, own)
        else:
            yield Refusal((end.index,), "it shares its first step with no other candidate")

    def _wrapped(
        self, group: Group, steps: Steps, first: Candidate, stages: Stages, own: Steps = ()
    ) -> Group:
        if stages and not group.stages:  # a stage's time includes that of its readers
            whole = (*steps, Step(self._last, first.base, own_params(first.params)))
            stages[-1].seconds += len(group.members) * self._seconds(whole, len(own) + 1)
        method = Pipelined(group.method, self._last, self._needs, own)
        # A stage slices the fold for itself, once: gathering it first would only add a copy.
        slices_X = group.slices_X and not stages
        if own and adapter_of(first.base).memory_factor < 3:  # or its plain fit needs more
            group = replace(group, scratch=3 * self._nbytes)  # as for a stage that fits them
        if self._n_terms and group.method is PLAIN:
            group = replace(group, scratch=self._bytes_on_terms(first.base))
        return replace(group, method=method, stages=(*stages, *group.stages), slices_X=slices_X)

    def _bytes_on_terms(self, model: Any) -> int:
        """Guess a plain fit's memory behind a vectoriser: some tables of classes by terms."""
        n_outputs = self._bare.n_classes if isinstance(model, ClassifierMixin) else 1
        return 3 * adapter_of(model).memory_factor * self._nbytes + 24 * n_outputs * self._n_terms

    def _setting_after(self, steps: Steps) -> Setting:
        if not steps:
            return self._bare
        n_train = guess_rows([step.base for step in steps], self._bare)
        n_columns = self._costs.of(steps).n_columns
        predicts_other_rows = self._needs.train_scores and any(
            step.resamples or step.has_own_fit_transform() for step in steps
        )
        if (key := (n_train, n_columns, predicts_other_rows)) not in self._settings:
            self._settings[key] = replace(
                self._behind,
                n_train=n_train,
                n_columns=n_columns or self._bare.n_columns,
                knows_width=n_columns is not None,
                needs_estimator=self._needs.estimators or predicts_other_rows,
            )
        return self._settings[key]

    def _prefix(self, so_far: Steps, steps: Steps, only: int | None = None) -> Prefix:
        """Return the stage that fits `steps`, which are the last of those `so_far`."""
        key = (self._last, self._needs.seed, only, *(step.key(self._equality) for step in steps))
        n_rows = guess_rows([step.base for step in steps], self._bare)
        nbytes = self._nbytes * n_rows // max(self._bare.n_train, 1)
        sizes = nbytes, 3 * nbytes
        seconds = self._seconds(so_far, len(steps))
        prefix = Prefix(steps, self._last, self._needs, key, seconds, *sizes)
        prefix.seconds = seconds
        prefix.lasting = only is None and not any(step.heads for step in steps)
        if prefix.lasting:
            prefix.made_from = steps, self._last, self._needs.train_scores, self._needs.estimators
        return prefix

    def _branches(
        self, children: Sequence[_Node], texts: TextPlanner | None
    ) -> tuple[Stages, list[dict[int, Head]]]:
        """Return the stage for the heads that joiners have in common, and each one's by number."""
        if self._needs.estimators:  # a joiner with replays in it is not for a scorer's eyes
            return (), [{} for _ in children]

        def is_wanted(head: Head) -> bool:
            return not (
                texts and len(head.steps) == 1 and texts.served(head.steps[0], head.columns)
            )

        joiners = [child.steps[-1] for child in children]
        heads, chosen = common_heads(joiners, self._equality, is_wanted)
        needs = self._needs._replace(estimators=True)  # for the names of their columns
        listed = list(heads.values())
        stage = Branches(listed, needs, (needs.seed, *heads), self._nbytes, 3 * self._nbytes)
        stage.seconds = 0.0  # it does a part of the work for which each joiner is charged
        return (stage,), [{number: listed[number] for number in own} for own in chosen]

    def _is_worth_keeping(self, so_far: Steps, run: Steps) -> bool:
        """Tell whether the run is slow, and a later call may differ in the step after it."""
        return self._bare.remembers and self._seconds(so_far, len(run)) == math.inf

    def _seconds(self, steps: Steps, n_last: int) -> float:
        return sum(self._costs.of(steps).seconds[-n_last:])

    def _recurs(self, node: _Node) -> bool:
        """Candidates yet to come will also have a step that the search leaves as it is."""
        is_open = self._bare.open_ended or self._bare.remembers
        return len(node.members) > 1 or (is_open and not node.steps[-1].params)


def _guess_bytes(setting: Setting) -> int:
    """Guess X's size in floats, or twice that for train scores. What is made is measured."""
    if setting.X is None:  # inside a wrapper, behind other transformers
        return 8 * (setting.n_train + setting.n_test) * setting.n_columns
    nbytes = count_bytes(setting.X)
    if holds_integers(setting.X) and not sparse.issparse(setting.X):
        nbytes = 8 * count_rows(setting.X) * setting.n_columns
    return nbytes * (2 if setting.train_scores else 1)
