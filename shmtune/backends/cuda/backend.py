"""The backend for a search that may use GPUs. It is the local one with a second queue.

Candidates that ask for a GPU run in that queue's workers, and the others beside them on the cores.
Nothing is asked of the driver until a candidate does ask.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from shmtune.backends.cuda import xgboost
from shmtune.backends.cuda.devices import AS_NAMED, Gauge, Gpu, Survey, confirm_xgboost
from shmtune.backends.cuda.problem import DeviceProblem, to_host
from shmtune.backends.cuda.requests import RequestFinder, Requests, for_one_gpu
from shmtune.backends.cuda.server import DataServer
from shmtune.backends.cuda.sizing import CONTEXT_BYTES, Allotment, GpuDemand, allot, can_serve
from shmtune.backends.cuda.workers import GpuInUse, GpuQueue, GpuWorker, serve_xgboost
from shmtune.backends.cuda.xgboost import OnGpu, Source
from shmtune.backends.local import LocalBackend, LocalPool
from shmtune.engine import execution
from shmtune.engine.backend import Backend, WorkerPool
from shmtune.engine.context import RunContext
from shmtune.engine.execution import Brief, FitOrder, Order
from shmtune.engine.grouping import Pair
from shmtune.engine.jobs import JobQueue, make_jobs
from shmtune.engine.plan import Plan, Size, size
from shmtune.estimators import GpuRequest
from shmtune.folds.problem import Problem
from shmtune.memory import SharedObject
from shmtune.memory.shared_object import is_on_device
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts.choose import SHORTCUTS, choose, offer
from shmtune.shortcuts.contract import Candidate, Choice, Group, RefitOptions, Setting
from shmtune.workers.machine import VISIBLE_GPUS, Machine, count_asked
from shmtune.workers.supervisor import Worker

NO_WORKERS = "The GPUs get no workers: each fit uses the GPU that it names."
_XGBOOST_SAYS = r".*(No visible GPU is found|changed from GPU to CPU|not compiled with CUDA)"

Arguments = tuple[Any, Any, dict[str, Any]]


def on_gpu(
    backend: Backend, arguments: Arguments, given: tuple[Any, Any] | None
) -> tuple[Backend, Arguments, tuple[Any, Any] | None, Callable[..., Problem]]:
    """Return the fields of a `Placement` for a search that may use a GPU. A cluster is kept.

    CuPy arrays are copied to the host, where splitters, fingerprints and other GPUs need them.
    """
    X, y, params = arguments
    fetched = to_host(X), to_host(y), {name: _fetch(value) for name, value in params.items()}
    backend = CudaBackend() if backend.is_local else backend
    if not is_on_device(X):
        return backend, fetched, given, DeviceProblem
    make_problem = partial(DeviceProblem, X_on_device=True, y_on_device=is_on_device(y))
    return backend, fetched, (X, y), make_problem


class CudaBackend(LocalBackend):
    """The data is in this process, and the workers use this machine's GPUs and cores."""

    def __init__(self) -> None:
        self._survey = Survey()

    def pool(self, context: RunContext) -> WorkerPool:
        return CudaPool(context, self._survey)

    def key_tags(self, base: Any, params: Params) -> tuple[str, ...]:
        """Mark a candidate that asks in vain. A CPU samples and rounds otherwise than a GPU."""
        return ("no GPU",) if self._asks_in_vain(base, params) else ()

    def refit(
        self,
        estimator: Any,
        options: RefitOptions,
        problem: Problem,
        given: Any,
        on_progress: ProgressCallback,
    ) -> None:
        with _no_gpu() if self._asks_in_vain(estimator, {}) else nullcontext():
            super().refit(estimator, options, problem, given, on_progress)

    def _asks_in_vain(self, base: Any, params: Params) -> bool:
        return any(map(self._survey.lack, RequestFinder(base).of(params).values()))


class CudaPool(LocalPool):
    """A `LocalPool` with a queue for the GPUs' workers. Neither kind starts before its first job.

    If the fits run in the calling process, that queue stays empty.
    """

    def __init__(self, context: RunContext, survey: Survey) -> None:
        super().__init__(context)
        self.gpu_jobs: GpuQueue = self.new_queue(GpuQueue)
        self._survey, self._finder = survey, RequestFinder(context.problem.estimator)
        self._requests: dict[int, Requests] = {}  # by candidate, for those that may use a GPU
        self._n_read = 0
        self._absence: str | None = None  # the warning, if a GPU is asked for in vain
        self._has_xgboost = False  # whether any of XGBoost's fits are to use a GPU
        self._is_confirmed = False  # whether XGBoost is known to see one in this process
        self._visible: list[Gpu] = []
        self._gpus: list[Gpu] = []  # those that may get workers
        self._allotments: list[Allotment] = []
        self._source = Source.HOST
        n_bytes, fits_per_gpu = self.grouper.data_bytes, context.options.fits_per_gpu
        fit_bytes = CONTEXT_BYTES + 2 * n_bytes
        self._gpu_demand = GpuDemand(fits_per_gpu, fit_bytes, n_bytes, len(context.splits))

    def choose(self, candidates: Sequence[Candidate], setting: Setting) -> Choice:
        """Offer each kind of candidate apart, so that no group has both."""
        self._read_requests()
        own = {xgboost.NAME: partial(xgboost.cuda_groups, self._source)}
        own = own if self._gpus and not self._absence else {}
        gpu = offer(own | SHORTCUTS, [c for c in candidates if c.index in self._requests], setting)
        cpu = choose([c for c in candidates if c.index not in self._requests], setting)
        return Choice([*gpu.groups, *cpu.groups], [*gpu.refusals, *cpu.refusals])

    def make_plan(self, choice: Choice) -> Plan:
        self._read_requests()
        plan = super().make_plan(choice)
        return replace(plan, gpu_slots=self._gpu_slots, no_gpu=self._absence is not None)

    def size(self, machine: Machine, groups: Sequence[Group]) -> Size:
        """The GPUs' workers take their cores first, but leave one if a candidate needs the CPU."""
        absence = [self._absence] if self._absence else []
        if not self._gpus:
            sized = super().size(machine, groups)
            why = absence or ([NO_WORKERS] if self._requests else [])
            return replace(sized, reasons=(*sized.reasons, *why))
        on_gpus = [group for group in groups if self._is_for_gpu(group)]
        others = [group for group in groups if not self._is_for_gpu(group)]
        demand = self.demand(on_gpus)
        asked = count_asked(demand.n_jobs, machine.cores)
        cores = asked - bool(others)
        self._gpu_demand = replace(self._gpu_demand, n_parallel=demand.n_parallel, cores=cores)
        reasons = [*self._allot(on_gpus), *absence]
        count = sum(each.n_workers for each in self._allotments)
        if not others:
            # Threads serve only XGBoost's binning of rows that no data server has.
            helps = demand.threads_help and self._allotments[0].fold_bytes is None
            return Size(count, machine.threads_each(count) if helps else 1, False, tuple(reasons))
        n_jobs = demand.n_jobs and max(1, asked - count)
        host = size(
            replace(machine, affinity=max(1, machine.cores - count)),
            replace(self.demand(others), n_jobs=n_jobs, wants_worker=True),
        )
        beside = f"{host.n_workers} worker(s) fit the CPU's candidates beside the GPUs' workers."
        why = [beside, *host.reasons, *reasons]
        return Size(count + host.n_workers, host.n_threads, False, tuple(why))

    def suits_head_start(self, groups: Sequence[Group], n_workers: int) -> bool:
        asks = self._requests or self._absence
        return not asks and super().suits_head_start(groups, n_workers)

    def add_jobs(self, pairs: Sequence[Pair]) -> None:
        self._read_requests()
        if self._absence:
            self.plan = replace(self.plan, no_gpu=True)  # a later candidate may be the first to ask
            self.context.resources.once("no GPU", partial(_no_gpu, self._absence))
        if on_gpus := [pair for pair in pairs if self._is_for_gpu(pair[0])]:
            if not self._allotments:
                self._add_to_plan([group for group, _ in on_gpus])
            self.gpu_jobs.scheduler.add(make_jobs(self.grouper, on_gpus))
        if others := [pair for pair in pairs if not self._is_for_gpu(pair[0])]:
            super().add_jobs(others)

    def update(self) -> None:
        is_filed_here = self.plan.in_process and self.context.options.checkpoint is not None
        if self._has_xgboost and is_filed_here and not self._is_confirmed:
            confirm_xgboost()
            self._is_confirmed = True
        if self.gpu_jobs.scheduler.n_waiting and not self.gpu_jobs.gpus:
            self._start_gpus()
        self.gpu_jobs.update()
        super().update()

    def start(self, n_workers: int) -> None:
        """Start the CPU's workers: one, if the plan has seen no candidate that needs them."""
        super().start(max(1, self._n_cpu_workers))

    def share(self, queue: JobQueue) -> tuple[Brief, Callable[[list[Order]], bytes]]:
        """Share a matrix X apart, as a data server must get it without the user's classes."""
        context, X = self.context, self.context.problem.data.X
        is_apart = context.problem.X_on_device or _is_plain_matrix(X)
        self.share_problem(with_X=not is_apart)
        if is_apart:
            X = context.resources.once(
                "X", partial(SharedObject, X, partial(context.listener.beat, -1))
            )
        brief, dumps = super().share(queue)
        queue.shared_bytes += X.nbytes if is_apart else 0
        if self._n_cpu_workers:  # each queue minds its own workers' memory, so the two divide it
            room, n_workers = max(0, context.limit - self.grouper.data_bytes), self.plan.n_workers
            queue.scheduler.budget.limit -= room * (n_workers - queue.n_workers) // n_workers
        return brief._replace(X=X.ticket if is_apart else None), dumps

    def move_to_caller(self, reason: str) -> None:
        gpus, self.gpu_jobs.gpus, self._gpus, self._allotments = self.gpu_jobs.gpus, [], [], []
        super().move_to_caller(reason)
        for gpu in gpus:
            if gpu.server is not None:
                gpu.server.close()

    @property
    def _gpu_slots(self) -> tuple[int, ...]:
        allotted = {each.gpu: each.n_workers for each in self._allotments}
        return tuple(allotted.get(gpu, 0) for gpu in self._visible) if allotted else ()

    @property
    def _n_cpu_workers(self) -> int:
        return self.plan.n_workers - sum(self.plan.gpu_slots)

    def _is_for_gpu(self, group: Group) -> bool:
        return bool(self._gpus) and group.members[0] in self._requests

    def _read_requests(self) -> None:
        """Take in the candidates that are new. The first requests settle which GPUs get workers."""
        problem, candidates = self.context.problem, self.context.trials.candidates
        new, self._n_read = range(self._n_read, len(candidates)), len(candidates)
        had_requests = bool(self._requests)
        for index in new:
            requests, may_use_gpu = self._finder.of(candidates[index]), problem.X_on_device
            for request in requests.values():
                lack = self._survey.lack(request)
                self._absence = self._absence or lack
                self._has_xgboost |= request.falls_back and not lack
                may_use_gpu |= not (request.falls_back and lack)  # as by OpenCL or ROCm
            if may_use_gpu:
                self._requests[index] = requests
        is_first = self._requests and not had_requests
        if is_first and not size(Machine.here(), self.demand([])).in_process:
            self._pick_gpus()

    def _pick_gpus(self) -> None:
        """Settle which GPUs the requests name, and where their fits will get rows from."""
        problem = self.context.problem
        asked = [each for own in self._requests.values() for each in own.values() or [GpuRequest()]]
        spans = any(
            len({r.ordinal for r in own.values()} - {None}) > 1 for own in self._requests.values()
        )
        if spans or not all(each.is_movable for each in asked) or not self._survey.gpus:
            self._visible = self._gpus = [AS_NAMED]
            return
        self._visible = visible = self._survey.gpus
        named = {each.ordinal for each in asked}
        if (highest := max(n or 0 for n in named)) >= len(visible):
            raise ValueError(
                f"A device parameter names GPU {highest}, but this process sees {len(visible)}, "
                "numbered from 0. Leave the number out for any GPU, or change CUDA_VISIBLE_DEVICES."
            )
        self._gpus = [gpu for gpu in visible if None in named or gpu.ordinal in named]
        if find_spec("cupy") and can_serve(self._gpus, self._gpu_demand):
            if problem.X_on_device:
                self._source = Source.DEVICE
            elif _is_plain_matrix(problem.data.X):
                self._source = Source.UPLOADED

    def _allot(self, groups: Sequence[Group]) -> list[str]:
        """Deal out the workers for these groups, and return the reasons."""
        sources = {group.method.source for group in groups if isinstance(group.method, OnGpu)}
        serves = self._source is Source.DEVICE or Source.UPLOADED in sources
        demand = self._gpu_demand if serves else replace(self._gpu_demand, data_bytes=0)
        self._allotments, reasons = allot(self._gpus, demand)
        return reasons

    def _add_to_plan(self, groups: Sequence[Group]) -> None:
        """Give each GPU a worker for candidates that came after the plan was made."""
        count = len(self._gpus) * (self._gpu_demand.fits_per_gpu or 1)
        self._gpu_demand = replace(self._gpu_demand, n_parallel=count, cores=count)
        plan, reasons, slots = self.plan, self._allot(groups), self._gpu_slots
        self.context.n_workers = total = plan.n_workers + sum(slots)
        self.plan = replace(
            plan, n_workers=total, gpu_slots=slots, reasons=(*plan.reasons, *reasons)
        )

    def _start_gpus(self) -> None:
        queue, plan, n_cpu = self.gpu_jobs, self.plan, self._n_cpu_workers
        self.check_room()
        queue.resize(sum(plan.gpu_slots), 1 if n_cpu else plan.n_threads)
        # The CPU's workers are numbered first, even if only later candidates may need one.
        first = n_cpu or int(self.context.options.open_ended)
        most = max(queue.n_workers, 0 if n_cpu else self._gpu_demand.cores // plan.n_threads)
        queue.indices = range(first, first + most)
        # Processes first: they import their libraries while the data is copied.
        queue.gpus = [self._use(allotment) for allotment in self._allotments]
        queue.add_workers()
        brief, dumps = self.share(queue)
        queue.ship = lambda worker, orders: partial(
            serve_xgboost if self._has_xgboost else execution.serve,
            brief=brief._replace(variables=self._variables(worker)),
            orders=dumps([self._for_one_gpu(order) for order in orders]),
        )
        for gpu in queue.gpus:
            if gpu.server is not None and brief.X is not None:
                gpu.server.upload(brief.X)

    def _use(self, allotment: Allotment) -> GpuInUse:
        gpu, room, server = allotment.gpu, allotment.fold_bytes, None
        if room is not None:  # it stays for the next run, as when halving takes more rows
            start = partial(DataServer, gpu.selector, room)
            server = self.context.resources.once(("server", gpu.ordinal), lambda: closing(start()))
        gauge = self.resources.enter_context(closing(Gauge(gpu.uuid)))
        return GpuInUse(allotment, server, gauge, self.context)

    def _variables(self, worker: Worker) -> tuple[tuple[str, str], ...]:
        """Return the environment that shows a worker its own GPU and that GPU's data server."""
        problem = self.context.problem
        assert isinstance(worker, GpuWorker) and isinstance(problem, DeviceProblem)
        server = worker.gpu.server.name if worker.gpu.server else ""
        own = () if AS_NAMED in self._gpus else ((VISIBLE_GPUS, worker.gpu.device.selector),)
        return *own, (problem.server_variable, server)

    def _for_one_gpu(self, order: Order) -> Order:
        if not isinstance(order, FitOrder) or AS_NAMED in self._gpus:
            return order
        members = ((m, {**params, **for_one_gpu(self._requests[m])}) for m, params in order.members)
        return order._replace(members=tuple(members))


@contextmanager
def _no_gpu(warning: str | None = None) -> Iterator[None]:
    """Give the warning that there is no GPU, if any, and silence XGBoost's repeats of it.

    Unlike `catch_warnings`, this need not nest with the blocks that it is opened in.
    """
    if warning:
        warnings.warn(warning, UserWarning, stacklevel=1)
    warnings.filterwarnings("ignore", _XGBOOST_SAYS, UserWarning)
    added = warnings.filters[0]
    try:
        yield
    finally:
        with suppress(ValueError):
            warnings.filters.remove(added)  # type: ignore[attr-defined]


def _fetch(value: Any) -> Any:
    """Copy to the host also the pairs of an `eval_set`, which another GPU could not open."""
    is_pairs = type(value) is list and bool(value) and type(value[0]) is tuple
    if is_pairs and any(map(is_on_device, value[0])):
        return [tuple(map(to_host, pair)) for pair in value]
    return to_host(value)


def _is_plain_matrix(X: Any) -> bool:
    """Whether X is of a type that XGBoost reads alike on the host and on a GPU."""
    is_matrix = type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.isnative
    return is_matrix and (X.dtype.kind in "iu" or X.dtype in (np.float32, np.float64))
