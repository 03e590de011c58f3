"""A search that has no GPU says so once, and keeps its scores apart from a GPU's."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from shmtune.engine.cards.wishes import find_wishes
from shmtune.records import Params
from shmtune.workers.cards import NoCards, find_cards

_XGBOOST_SAYS = r".*(No visible GPU is found|Device is changed from GPU to CPU)"


def denied_a_gpu(base: Any, candidates: Sequence[Params]) -> set[int]:
    """The candidates that ask in vain. A CPU samples and rounds otherwise, so its scores differ."""
    try:
        if wishes := find_wishes(base, candidates):
            find_cards()
    except NoCards:
        return set(wishes)
    return set()


@contextmanager
def told_of_no_gpu() -> Iterator[None]:
    """Unlike `catch_warnings`, this need not nest with the blocks that it is opened in."""
    warnings.filterwarnings("ignore", _XGBOOST_SAYS, UserWarning)
    added = warnings.filters[0]
    try:
        yield
    finally:
        with suppress(ValueError):
            warnings.filters.remove(added)  # type: ignore[attr-defined]


@contextmanager
def telling_of_no_gpu(why: str) -> Iterator[None]:
    warnings.warn(why, UserWarning, stacklevel=1)
    with told_of_no_gpu():
        yield
