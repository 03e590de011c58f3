"""Runs a search's GPU jobs in the cards' slots, and its other jobs beside them."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from shmtune.engine.budget import Budget
from shmtune.engine.cards.crew import CardCrew
from shmtune.engine.cards.sizing import Share
from shmtune.engine.cards.station import Station
from shmtune.engine.crew import TICK
from shmtune.engine.global_random import callers_seed
from shmtune.engine.local import LocalRunner, check_room
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Pair
from shmtune.engine.scheduler import Scheduler
from shmtune.engine.serving import Brief
from shmtune.engine.shipping import share_problem
from shmtune.memory import Parcel
from shmtune.workers.cards import VISIBLE, Gauge
from shmtune.workers.keeper.caller import Keeper
from shmtune.workers.surroundings import Surroundings


class CardRunner:
    """Neither kind of worker starts before its first job."""

    def __init__(self, charge: Charge, plan: Plan) -> None:
        self._gpus, self._n_slots = charge.grouper.gpus, sum(plan.gpu_slots)
        self._n_host = plan.n_workers - self._n_slots
        # Each crew minds its own workers' memory, so the two divide the room beside the data.
        room = max(0, charge.limit - charge.grouper.data_bytes)
        hosts = room * self._n_host // plan.n_workers
        others = room - hosts if self._n_host else 0
        self._charge = replace(charge, limit=charge.limit - hosts)
        self._host = LocalRunner(replace(charge, limit=charge.limit - others), plan)
        self._scheduler = Scheduler(charge, replace(plan, n_threads=1) if self._n_host else plan)
        self._crew: CardCrew | None = None
        self._resources = ExitStack()

    @property
    def plan(self) -> Plan:
        return self._host.plan.with_reasons(list(self._scheduler.setbacks))

    @property
    def busy(self) -> bool:
        return self._cards_busy or self._host.busy

    @property
    def hungry(self) -> bool:
        if self._host.busy and not self._host.hungry:
            return False
        if self._n_slots == 1:  # waiting for each answer makes a search repeatable
            return not self._cards_busy
        return self._scheduler.n_waiting < self._n_slots

    def queue(self, pairs: Sequence[Pair]) -> None:
        on_cards = [pair for pair in pairs if self._gpus.in_slot(pair[0])]
        if on_cards:
            self._crew = self._crew or self._start()
            self._scheduler.queue(on_cards)
        if len(on_cards) < len(pairs):
            self._host.queue([pair for pair in pairs if not self._gpus.in_slot(pair[0])])

    def step(self) -> None:
        # While one crew is waited for, the other's finished workers have nothing to do.
        patience = TICK / 10 if self._cards_busy and self._host.busy else TICK
        if self._crew is not None and self._cards_busy:
            self._crew.step(patience)
        if self._host.busy:
            self._host.step(patience)

    def close(self) -> None:
        with closing(self._host), closing(self._scheduler.cache):
            self._resources.close()

    @property
    def _cards_busy(self) -> bool:
        return self._scheduler.n_waiting > 0 or (self._crew is not None and self._crew.busy)

    def _start(self) -> CardCrew:
        charge, stack = self._charge, self._resources
        check_room(charge)
        # Processes first: they import their libraries while the data is copied.
        stations = [self._station(share) for share in self._gpus.shares]
        budget = Budget(charge.limit, cautious=charge.options.memory_limit is not None)
        crew = CardCrew(charge, self._scheduler, budget, stations, self._indices())
        stack.enter_context(closing(crew))
        problem = self._share([station.keeper for station in stations if station.keeper])
        rows, here = stack.enter_context(Parcel(list(charge.splits))), Surroundings.here()
        for station in stations:
            own = replace(
                here, environment=here.environment | {VISIBLE: station.share.card.selector}
            )
            name = station.keeper.name if station.keeper else uuid.uuid4().hex
            surroundings = stack.enter_context(Parcel(own)).ticket
            station.brief = Brief(surroundings, problem.ticket, rows.ticket, callers_seed(), name)
        crew.brief(stations[0].brief, problem.nbytes + rows.nbytes)
        charge.listener.phase("fitting")
        return crew

    def _station(self, share: Share) -> Station:
        charge, card, room = self._charge, share.card, share.fold_bytes
        keeper = None
        if room is not None:  # it stays for the next runner, as when halving takes more rows
            start = partial(Keeper, card.selector, room)
            keeper = charge.holdings.once(("keeper", card.uuid), lambda: closing(start()))
        gauge = self._resources.enter_context(closing(Gauge(card)))
        return Station(share, keeper, gauge, measures=charge.options.fits_per_gpu is None)

    def _indices(self) -> range:
        """After those of the CPU's workers, which later candidates may yet need."""
        plan = self._host.plan
        first = plan.n_host_workers if self._n_host or self._charge.options.open_ended else 0
        most = self._n_slots if self._n_host else self._gpus.cores // plan.n_threads
        return range(first, first + max(most, self._n_slots))

    def _share(self, keepers: Sequence[Keeper]) -> Parcel:
        """A keeper gets X alone, without the user's classes. It is the problem's own copy of X."""
        charge, problem = self._charge, self._charge.problem
        pulse = partial(charge.listener.beat, -1)
        charge.listener.phase("sharing")
        if keepers:
            matrix = charge.holdings.once("X", partial(Parcel, problem.data.X, pulse)).ticket
            problem = replace(problem, data=replace(problem.data, X=matrix.open(private=False)))
            for keeper in keepers:
                keeper.keep(matrix)
        return charge.holdings.once("problem", partial(share_problem, problem, pulse))
