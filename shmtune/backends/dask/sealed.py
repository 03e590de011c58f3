"""How a call from afar enters a worker process: as bytes that name its shared objects.

Both the Dask worker and the process import this, so it needs neither Dask nor the engine.
"""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from shmtune.memory import Ticket
from shmtune.records import Link
from shmtune.workers.surroundings import Surroundings


@dataclass(frozen=True)
class ObjectReference:
    """Stands for a shared object's `Ticket`, which is another on each Dask worker that holds it."""

    name: str
    tickets: ClassVar[Mapping[str, Ticket]]  # of the call that this process is running

    def open(self, private: bool = True) -> Any:
        return self.tickets[self.name].open(private)


@dataclass(frozen=True)
class HostSurroundings:
    """The caller's warning filters, with the Dask worker's path, folder and environment.

    The caller's own paths may mean nothing on this host.
    """

    filters: list[bytes]
    of_host: ClassVar[Surroundings]

    def adopt(self) -> list[Any]:
        return replace(self.of_host, filters=self.filters).adopt()


def unseal(call: bytes, tickets: Mapping[str, Ticket], of_host: Surroundings, link: Link) -> None:
    """Run a pickled function that takes a link."""
    ObjectReference.tickets, HostSurroundings.of_host = tickets, of_host
    pickle.loads(call)(link)


def leave(link: Link) -> None:
    """Let go of the search."""
    from shmtune.engine import execution

    execution.leave(link)
