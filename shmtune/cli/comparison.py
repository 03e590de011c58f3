"""Times one search on shmtune and on scikit-learn, and checks that they agree."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from loky import cpu_count
from sklearn import model_selection

import shmtune
from shmtune.cli.bench.fresh_process import Fit, Run, run_fresh
from shmtune.cli.bench.gpu import AsCupy, DevicePeak
from shmtune.cli.search_spec import SearchSpec, ShortSearch, sample
from shmtune.report.wording import COMPILING

if TYPE_CHECKING:
    from shmtune.backends.cuda.devices import Gpu

_BRIEF = 20.0  # seconds; a search this short is cheap to time twice, and its sample is noisy
_MOST_ON_ONE_GPU = 4  # scikit-learn puts every fit on the first GPU, which more would overfill


@dataclass(frozen=True)
class Comparison:
    """Holds the times, memory and agreement of one search on shmtune and on scikit-learn.

    The fields are the keys of a workload in `shmtune bench --json`. Memory is in bytes.
    """

    rows: int
    columns: int
    candidates: int
    splits: int
    refit: bool
    ratio: float
    seconds: float
    peak_pss: int
    first_progress_seconds: float | None  # None if the search was too short to write a line
    methods: dict[str, int]
    peer_seconds: float
    peer_peak_pss: int
    peer_workers: int
    peer_threads: int
    agree: bool
    same_winner: bool
    largest_difference: float | None  # None if one side has a NaN where the other has a score
    tolerance: float
    peak_device: int | None = None  # of all GPUs together; None without a GPU
    peer_peak_device: int | None = None


def compare(
    search: SearchSpec, X: Any, y: Any, gpus: Sequence["Gpu"] = (), cupy: bool = False
) -> Comparison:
    """Run each side in a fresh process, timing `fit` with worker start-up and no compilation.

    With `cupy`, both are given X as a CuPy array, which is uploaded before the clock starts.
    """
    cores, (rows, columns) = cpu_count(), X.shape
    most_jobs = min(cores, _MOST_ON_ONE_GPU) if gpus else cores
    short = sample(search, X, y, n_fits=most_jobs)
    _say("warming the compile cache on a short sample; the first time, kernels compile now")
    if not gpus:
        _compile_for(short)
    if cupy:
        X, short = AsCupy(X), short._replace(X=AsCupy(short.X))
    run_fresh([(short.search.build(shmtune), short.X, short.y)])
    with DevicePeak(gpus) as device:
        ours = _time_shmtune((search.build(shmtune), X, y))
    settings = [search.peer_jobs] if search.peer_jobs else _promising_jobs(short, most_jobs)
    peers = {jobs: _time_peer(search, X, y, jobs, gpus) for jobs in settings}
    jobs, (peer, peer_device) = min(
        peers.items(), key=lambda item: item[1][0].outcomes[0]["seconds"]
    )
    workers = jobs if jobs > 0 else max(cores + 1 + jobs, 1)
    mine, theirs = ours.outcomes[0], peer.outcomes[0]
    difference = _largest_difference(mine["scores"], theirs["scores"])
    same_winner = mine["winner"] == theirs["winner"]
    return Comparison(
        rows=rows,
        columns=columns,
        candidates=len(mine["scores"][0]),
        splits=len(mine["scores"]),
        refit=search.refit,
        ratio=theirs["seconds"] / mine["seconds"],
        seconds=mine["seconds"],
        peak_pss=ours.peak_pss,
        first_progress_seconds=_first_progress(ours),
        methods=mine["methods"],
        peer_seconds=theirs["seconds"],
        peer_peak_pss=peer.peak_pss,
        peer_workers=workers,
        peer_threads=max(cores // workers, 1),
        agree=same_winner and difference is not None and difference <= search.tolerance,
        same_winner=same_winner,
        largest_difference=difference,
        tolerance=search.tolerance,
        peak_device=device.nbytes,
        peer_peak_device=peer_device,
    )


def _compile_for(short: ShortSearch) -> None:
    """Planning a short search starts the compile of the kernels that it lacks."""
    from shmtune.compiled import cache

    short.search.build(shmtune).plan(short.X, short.y)
    cache.wait_for_background()


def _time_shmtune(fit: Fit) -> Run:
    _say("timing shmtune")
    run = run_fresh([fit])
    if any(COMPILING in line for _, line in run.lines):
        _say("that run compiled kernels that the sample had not needed; timing it again")
        return run_fresh([fit])
    return run


def _time_peer(
    search: SearchSpec, X: Any, y: Any, jobs: int, gpus: Sequence["Gpu"]
) -> tuple[Run, int | None]:
    _say(f"timing scikit-learn with n_jobs={jobs}")
    # joblib gives each worker its share of the threads, and the refit keeps them all.
    with DevicePeak(gpus) as device:
        run = run_fresh([(search.build(model_selection, n_jobs=jobs), X, y)])
    return run, device.nbytes


def _promising_jobs(short: ShortSearch, cores: int) -> list[int]:
    """The `n_jobs` whose sample predicts the shortest search, and the runner-up if it is brief."""
    settings = sorted({max(cores >> halvings, 1) for halvings in range(4)} | {1})
    if len(settings) == 1:
        return settings
    _say(f"trying scikit-learn on a short sample with n_jobs in {settings}")
    # Each setting runs twice, because only the first run starts workers and imports libraries.
    searches = [short.search.build(model_selection, n_jobs=jobs) for jobs in settings]
    run = run_fresh([(search, short.X, short.y) for search in searches for _ in range(2)])
    cold, warm = np.reshape([outcome["seconds"] for outcome in run.outcomes], (-1, 2)).T
    predicted = cold + (short.scale - 1) * warm
    return [settings[i] for i in np.argsort(predicted)[: 2 if predicted.min() < _BRIEF else 1]]


def _largest_difference(ours: Any, theirs: Any) -> float | None:
    ours, theirs = np.array(ours), np.array(theirs)
    differ = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    largest = float(np.abs(ours[differ] - theirs[differ]).max(initial=0.0))
    return largest if np.isfinite(largest) else None


def _first_progress(run: Run) -> float | None:
    titles = ("GridSearchCV(", "RandomizedSearchCV(")
    times = (at - run.outcomes[0]["began"] for at, line in run.lines if line.startswith(titles))
    return next(times, None)


def _say(text: str) -> None:
    print(f"  {text}", file=sys.stderr)
