"""Puts a run's journal together again from its entries."""

from dataclasses import dataclass, field
from typing import Any, Literal

from shmtune.checkpoint.file import CheckpointFile
from shmtune.checkpoint.journal import process_identity, process_place
from shmtune.checkpoint.journal_values import TRIAL_FIELDS, Plain, decode_entry


@dataclass(frozen=True)
class RunHeading:
    """Says which search a run was, when it began, and in which process."""

    key: str
    title: str
    scorer: str
    metric: str | None
    began: float  # seconds since the epoch
    pid: int
    process: list[str] | None
    family: list[str] | None  # in a blend, the key that its searches share and this one's name

    def state(self) -> Literal["running", "killed", "running or killed"]:
        """Return what became of a run whose journal is not closed.

        Only its own host and container can see its process.
        """
        if self.process is None or self.process[:-1] != process_place():
            return "running or killed"
        return "running" if process_identity(self.pid) == self.process else "killed"


@dataclass
class RunLog:
    """Holds a run's candidates and trials, as far as its journal has them."""

    params: list[dict[str, Plain]] = field(default_factory=list)
    resources: list[Plain] = field(default_factory=list)
    n_splits: int = 0
    trials: dict[str, list[Any]] = field(default_factory=lambda: {n: [] for n in TRIAL_FIELDS})
    memory: dict[str, dict[str, int]] = field(default_factory=dict)
    is_closed: bool = False


def read_runs(reader: CheckpointFile) -> list[RunHeading]:
    """Return the heading of each run in the checkpoint, oldest first."""
    if not reader.scopes("run"):
        return []
    names = "title", "scorer", "metric", "began", "pid", "process", "family"
    headings: dict[str, Any] = reader.read("run", "", decode_entry)
    return [RunHeading(key, *map(heading.get, names)) for key, heading in headings.items()]


def read_log(reader: CheckpointFile, run: RunHeading) -> RunLog:
    """Join a run's entries into one log, which has the latest trial of each fit."""
    log = RunLog()
    for entry in reader.read("entry", run.key, decode_entry).values():
        for proposal in entry["proposals"]:
            log.params += proposal["params"]
            log.resources += [proposal["resource"]] * len(proposal["params"])
            log.n_splits = max(log.n_splits, proposal["n_splits"])
        for name, column in log.trials.items():
            column += entry["trials"][name]
        log.memory = entry.get("memory", log.memory)
        log.is_closed = entry.get("closed", False)
    # A race may take a pruning back, and then the later trial counts.
    fits = zip(log.trials["candidate"], log.trials["split"], strict=True)
    latest = sorted({fit: row for row, fit in enumerate(fits)}.values())
    log.trials = {name: [each[row] for row in latest] for name, each in log.trials.items()}
    return log
