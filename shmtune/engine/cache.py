"""The stages of each fold that are in shared memory, being made, or still wanted."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from shmtune.engine.messages import Inputs
from shmtune.folds.stage import Stage


class Held(Protocol):
    """A `Parcel`, or the caller's record of one that another host holds."""

    @property
    def ticket(self) -> Any: ...

    @property
    def nbytes(self) -> int: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class Entry:
    """One stage on one fold."""

    stage: Stage
    split: int
    before: tuple[Entry, ...]  # the earlier links of its chain
    wanted: int = 0  # unfinished fit jobs with it in their chain
    readers: int = 0  # running jobs
    begun: bool = False
    unfilled: int = 0
    parcel: Held | None = None
    parts: list[int] = field(default_factory=list)  # that no worker has been given
    kills: int = 0
    suspicion: int = 0  # as a job's
    failed: bool = False  # until its last reader leaves; then it may be tried afresh

    @property
    def ready(self) -> bool:
        return self.parcel is not None and not self.unfilled and not self.failed

    @property
    def lasting(self) -> bool:
        return all(link.stage.lasting for link in (*self.before, self))

    @property
    def nbytes(self) -> int:
        return self.stage.nbytes if self.parcel is None else self.parcel.nbytes


def read_by(chain: tuple[Entry, ...]) -> tuple[Entry, ...]:
    """The links that work at the end of a chain needs: none before the last to replace X."""
    if not chain:
        return chain
    first = max((i for i, entry in enumerate(chain) if entry.stage.replaces_X), default=0)
    return chain[first:]


def inputs(entries: tuple[Entry, ...]) -> Inputs:
    return tuple((entry.stage, entry.parcel.ticket) for entry in entries if entry.parcel)


class Cache:
    """Owns the parcels."""

    def __init__(self, n_kept: int = 0) -> None:
        """Up to `n_kept` lasting stages stay after their last reader, for jobs planned later."""
        self._n_kept = n_kept
        self._entries: dict[Hashable, Entry] = {}
        self._alive: dict[Entry, None] = {}  # least recently used first

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self._alive)

    @property
    def n_cheap(self) -> int:
        return sum(entry.stage.cheap for entry in self._alive)

    def chain(self, stages: tuple[Stage, ...], split: int, planning: int) -> tuple[Entry, ...]:
        chain: tuple[Entry, ...] = ()
        for stage in stages:
            key = (chain[-1] if chain else split, stage.key, None if stage.lasting else planning)
            if key not in self._entries:
                self._entries[key] = Entry(stage, split, chain)
            chain = (*chain, self._entries[key])
        return chain

    def begin(self, entry: Entry) -> None:
        entry.begun = True
        self._alive[entry] = None

    def made(self, entry: Entry, parcel: Held) -> None:
        entry.parcel, entry.unfilled = parcel, entry.stage.n_parts
        entry.parts = list(reversed(range(entry.stage.n_parts)))

    def read(self, entries: tuple[Entry, ...]) -> None:
        for entry in entries:
            entry.readers += 1
            self._alive[entry] = self._alive.pop(entry)

    def tidy(self, entries: tuple[Entry, ...]) -> None:
        for entry in entries:
            if entry.readers or (entry.wanted and not entry.failed):
                continue
            if entry.failed or not (self._n_kept and entry.ready and entry.lasting):
                self.evict(entry)
        if len(self._alive) > self._n_kept > 0:
            spare = [entry for entry in self._alive if not entry.wanted and not entry.readers]
            for entry in spare[: -self._n_kept]:
                self.evict(entry)

    def evictable(self, pinned: Collection[Entry]) -> Iterator[Entry]:
        """Cheap ones first. Jobs run in cycles over the folds, so then the most recently used."""
        idle = [e for e in self._alive if e.ready and not e.readers and e not in pinned]
        yield from (entry for entry in idle if entry.stage.cheap)
        costly = [entry for entry in reversed(idle) if not entry.stage.cheap]
        yield from sorted(costly, key=lambda entry: entry.wanted > 0)

    def evict(self, entry: Entry) -> None:
        if entry.parcel is not None:
            entry.parcel.close()
        entry.parcel, entry.begun, entry.unfilled, entry.parts = None, False, 0, []
        entry.failed = False
        self._alive.pop(entry, None)

    def close(self) -> None:
        for entry in list(self._alive):
            self.evict(entry)
