"""Runs a grid's stages and jobs on one fold, and sets their measured bytes beside their guesses."""

import ctypes
import gc
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import loky
import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid

from shmtune.folds.fitting import Builder
from shmtune.folds.fold import Data, Fold
from shmtune.folds.problem import count_columns
from shmtune.folds.scoring import quickened
from shmtune.memory import SharedObject
from shmtune.records import no_progress
from shmtune.shortcuts import first_use
from shmtune.shortcuts.cached_predictor import CachedPredictor, Side
from shmtune.shortcuts.choose import choose
from shmtune.shortcuts.contract import Candidate, Setting
from shmtune.workers.child import ENVIRONMENT


class Footprint(NamedTuple):
    what: str
    guess: int | None
    measured: int


@contextmanager
def measuring_process():
    """Yield a function that makes a call where its peak does not depend on the calls before it.

    By default glibc comes to serve large arrays from the heap, where the holes that others have
    left decide how many pages they touch. With a fixed threshold each gets a map of its own.
    """
    variables = ENVIRONMENT | {"MALLOC_MMAP_THRESHOLD_": str(128 << 10)}
    with loky.ProcessPoolExecutor(1, initializer=_warm_up, env=variables) as executor:
        yield lambda *call, **options: executor.submit(*call, **options).result()


def _warm_up():
    """Pay what a worker pays once, and no job: for the kernels, and for BLAS's buffers."""
    warnings.simplefilter("ignore")
    first_use.COMPILE_SECONDS = 0.0
    for module in first_use.KERNELS.values():
        import_module(module).compile_kernels()
    square = np.ones((1000, 1000))
    linalg.blas.dgemm(1, square, square @ square)


def _status(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


@contextmanager
def private_peak() -> Iterator[list[int]]:
    """Leaves in the list how far resident memory rose, less the shared and mapped pages added."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    start, mapped, peak = _status("VmRSS"), _status("RssShmem") + _status("RssFile"), []
    yield peak
    added = _status("RssShmem") + _status("RssFile") - mapped
    peak.append(_status("VmHWM") - start - added)


def footprints(base, grid, X, y, scoring=None, weighted=False, **changes):
    """Return the method of the group with the largest candidates, and that group's footprints."""
    np.random.seed(0)
    gc.collect()
    gc.freeze()  # so that the collections below are quick
    rows = np.arange(len(y))
    fit_params = {"sample_weight": 1.0 + rows % 3} if weighted else {}
    data, split = Data(X, y, fit_params, {}), (rows[rows % 5 > 0], rows[::5])
    options = {"needs_estimator": False, "train_scores": False, "memory": 2**40} | changes
    options["per_class"] = scoring in ("neg_log_loss", "roc_auc_ovr")
    setting = Setting(X, y, fit_params, *map(len, split), count_columns(X), 1, **options)
    params = list(ParameterGrid(grid))
    groups = choose([Candidate(at, base, each) for at, each in enumerate(params)], setting).groups
    group = max(groups, key=lambda group: (len(group.members), group.members))
    found, shared_objects = [], []

    def fold_so_far():
        fold = Fold(data, *split, base)
        for stage, shared_object in zip(group.stages, shared_objects, strict=False):
            fold = stage.apply(shared_object.ticket.open(), fold)
        return fold

    try:
        for stage in group.stages:
            with private_peak() as peak:
                fold = fold_so_far()
                made = stage.make(fold, no_progress)
                for part in range(stage.n_parts):
                    stage.fill(made, part, fold, no_progress)
                shared_objects.append(SharedObject(made))
            del made, fold
            found.append(
                Footprint(f"{stage.label} nbytes", stage.nbytes, shared_objects[-1].nbytes)
            )
            found.append(Footprint(f"{stage.label} scratch", stage.scratch, peak[0]))
        estimators = [Builder(base).build(params[member], 1) for member in group.members]
        scorer = quickened(check_scoring(base, scoring))
        with private_peak() as peak:
            fold = fold_so_far()
            fold.keeps = setting.resource is not None
            for fitted in group.method.fit(estimators, fold, no_progress):
                _score(scorer, fitted.model, fitted.fold or fold, setting.train_scores)
        found.append(Footprint("job", group.scratch, peak[0]))
    finally:
        for shared_object in shared_objects:
            shared_object.close()
    return group.method.name, found


def _score(scorer, model, fold, train_scores):
    is_cached = isinstance(model, CachedPredictor)
    scorer(model, Side.TEST if is_cached else fold.X_test, fold.y_test)
    if train_scores:
        scorer(model, Side.TRAIN if is_cached else fold.X_train, fold.y_train)


def rows_of(n_rows, n_columns, *, classes=0, targets=0, form="float64"):
    """Return a seeded table, whose classes each occur on both sides of the split."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns))
    y = X[:, :1] + random.standard_normal((n_rows, max(targets, 1)))
    if classes:
        y = (np.arange(n_rows) // 5 % classes)[:, None] + np.zeros(y.shape, int)
    forms = {
        "float64": lambda: X,
        "float32": lambda: X.astype(np.float32),
        "bytes": lambda: (X > 0).astype(np.uint8),
        "tied": lambda: X.round(),
        "frame": lambda: pd.DataFrame(X),
        "sparse": lambda: sparse.csr_matrix(np.where(X > 1, X, 0)),
        "gaps": lambda: np.where(X > 2, np.nan, X),
    }
    return forms[form](), y if targets else y[:, 0]
