"""The arguments that every search has beyond scikit-learn's, and what its strategy adds."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from shmtune.records import Result

if TYPE_CHECKING:
    from shmtune.engine.site import Site


class Resource(NamedTuple):
    """A parameter, such as the number of rounds, of which survivors get more."""

    name: str
    grows_until: float  # a candidate with more than this will not come again


@dataclass(frozen=True)
class Options:
    n_jobs: int | None = None
    on_result: Callable[[Result], object] | None = None
    shortcuts: bool = True
    fit_timeout: float | None = None
    time_budget: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    memory_limit: int | None = None
    racing: bool = False
    fits_per_gpu: int | None = None
    site: "Site | None" = None  # None is this machine
    metric: str | None = None  # the one of several that a `Result` reports; by default the first
    has_callbacks: bool = False  # scikit-learn's callbacks expect to see every fit
    title: str = ""
    resource: Resource | None = None
    n_later: int = 0  # candidates that will be proposed while the first ones run
    began: float = field(default_factory=time.monotonic)

    @property
    def open_ended(self) -> bool:
        """Whether jobs are planned bit by bit, so that stages are worth keeping in between."""
        return self.racing or self.resource is not None or self.n_later > 0
