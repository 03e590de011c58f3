"""The arguments that every search has beyond scikit-learn's."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from shmtune.records import Result


@dataclass(frozen=True)
class Options:
    n_jobs: int | None = None
    on_result: Callable[[Result], object] | None = None
    shortcuts: bool = True
    fit_timeout: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    memory_limit: int | None = None
    metric: str | None = None  # the one of several that a `Result` reports; by default the first
    has_callbacks: bool = False  # scikit-learn's callbacks expect to see every fit
