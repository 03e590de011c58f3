"""What the caller and its workers say to each other about jobs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shmtune.engine.checkpoint.sources import Reads
from shmtune.folds.problem import Hook
from shmtune.folds.stage import Stage
from shmtune.memory import Ticket
from shmtune.records import Params, Trial
from shmtune.shortcuts.contract import Method

Inputs = tuple[tuple[Stage, Ticket], ...]  # the stages that a job reads, in order


class FitOrder(NamedTuple):
    """Fit and score some candidates on one split. Each answers with a `Trial`."""

    job: int
    split: int
    inputs: Inputs
    method: Method
    members: tuple[tuple[int, Params], ...]
    n_threads: int
    hook: Hook | None
    keeps: bool = False  # whether to answer with `Kept` too
    carried: bytes | None = None  # the pickle that the member's earlier fit left
    records: bool = False  # whether a checkpoint wants to know what the job reads


class StageOrder(NamedTuple):
    """Make a stage, which answers with `Made`, or fill one part of what was made."""

    job: int
    split: int
    inputs: Inputs
    stage: Stage
    made: Ticket | None
    part: int
    records: bool = False


Order = FitOrder | StageOrder


class Made(NamedTuple):
    """The worker keeps the parcel until its next call, for the caller to adopt."""

    ticket: Ticket


class Kept(NamedTuple):
    """The bytes of a pickle from which the fit can go on. They last as long as what was `Made`."""

    ticket: Ticket


class Ended(NamedTuple):
    """A job is over. With a `failure`, what it has not answered needs another method."""

    seconds: float
    failure: str | None = None


class Read(NamedTuple):
    """The files and variables that the worker's jobs have read so far."""

    reads: Reads


@dataclass(frozen=True, slots=True)
class RecordedTrial(Trial):
    """A trial that brings the worker's reads along, so that no ending of a search parts them."""

    reads: Reads = field(default_factory=dict)

    @classmethod
    def of(cls, trial: Trial, reads: Reads) -> "RecordedTrial":
        return cls(*trial.__reduce__()[1], reads)  # type: ignore[call-arg]

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordedTrial, (*Trial.__reduce__(self)[1], self.reads)


class Drew(NamedTuple):
    """The job has used NumPy's global generator."""


class Raised(NamedTuple):
    """An exception that ends the search, as it would end scikit-learn's."""

    error: BaseException
    traceback: str
