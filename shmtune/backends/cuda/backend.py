"""The backend for a search that may use GPUs. It is the local one with a second queue.

Candidates that ask for a GPU run in that queue's workers, and the others beside them on the cores.
Nothing is asked of the driver until a candidate does ask.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from shmtune.backends.cuda import xgboost
from shmtune.backends.cuda.devices import VISIBLE, Gauge, Gpu, NoGpu, find_gpus, may_be_misnumbered
from shmtune.backends.cuda.problem import DeviceProblem, to_host
from shmtune.backends.cuda.requests import for_one_gpu, ordinals, request_after, request_in
from shmtune.backends.cuda.server import DataServer
from shmtune.backends.cuda.sizing import CONTEXT_BYTES, Allotment, GpuDemand, allot, can_serve
from shmtune.backends.cuda.workers import GpuInUse, GpuQueue, GpuWorker
from shmtune.backends.cuda.xgboost import OnGpu, Source
from shmtune.backends.local import LocalBackend, LocalPool
from shmtune.engine import execution
from shmtune.engine.backend import Backend, WorkerPool
from shmtune.engine.context import RunContext
from shmtune.engine.execution import Brief, FitOrder, Order
from shmtune.engine.grouping import Pair
from shmtune.engine.jobs import JobQueue, make_jobs
from shmtune.engine.plan import Plan, Size, size
from shmtune.folds.problem import Problem
from shmtune.memory import SharedObject
from shmtune.memory.shared_object import is_on_device
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts.choose import SHORTCUTS, choose, offer
from shmtune.shortcuts.contract import Candidate, Choice, Group, RefitOptions, Setting
from shmtune.workers.machine import Machine, count_asked
from shmtune.workers.supervisor import Worker

NO_GPU = (
    "The search asks for a GPU, but has found none: {}. Its fits run as other fits do, and each "
    "library decides where. XGBoost uses the CPU if it sees no GPU."
)
NO_WORKERS = "The GPUs get no workers: each fit uses the GPU that it names."
MIXED_ORDER = (
    "These GPUs differ, and CUDA may number them otherwise than the driver does. Set "
    "CUDA_DEVICE_ORDER=PCI_BUS_ID, so that each is sized by its own memory."
)
_XGBOOST_SAYS = r".*(No visible GPU is found|Device is changed from GPU to CPU)"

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

    def pool(self, context: RunContext) -> WorkerPool:
        return CudaPool(context)

    def key_tags(self, base: Any, params: Params) -> tuple[str, ...]:
        """Mark a candidate that asks in vain. A CPU samples and rounds otherwise than a GPU."""
        return ("no GPU",) if request_after(request_in(base), params) and self._has_none else ()

    def refit(
        self,
        estimator: Any,
        options: RefitOptions,
        problem: Problem,
        given: Any,
        on_progress: ProgressCallback,
    ) -> None:
        with _no_gpu() if request_in(estimator) and self._has_none else nullcontext():
            super().refit(estimator, options, problem, given, on_progress)

    @cached_property
    def _has_none(self) -> bool:
        try:
            return not find_gpus()
        except NoGpu:
            return True


class CudaPool(LocalPool):
    """A `LocalPool` with a queue for the GPUs' workers. Neither kind starts before its first job.

    If there is no GPU, or the fits run in the calling process, that queue stays empty.
    """

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self.gpu_jobs: GpuQueue = self.new_queue(GpuQueue)
        self._requests: dict[int, dict[str, str]] = {}  # by candidate, for those that want a GPU
        self._n_read = 0
        self._absence: str | None = None  # the warning, if a GPU is wanted and there is none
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
        own = {xgboost.NAME: partial(xgboost.cuda_groups, self._source)} if self._gpus else {}
        gpu = offer(own | SHORTCUTS, [c for c in candidates if c.index in self._requests], setting)
        cpu = choose([c for c in candidates if c.index not in self._requests], setting)
        return Choice([*gpu.groups, *cpu.groups], [*gpu.refusals, *cpu.refusals])

    def make_plan(self, choice: Choice) -> Plan:
        self._read_requests()
        plan = super().make_plan(choice)
        allotted = {each.gpu: each.n_workers for each in self._allotments}
        gpu_slots = tuple(allotted.get(gpu, 0) for gpu in self._visible) if allotted else ()
        return replace(plan, gpu_slots=gpu_slots, no_gpu=self._absence is not None)

    def size(self, machine: Machine, groups: Sequence[Group]) -> Size:
        """The GPUs' workers take their cores first, but leave one if a candidate needs the CPU."""
        if not self._gpus:
            sized = super().size(machine, groups)
            why = [self._absence or NO_WORKERS] if self._requests else []
            return replace(sized, reasons=(*sized.reasons, *why))
        on_gpus = [group for group in groups if self._is_for_gpu(group)]
        others = [group for group in groups if not self._is_for_gpu(group)]
        demand = self.demand(on_gpus)
        asked = count_asked(demand.n_jobs, machine.cores)
        cores = asked - bool(others)
        self._gpu_demand = replace(self._gpu_demand, n_parallel=demand.n_parallel, cores=cores)
        reasons = self._allot(on_gpus)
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
        return not self._requests and super().suits_head_start(groups, n_workers)

    def add_jobs(self, pairs: Sequence[Pair]) -> None:
        self._read_requests()
        if self._absence:
            self.context.resources.once("no GPU", partial(_no_gpu, self._absence))
        if on_gpus := [pair for pair in pairs if self._is_for_gpu(pair[0])]:
            self.gpu_jobs.scheduler.add(make_jobs(self.grouper, on_gpus))
        if others := [pair for pair in pairs if not self._is_for_gpu(pair[0])]:
            super().add_jobs(others)

    def update(self) -> None:
        if self.gpu_jobs.scheduler.n_waiting and not self.gpu_jobs.gpus:
            self._start_gpus()
        self.gpu_jobs.update()
        super().update()

    def start(self, n_workers: int) -> None:
        """Start the CPU's workers: one, if the plan has seen no candidate that needs them."""
        super().start(max(1, n_workers - sum(self.plan.gpu_slots)))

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
    def _n_cpu_workers(self) -> int:
        return self.plan.n_workers - sum(self.plan.gpu_slots)

    def _is_for_gpu(self, group: Group) -> bool:
        return bool(self._gpus) and group.members[0] in self._requests

    def _read_requests(self) -> None:
        """Take in the candidates that are new. The first ones settle whether GPUs get workers."""
        problem, candidates = self.context.problem, self.context.trials.candidates
        new, self._n_read = range(self._n_read, len(candidates)), len(candidates)
        own, had_requests = request_in(problem.estimator) if new else {}, bool(self._requests)
        for index in new:
            if (request := request_after(own, candidates[index])) or problem.X_on_device:
                self._requests[index] = request
        if self._requests and not had_requests:
            try:
                self._visible = find_gpus()
            except NoGpu as why:
                self._absence = NO_GPU.format(why)
                return
            if new.start == 0 and not size(Machine.here(), self.demand([])).in_process:
                self._pick_gpus()

    def _pick_gpus(self) -> None:
        """Settle which GPUs the requests name, and where their fits will get rows from."""
        problem, visible = self.context.problem, self._visible
        named = {n for request in self._requests.values() for n in ordinals(request) or {None}}
        if (highest := max(n or 0 for n in named)) >= len(visible):
            raise ValueError(
                f"A device parameter names GPU {highest}, but this process sees {len(visible)}, "
                "numbered from 0. Use device='cuda' for any, or change CUDA_VISIBLE_DEVICES."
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
        return [*reasons, MIXED_ORDER] if may_be_misnumbered(self._gpus) else reasons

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
            execution.serve,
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
            server = self.context.resources.once(("server", gpu.uuid), lambda: closing(start()))
        gauge = self.resources.enter_context(closing(Gauge(gpu)))
        return GpuInUse(allotment, server, gauge, self.context)

    def _variables(self, worker: Worker) -> tuple[tuple[str, str], ...]:
        """Return the environment that shows a worker its own GPU and that GPU's data server."""
        problem = self.context.problem
        assert isinstance(worker, GpuWorker) and isinstance(problem, DeviceProblem)
        server = worker.gpu.server.name if worker.gpu.server else ""
        return (VISIBLE, worker.gpu.device.selector), (problem.server_variable, server)

    def _for_one_gpu(self, order: Order) -> Order:
        if not isinstance(order, FitOrder):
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
