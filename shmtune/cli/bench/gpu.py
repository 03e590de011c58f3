"""What `shmtune bench --device cuda` needs beyond the benchmark on the CPU."""

import argparse
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from sklearn.base import clone

from shmtune.cli.search_spec import SearchSpec
from shmtune.estimators.xgboost import is_xgboost

if TYPE_CHECKING:
    from shmtune.backends.cuda.devices import Gpu

_SAMPLE_GAP = 0.05  # seconds


def gpus_for(arguments: argparse.Namespace) -> list["Gpu"]:
    """Return the GPUs that the command asks for, or raise ValueError.

    Without a GPU, XGBoost would fit on the CPU, and the figure would pass for a GPU's.
    """
    if arguments.device != "cuda":
        if arguments.cupy or arguments.fits_per_gpu:
            raise ValueError("--cupy and --fits-per-gpu need --device cuda")
        return []
    from shmtune.backends.cuda.devices import NoGpu, Survey, find_gpus

    try:
        gpus = find_gpus()
    except NoGpu as why:
        raise ValueError(f"--device cuda found no GPU: {why}") from None
    if find_spec("cupy") is None:
        raise ValueError("--device cuda needs CuPy: pip install 'shmtune[gpu]'")
    if fallback := Survey().xgboost_fallback:
        raise ValueError(fallback)
    return gpus


def on_gpu(name: str, search: SearchSpec) -> SearchSpec:
    """Return the search with its XGBoost model set to fit on a GPU."""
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
    """The most that the GPUs' free memory falls during a block; None if NVML watches none."""

    def __init__(self, gpus: Sequence["Gpu"]) -> None:
        self._gpus, self._over = [gpu for gpu in gpus if gpu.uuid], threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.nbytes: int | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def _watch(self) -> None:
        if not self._gpus:
            return
        from shmtune.backends.cuda.devices import Gauge

        with ExitStack() as stack:
            gauges = [stack.enter_context(closing(Gauge(gpu.uuid))) for gpu in self._gpus]
            before = sum(gauge.free() or 0 for gauge in gauges)
            while not self._over.wait(_SAMPLE_GAP):
                now = sum(gauge.free() or 0 for gauge in gauges)
                self.nbytes = max(self.nbytes or 0, before - now)
