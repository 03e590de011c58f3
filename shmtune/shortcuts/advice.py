"""Finds the small change that would give a search a shortcut, from the reasons of its refusals."""

import inspect
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from shmtune.estimators import MetaAdapter, adapter_of
from shmtune.folds.problem import Problem
from shmtune.folds.sklearn_private import reads_predictions_only
from shmtune.shortcuts.choose import REFITS, SHORTCUTS, Listed
from shmtune.shortcuts.contract import Candidate, Choice

# Methods that leave each fit of the model itself to its own `fit`.
_PLAIN_FITS = frozenset({"plain", "duplicates", "pipeline", "seeded", "text", "wrapper"})
_LIBRARIES = ("catboost", "imblearn", "lightgbm", "shmtune", "sklearn", "xgboost")

_INSIDE = r"the scorer may (?:look inside|read) .*"
_OWN_SCORER = (
    "the scorer is a function of the estimator. "
    "Name a metric, or pass make_scorer(metric) as scoring"
)
_TRAIN_SCORES = "train scores need a real model here. Set return_train_score=False"

# A pattern for a reason, and the advice, in which `\1` is the pattern's group. The first one wins.
# The tests draw each from the shortcuts, so a reason that is reworded fails there.
_ADVICE = {
    r"the pipeline's memory is set": (
        "the pipeline has a memory. Leave it out: steps are then shared without a cache"
    ),
    r"the pipeline's (\w+) is set": r"the pipeline's \1 is set. Leave it out",
    r"the estimator's verbose is set": "the estimator's verbose is set. Leave it out",
    r"(?:it does not know )?the fit parameter (\w+)(?: is not covered)?": (
        r"the fit parameter \1 is not covered. Leave it out if you can"
    ),
    r"(?!X|a |an )(\w+(?:=.*)?) is not covered": (
        r"\1 is not covered. Leave it at its default if you can"
    ),
    r"it is not known how (\w+)(?:, .*)? acts on the rounds": (
        r"it is not known how \1 acts on the rounds. Leave it out if you can"
    ),
    r"warm_start is set": "warm_start is set. Leave it out: a search starts each fit afresh anyway",
    r"random_state is a generator, not a seed": "random_state is a generator. Pass an integer",
    r"with copy_X=False, .*": "copy_X is False. Leave it at True",
    r"without a learning_rate, CatBoost .*": "CatBoost picks its own learning_rate. Set one",
    r".* on this many rows, unless early_stopping=False": (
        "the estimator stops early by itself. Set early_stopping=False if you can"
    ),
    r"callbacks see every fit": "the search has callbacks. Use on_result instead",
    r"array API dispatch is on": "array_api_dispatch is on. Turn it off for NumPy input",
    r"memory_limit leaves no room .*|.* (?:does|would) not fit in memory": (
        "what the candidates would share does not fit in memory. Raise memory_limit, or free some"
    ),
}


def advise(candidates: Sequence[Candidate], choice: Choice, problem: Problem) -> str | None:
    """Return one line on why most candidates get plain fits, if the user can change that."""
    plain = {
        member
        for group in choice.groups
        if _PLAIN_FITS.issuperset(group.method.name.split("+"))
        for member in group.members
    }
    if 2 * len(plain) <= len(candidates):
        return None
    concerned: dict[str, set[int]] = {}
    for refusal in choice.refusals:
        concerned.setdefault(_bare(refusal.reason), set()).update(
            plain.intersection(refusal.members)
        )
    for pattern, advice in (_ADVICE | _on_real_models(problem)).items():
        found = {reason: m for reason in concerned if (m := re.fullmatch(pattern, reason))}
        if 2 * len(set().union(*(concerned[reason] for reason in found))) >= len(plain):
            most = max(found, key=lambda reason: len(concerned[reason]))
            return f"A shortcut could serve these fits, but {found[most].expand(advice)}."
    if "shortcuts=False" in concerned:
        return None
    subclasses = Counter(
        names for each in candidates if each.index in plain for names in _subclasses(each)
    )
    for (own, parent), count in subclasses.most_common(1):
        if 2 * count >= len(plain):
            return (
                f"A shortcut could serve these fits, but {own} is a subclass, which may fit "
                f"otherwise. Use {parent} itself if you can."
            )
    return None


def _on_real_models(problem: Problem) -> dict[str, str]:
    """Return the advice for shortcuts that make no real model, by who has asked for one."""
    if not reads_predictions_only(problem.scorer):
        return {_INSIDE: _OWN_SCORER}
    return {_INSIDE: _TRAIN_SCORES} if problem.train_scores and not problem.needs_estimator else {}


def _bare(reason: str) -> str:
    """Return a reason without the shortcuts that have passed it on, and without its remedy."""
    return re.sub(r"^(?:\w+: )+|; .*", "", reason)


def _subclasses(candidate: Candidate) -> Iterator[tuple[str, str]]:
    """Yield the name of each part that derives from a class with a shortcut, and that class's."""
    estimator, prefix = candidate.base, ""
    while True:
        kind: type = type(estimator)
        if parent := _parent_with_shortcut(kind):
            yield kind.__name__, parent
        if isinstance(adapter := adapter_of(estimator), MetaAdapter):
            inner: Any = adapter.inner, getattr(estimator, adapter.inner, None)
        elif not (inner := adapter.unwrap(estimator)):
            return
        estimator = candidate.params.get(prefix + inner[0], inner[1])
        prefix += f"{inner[0]}__"


@cache
def _parent_with_shortcut(kind: type) -> str | None:
    if _library(kind) in _LIBRARIES:  # whose own subclasses are other models
        return None
    parent = next((each for each in kind.__mro__ if _library(each) in _LIBRARIES), None)
    if parent is None or inspect.isabstract(parent):
        return None
    stand_in = [Candidate(0, object.__new__(parent), {})]
    listed = (each for name, each in SHORTCUTS.items() if name != "duplicates")
    concerns = any(isinstance(each, Listed) and each.concerns(stand_in) for each in listed)
    return parent.__name__ if concerns or parent.__name__ in REFITS else None


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
