"""One search's, or one load's, hold on a cluster. Closing it releases all that it has there."""

from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, Self, TypeVar

from shmtune.records import Activity, Pulse, no_pulse
from shmtune.workers.cluster.calls import Call
from shmtune.workers.cluster.depot import Cargo, Depot
from shmtune.workers.cluster.partitions import Progress
from shmtune.workers.cluster.relay import News
from shmtune.workers.cluster.roster import Member, Roster, is_loss
from shmtune.workers.cluster.station import Gone, Staffing
from shmtune.workers.cluster.wire import Wire

T = TypeVar("T")

ATTEMPTS = 3  # at work whose worker leaves, as Dask allows by default
NO_SLOTS = Staffing(0, "", b"")


class Session:
    def __init__(
        self,
        client: Any,
        note: Callable[[str], None],
        staffing: Staffing = NO_SLOTS,
        most_slots: int | None = None,
    ) -> None:
        self.wire = Wire(client)
        self.roster = Roster(self.wire, staffing, most_slots, note)
        self.depot = Depot(self.roster)

    def __enter__(self) -> Self:
        try:
            self.roster.open()
        except BaseException:
            self.roster.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.depot.close()
        self.roster.close()

    def members(self) -> list[Member]:
        """At least one."""
        while not self.roster.members:
            self.roster.look()
        return list(self.roster.members.values())

    def largest_host(self, among: Callable[[str], bool] = lambda _: False) -> list[Member]:
        """The one with the most slots, among those that pass the test if any does."""
        self.members()
        hosts = self.roster.hosts.values()
        return max(hosts, key=lambda host: (among(host[0].host), sum(m.n_slots for m in host)))

    def finish(
        self,
        work: Callable[[Progress], Coroutine[Any, Any, T]],
        needs: Sequence[Member],
        pulse: Pulse = no_pulse,
    ) -> T:
        """Wait for work that counts bytes. Raises Gone if a worker's leaving has spoilt it."""
        count = [0, 0]

        def progress(done: int, total: int) -> None:
            count[:] = done, total

        def tick() -> None:
            if count[1]:
                pulse(Activity.BYTES, *count)

        try:
            return self.roster.finish(self.wire.start(work(progress)), needs, tick)
        except Exception as error:
            if not is_loss(error):
                raise
        self.roster.recount()
        raise Gone

    def call(
        self, sealed: bytes, cargos: Sequence[Cargo], pulse: Pulse
    ) -> Generator[News, None, None]:
        """Make one call on the largest host, and yield its news. Raises Gone as `finish` does."""
        while True:
            host = self.largest_host(lambda key: all(self.depot.has(each, key) for each in cargos))
            member = host[0]
            done = sum(self.depot.bring(cargo, {member.host: host}) for cargo in cargos)
            if all(self.depot.has(cargo, member.host) for cargo in cargos):
                break
            pulse(Activity.BYTES, done, sum(cargo.nbytes for cargo in cargos))
            self.roster.look()
        call = Call(self, member, sealed, cargos, {})
        try:
            while True:
                self.roster.look()
                for news in call.news():
                    if news.ending and news.ending.how in ("left", "missing"):
                        raise Gone
                    yield news
                    if news.ending:
                        return
        finally:
            call.cancel()


def persevere(work: Callable[[], T], doing: str) -> T:
    """Dask repeats a lost task, but not work that depends on what one worker held."""
    for _ in range(ATTEMPTS):
        try:
            return work()
        except Gone:
            continue
    raise RuntimeError(
        f"Workers left the cluster {ATTEMPTS} times while {doing}. Their logs say why; the usual "
        "cause is a worker's memory limit."
    )
