"""What `shmtune bench --device cuda` needs beyond the benchmark on the CPU."""

import argparse
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

from sklearn.base import clone

from shmtune.cli.search_spec import Search
from shmtune.folds.fitting import is_xgboost
from shmtune.workers.cards import Card, Gauge, NoCards, find_cards

_SAMPLE_GAP = 0.05  # seconds


def cards_for(arguments: argparse.Namespace) -> list[Card]:
    """Without a GPU, XGBoost would fit on the CPU, and the figure would pass for a GPU's."""
    if arguments.device != "cuda":
        if arguments.cupy or arguments.fits_per_gpu:
            raise ValueError("--cupy and --fits-per-gpu need --device cuda")
        return []
    try:
        cards = find_cards()
    except NoCards as why:
        raise ValueError(f"--device cuda found no GPU: {why}") from None
    if find_spec("cupy") is None:
        raise ValueError("--device cuda needs CuPy: pip install 'shmtune[gpu]'")
    return cards


def on_gpu(name: str, search: Search) -> Search:
    if not is_xgboost(search.estimator):
        raise ValueError(f"{name} searches no XGBoost model, so it cannot run with --device cuda")
    return replace(search, estimator=clone(search.estimator).set_params(device="cuda"))


@dataclass(frozen=True)
class AsCupy:
    """Unpickles as a CuPy array, so that only the timed process starts CUDA."""

    values: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module("cupy").array, (self.values,)


class DevicePeak:
    """The most that the cards' free memory falls during a block; None if there are no cards."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards, self._over = cards, threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.nbytes: int | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def _watch(self) -> None:
        with ExitStack() as stack:
            gauges = [stack.enter_context(closing(Gauge(card))) for card in self._cards]
            before = sum(gauge.free() for gauge in gauges)
            while gauges and not self._over.wait(_SAMPLE_GAP):
                self.nbytes = max(self.nbytes or 0, before - sum(gauge.free() for gauge in gauges))
