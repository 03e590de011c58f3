"""Builds the search that a command's options describe."""

import math
from argparse import Namespace
from typing import Any

import shmtune
from shmtune.cli.arguments import DEFAULT_PATIENCE, budget_of, races
from shmtune.cli.estimators import check_names, under_own_names
from shmtune.cli.preparing import STEP
from shmtune.estimators import (
    EnsembleAdapter,
    adapter_of,
    final_prefix,
    final_step,
    rounds_parameter,
)
from shmtune.search import early_stopping

_ENDLESS = 10_000  # candidates, for a search that its budget ends
_HALVING_CANDIDATES = 81
_HALVING_ROUNDS = 810


def choose_space(
    estimator: Any, whole: Any, given: dict[str, Any] | None, fixed: dict[str, Any]
) -> dict[str, Any]:
    """Return the user's space, or else the ready one less the parameters that are fixed.

    It uses the names of `whole`, which is the estimator or the pipeline put around it.
    """
    prefix = "" if whole is estimator else f"{STEP}__"
    if given is not None:
        check_names(estimator, given, "--space")
        given = under_own_names(estimator, given)
        if both := given.keys() & fixed.keys():
            raise ValueError(f"{min(both)} is in both --set and --space. Leave it out of one.")
        return {prefix + name: values for name, values in given.items()}
    try:
        space = shmtune.default_space(whole)
    except (ValueError, TypeError):
        kind = type(final_step(estimator)).__name__
        raise ValueError(
            f"shmtune has no default search space for {kind}. Give one with --space FILE."
        ) from None
    for name in fixed:
        space.pop(prefix + name, None)
    return space


def make_search(arguments: Namespace, whole: Any, space: dict[str, Any], **shared: Any) -> Any:
    """Return the unfitted search of the chosen strategy.

    `shared` holds the arguments that come from the table, such as `cv`.
    """
    strategy, n_iter = arguments.strategy, arguments.n_iter
    shared |= {
        "n_jobs": arguments.workers,
        "fit_timeout": arguments.fit_timeout,
        "time_budget": budget_of(arguments),
        "checkpoint": arguments.checkpoint,
        "memory_limit": arguments.memory_limit,
        "racing": races(arguments),
        "refit": False,
    }
    rounds = _rounds_name(whole, space)
    if strategy in ("halving", "hyperband"):
        return _by_resource(arguments, whole, space, rounds, shared)
    patience = shared["early_stopping_rounds"] = _patience(arguments, space, rounds)
    if patience and rounds and rounds not in space and not _is_fixed(arguments, rounds):
        space[rounds] = [_ceiling(whole, rounds)]
    if strategy == "grid":
        _check_grid(space)
        return shmtune.GridSearchCV(whole, space, **shared)
    n_iter = n_iter or _ENDLESS
    if all(isinstance(values, list) for values in space.values()):
        n_iter = min(n_iter, math.prod(map(len, space.values())))
    kind = shmtune.BayesSearchCV if strategy == "bayes" else shmtune.RandomizedSearchCV
    return kind(whole, space, n_iter=n_iter, random_state=arguments.seed, **shared)


def _by_resource(
    arguments: Namespace, whole: Any, space: dict[str, Any], rounds: str | None, shared: Any
) -> Any:
    """Boosters get more rounds from one iteration to the next, and others more rows."""
    shared |= {
        "random_state": arguments.seed,
        "early_stopping_rounds": arguments.early_stopping_rounds or None,
    }
    if rounds is not None:
        given, ends = space.pop(rounds, None), [_HALVING_ROUNDS]
        if arguments.space and given is not None:
            ends = given if isinstance(given, list) else [int(given.support()[1])]
        elif _is_fixed(arguments, rounds):
            ends = [whole.get_params()[rounds]]
        if not all(type(end) is int and end > 0 for end in ends):
            raise ValueError(f"{rounds.removeprefix(f'{STEP}__')} takes whole numbers from 1 up.")
        shared |= {"resource": rounds, "max_resources": max(ends)}
        if rounds not in whole.get_params():  # where a search looks for its resource
            whole.set_params(**{rounds: max(ends)})
    if arguments.strategy == "hyperband":
        return shmtune.HyperbandSearchCV(whole, space, **shared)
    n_candidates = arguments.n_iter or _HALVING_CANDIDATES
    shared["return_train_score"] = False
    return shmtune.HalvingRandomSearchCV(
        whole, space, n_candidates=n_candidates, min_resources="exhaust", **shared
    )


def _rounds_name(whole: Any, space: dict[str, Any]) -> str | None:
    """The parameter that counts boosting rounds, if every candidate's can be stopped."""
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    try:
        early_stopping.check(whole, [{name: one} for name in lists for one in lists[name]], {})
    except ValueError:
        return None
    adapter, prefix = adapter_of(final_step(whole)), final_prefix(whole)
    aliases = adapter.rounds_aliases if isinstance(adapter, EnsembleAdapter) else ()
    searched = (prefix + alias for alias in aliases if prefix + alias in space)
    return next(searched, rounds_parameter(whole))


def _patience(arguments: Namespace, space: dict[str, Any], rounds: str | None) -> int | None:
    """A user who gives the rounds means those rounds, unless also giving a patience."""
    if arguments.early_stopping_rounds is not None:
        return arguments.early_stopping_rounds or None
    if rounds is None or (arguments.space and rounds in space) or _is_fixed(arguments, rounds):
        return None
    return DEFAULT_PATIENCE


def _is_fixed(arguments: Namespace, name: str) -> bool:
    names = {setting.partition("=")[0].strip() for setting in arguments.set}
    return bool({name, name.removeprefix(f"{STEP}__")} & names)


def _ceiling(whole: Any, rounds: str) -> int:
    return max(shmtune.default_space(whole)[rounds])


def _check_grid(space: dict[str, Any]) -> None:
    for name, values in space.items():
        if not isinstance(values, list):
            raise ValueError(
                f"A grid needs a list of values for {name.removeprefix(f'{STEP}__')!r}, not a "
                "range. Give it one in --space, or use another --strategy."
            )
