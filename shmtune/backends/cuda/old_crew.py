"""A crew whose workers each see one card. It minds the cards' memory and their keepers.

CUDA reads CUDA_VISIBLE_DEVICES once and holds memory until its process ends, so these slots are
new, and none outlives the search.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from shmtune.engine import serving
from shmtune.engine.budget import Budget
from shmtune.engine.cards.station import Station
from shmtune.engine.cards.wishes import for_one_card
from shmtune.engine.crew import TICK, Crew, Worker
from shmtune.engine.jobs import FitJob, Job
from shmtune.engine.messages import Ended, FitOrder, Order, Raised
from shmtune.engine.runner import Charge
from shmtune.engine.scheduler import Scheduler
from shmtune.folds.device_faults import is_out_of_device_memory, may_spoil_context
from shmtune.memory.usage import format_bytes
from shmtune.records import Activity, Trial
from shmtune.shortcuts.gpu.xgboost import OnCard
from shmtune.workers.lending import LENDER
from shmtune.workers.ring import Beat
from shmtune.workers.slot import Slot

TELLING_ROUNDS = 10  # by then, a booster has binned its rows and holds what its trees need


class _CardFull(Exception):
    """A job has run out of device memory, and may have more on another try."""


class CardCrew(Crew):
    def __init__(
        self,
        charge: Charge,
        scheduler: Scheduler,
        budget: Budget,
        stations: Sequence[Station],
        indices: range,
    ) -> None:
        """`indices` numbers the workers. Cards with room to spare get more until it is used up."""
        super().__init__(charge, scheduler, 0, budget)
        self._charge, self._stations, self._most = charge, stations, len(indices)
        self._first = indices.start
        self._station_of: dict[Worker, Station] = {}
        self._spoilt: set[Worker] = set()
        self._displaced: dict[Job, list[Station]] = defaultdict(list)  # whose slots a job has cost
        self._last_tries: dict[Job, Station] = {}
        for station in stations:
            for _ in range(station.share.n_slots):
                self._hire(station)

    @property
    def n_slots(self) -> int:
        return len(self._workers)

    def step(self, patience: float = TICK) -> None:
        super().step(patience)
        if any(station.starting for station in self._stations) and not self.busy:
            time.sleep(patience)

    def _new_slot(self) -> Slot:
        return LENDER.borrow_new(serving.__name__)

    def _wind_up(self, worker: Worker) -> bool:
        keeper = self._station_of[worker].keeper
        if keeper is None or not keeper.dead:
            super()._wind_up(worker)
        return False

    def _dispatch(self) -> None:
        for station in self._stations:
            self._mind_keeper(station)
        idle = [worker for worker in self._workers if not worker.jobs]
        while idle and self._scheduler.n_waiting:
            worker = min(idle, key=lambda each: len(self._running(self._station_of[each])))
            idle.remove(worker)
            self._offer(worker, self._station_of[worker])

    def _offer(self, worker: Worker, station: Station) -> None:
        forced = not self.busy and not station.starting
        # One at a time, as a fault of the card would fail the rest of a batch.
        jobs = self._scheduler.take(partial(self._excess, worker), forced, batched=False)
        if not jobs:
            return
        if worker in self._spoilt:
            self._renew(worker)
        if station.measuring and isinstance(jobs[0], FitJob):
            station.begin_measuring()
        self._give(worker, jobs, station.brief)

    def _excess(self, taker: Worker, job: Job, adds: int) -> int | None:
        station = self._station_of[taker]
        fitting = any(isinstance(other, FitJob) for other in self._running(station))
        if isinstance(job, FitJob) and (station.starting or (station.measuring and fitting)):
            return None
        return super()._excess(taker, job, adds)

    def _order(self, job: Job, number: int) -> Order:
        order, wishes = super()._order(job, number), self._charge.grouper.gpus.wishes
        if not isinstance(order, FitOrder):
            return order
        members = ((at, {**params, **for_one_card(wishes[at])}) for at, params in order.members)
        return order._replace(members=tuple(members))

    def _look(self) -> None:
        super()._look()
        for station in self._stations:
            station.sample(self._peaks, self._charge.grouper.data_bytes)

    def _attend(self, worker: Worker) -> None:
        station = self._station_of[worker]
        self._mind_keeper(station)  # first: once it is dead, no answer can be trusted
        if not worker.jobs:
            return
        try:
            super()._attend(worker)
        except _CardFull:
            self._make_room(worker, station)

    def _handle(self, worker: Worker, message: object) -> None:
        job, error, station = worker.job, _error_in(message), self._station_of[worker]
        if job is not None and is_out_of_device_memory(error):
            self._begin(worker, time.monotonic())
            if len(self._staff(station)) > 1 or job not in self._last_tries:
                raise _CardFull
            self._make_amends(job)
            if isinstance(message, Raised) and self._charge.problem.error_score != "raise":
                self._fail(worker, job, message.traceback)
                return
        if may_spoil_context(error):
            self._spoilt.add(worker)
        super()._handle(worker, message)
        if (
            station.measuring
            and isinstance(job, FitJob)
            and isinstance(message, Ended)
            and not error
        ):
            self._resize(station, job)

    def _beat(self, worker: Worker, beat: Beat) -> None:
        super()._beat(worker, beat)
        job, station = worker.job, self._station_of[worker]
        telling = beat.activity == Activity.ROUNDS and beat.done >= TELLING_ROUNDS
        if station.measuring and telling and isinstance(job, FitJob):
            self._resize(station, job)

    def _fail(self, worker: Worker, job: Job, error: str) -> None:
        """Slicing or scoring has found no memory, which costs this fit and not the search."""
        for member in job.members if isinstance(job, FitJob) else ():
            super()._handle(worker, Trial(member, job.split, "failed", error=error))
        super()._handle(worker, Ended(0.0))

    def _resize(self, station: Station, job: FitJob) -> None:
        need, fitting = station.end_measuring(self._charge.grouper.gpus.unseen_bytes(job.group))
        unused = [worker for worker in self._staff(station) if not worker.jobs]
        for worker in sorted(unused, key=lambda worker: worker.served)[
            : max(0, len(self._staff(station)) - fitting)
        ]:
            self._dismiss(worker)
        waiting = self._scheduler.n_waiting + self._charge.options.n_later
        while len(self._staff(station)) < fitting and self.n_slots < min(self._most, waiting):
            self._hire(station)
        self._tell(station, f"{station.name}: a fit was measured at {format_bytes(need)}")

    def _make_room(self, worker: Worker, station: Station) -> None:
        """Queue the job again, for a card with one slot fewer, or else with nothing else on it."""
        job, station.measuring = worker.jobs[0][1], False
        self._requeue(worker)
        if len(self._staff(station)) > 1:
            self._dismiss(worker)
            self._displaced[job].append(station)
        else:
            self._renew(worker)
            self._last_tries[job] = station
            needs_keeper = isinstance(job, FitJob) and isinstance(job.group.method, OnCard)
            if station.keeper is not None and not needs_keeper:
                station.keeper.suspend("a fit needed its memory")
        self._listener.note(self._tell(station, f"{station.name} ran out of memory"))

    def _make_amends(self, job: Job) -> None:
        """A job that fails on an empty card says nothing of the others. Give back what it cost."""
        for station in self._displaced.pop(job, ()):
            self._hire(station)
            self._tell(station, f"A fit is too large for {station.name} even alone")
        if (keeper := self._last_tries[job].keeper) is not None:
            keeper.resume()

    def _mind_keeper(self, station: Station) -> None:
        if (keeper := station.keeper) is None:
            return
        keeper.look()
        if keeper.dead:
            for worker in self._staff(station):
                if worker.served:  # it may have the keeper's memory mapped
                    self._requeue(worker)
                    self._renew(worker)
            keeper.replace()
            self._scheduler.setbacks[text := f"The keeper of {station.name} died."] = None
            self._listener.note(f"{text} Its fits run again.")
        if keeper.failure is not None:
            self._scheduler.setbacks[f"{station.name} has no keeper: {keeper.failure}."] = None

    def _requeue(self, worker: Worker) -> None:
        if (job := worker.job) is not None and worker.begun:
            self._listener.end(worker.index, None)
            if isinstance(job, FitJob):
                job.work = replace(job.work, n_jobs=1)
                self._listener.expect([job.work], 0, self.n_slots)
        self._scheduler.unstarted([job for _, job in worker.jobs])
        worker.jobs.clear()

    def _renew(self, worker: Worker) -> None:
        self._spoilt.discard(worker)
        super()._renew(worker)

    def _hire(self, station: Station) -> None:
        taken = {worker.index for worker in self._workers}
        index = next(index for index in count(self._first) if index not in taken)
        self._workers.append(worker := Worker(index, self._new_slot()))
        self._station_of[worker] = station

    def _dismiss(self, worker: Worker) -> None:
        self._workers.remove(worker)
        LENDER.discard(worker.slot)

    def _staff(self, station: Station) -> list[Worker]:
        return [worker for worker in self._workers if self._station_of[worker] is station]

    def _running(self, station: Station) -> list[Job]:
        return [worker.job for worker in self._staff(station) if worker.job]

    def _tell(self, station: Station, why: str) -> str:
        text = f"{why}, so it gets {len(self._staff(station))} slot(s)."
        self._scheduler.setbacks[text] = None
        return text


def _error_in(message: object) -> str:
    if isinstance(message, Raised):
        return message.traceback
    if isinstance(message, Trial):
        return message.error or ""
    return message.failure or "" if isinstance(message, Ended) else ""
