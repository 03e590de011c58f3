"""Which candidates ask for a GPU, by a `device` parameter anywhere in their estimator."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shmtune.records import Params

Wish = dict[str, str]  # such as {"model__device": "cuda:1"}

_NAMES = ("device", "device_type")
_GPU = re.compile(r"(cuda|gpu)(?::(\d+))?")
_SIMPLE = frozenset({type(None), bool, int, float, np.int64, np.float64})


def find_wishes(base: Any, candidates: Sequence[Params]) -> dict[int, Wish]:
    """By candidate, for those that have one. Most searches have none, and must learn it quickly."""
    own = dict(_inner(base, ""))
    values = {
        (name, id(value)): value
        for params in candidates
        for name, value in params.items()
        if type(value) not in _SIMPLE
    }
    if not own and not any(any(_asks(name, value)) for (name, _), value in values.items()):
        return {}
    wishes = {index: _wish(own, params) for index, params in enumerate(candidates)}
    return {index: wish for index, wish in wishes.items() if wish}


def ordinals(wish: Wish) -> set[int | None]:
    """None stands for any card."""
    return {int(value.partition(":")[2]) if ":" in value else None for value in wish.values()}


def for_one_card(wish: Wish) -> Wish:
    """The changes that fit the wish to a slot, which sees its own card alone."""
    return {name: f"{v.partition(':')[0]}:0" for name, v in wish.items() if ":" in v}


def _wish(own: Wish, params: Params) -> Wish:
    wish = dict(own)
    for name in sorted(params, key=len):  # a step is set before its own parameters are
        wish = {path: v for path, v in wish.items() if not f"{path}__".startswith(f"{name}__")}
        wish.update(_asks(name, params[name]))
    return wish


def _asks(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if _is_gpu(name, value):
        yield name, str(value)
    else:
        yield from _inner(value, f"{name}__")


def _inner(estimator: Any, prefix: str) -> Iterator[tuple[str, str]]:
    if hasattr(estimator, "get_params") and not isinstance(estimator, type):
        params = estimator.get_params().items()
        yield from ((prefix + name, str(value)) for name, value in params if _is_gpu(name, value))


def _is_gpu(name: str, value: Any) -> bool:
    return name.rpartition("__")[2] in _NAMES and _GPU.fullmatch(str(value)) is not None
