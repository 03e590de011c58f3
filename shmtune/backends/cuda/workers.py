"""Workers that each see one GPU, and the queue that keeps their number within its memory.

    mishap                      what is done
    a job finds the GPU full    the GPU loses a worker, and the job runs again
    ... and has it to itself    one last try, without the data server unless the job needs that
    ... and fails even then     the job fails, and the GPUs get back what it has cost them
    another CUDA error          the job fails as usual, and its worker gets a new process
    the data server dies        it is replaced, and jobs that may have read from it run again

CUDA reads CUDA_VISIBLE_DEVICES once and holds memory until its process ends, so these workers'
processes are new, and none outlives its run.
"""

import os
import re
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count

from shmtune.backends.cuda.devices import Gauge, confirm_xgboost
from shmtune.backends.cuda.problem import OUT_OF_MEMORY
from shmtune.backends.cuda.server import DataServer
from shmtune.backends.cuda.sizing import Allotment, workers_within
from shmtune.backends.cuda.xgboost import OnGpu, unseen_bytes
from shmtune.engine import execution
from shmtune.engine.context import RunContext
from shmtune.engine.grouping import Grouper
from shmtune.engine.jobs import JobQueue
from shmtune.engine.scheduler import FitJob, Job
from shmtune.memory import Usage, format_bytes, usage
from shmtune.memory.device import trim_pool
from shmtune.records import Activity, Beat, Ended, Link, Raised, Trial
from shmtune.workers.child import free_memory
from shmtune.workers.process import ProcessWorker
from shmtune.workers.supervisor import Emit, Lost, Returned, Supervisor, Worker

TELLING_ROUNDS = 10  # by then, a booster has binned its rows and holds what its trees need

# After some of these, every later CUDA call in that process fails too.
_CUDA_ERROR = re.compile(r"cudaError[A-Z]|CUDA_ERROR_|CUDA error")


class GpuInUse:
    """One GPU during a run: its workers, its data server, and what its fits are seen to take.

    `n_workers` is how many workers it should have. `GpuQueue.update` makes it so.
    """

    def __init__(
        self, allotment: Allotment, server: DataServer | None, gauge: Gauge, context: RunContext
    ) -> None:
        self.device, self.n_workers, self._fold_room = allotment
        self.name, self.server = f"GPU {self.device.ordinal}", server
        self.workers: list[GpuWorker] = []
        # While it is measured, its fits run one at a time.
        self.measuring = context.options.fits_per_gpu is None and bool(self.device.uuid)
        self.scores_errors = context.problem.error_score != "raise"
        self._gauge, self._context = gauge, context
        self._lowest = self._at_first_fit = self.device.free
        self._folds_before = 0

    @property
    def starting(self) -> bool:
        """Whether its fits have to wait for the data server."""
        return self.server is not None and self.server.starting

    def check_server(self) -> None:
        """Replace a dead server, after ending each process that may have its memory mapped."""
        if (server := self.server) is None:
            return
        server.poll()
        if server.dead:
            for worker in self.workers:
                if worker.served:
                    worker.discard()
            server.replace()
            self._context.note_setback(text := f"The data server of {self.name} died.")
            self._context.listener.note(f"{text} Its fits run again.")
        if server.failure is not None:
            self._context.note_setback(f"{self.name} has no data server: {server.failure}.")

    def sample(self, data_bytes: int) -> None:
        """Record its memory. Whatever it has lost beyond the server's arrays counts as private."""
        free, shared, peaks = self._free(), 0, self._context.peaks
        self._lowest = min(self._lowest, free)
        if self.server is not None and self.server.ready:
            shared = data_bytes + self.server.fold_bytes
            if held := usage(self.server.process.pid):
                peaks.record(f"keeper {self.device.ordinal}", held)
        if self.device.uuid and not self.starting:
            private = max(0, self.device.free - free - shared)
            peaks.record(f"gpu {self.device.ordinal}", Usage(shared, private))

    def begin_measuring(self) -> None:
        """Note the free memory before the first fit."""
        self._lowest = self._at_first_fit = self._free()
        self._folds_before = self._fold_bytes

    def end_measuring(self, unseen: int, most: int) -> None:
        """Settle on up to `most` workers, each needing `unseen` bytes more than was seen."""
        self._lowest = min(self._lowest, self._free())
        self.measuring, gathered = False, self._fold_bytes - self._folds_before
        need = max(0, self._at_first_fit - self._lowest - gathered) + unseen
        room = self._at_first_fit - max(0, (self._fold_room or 0) - self._folds_before)
        n_workers = 1 if self.device.exclusive else min(most, workers_within(room, need))
        self.resize(n_workers, f"{self.name}: a fit was measured at {format_bytes(need)}")

    def resize(self, n_workers: int, why: str) -> str:
        """Change the number of workers that it should have, and return what the plan says of it."""
        self.n_workers = n_workers
        self._context.note_setback(text := f"{why}, so it gets {n_workers} worker(s).")
        return text

    def _free(self) -> int:
        return self.device.free if (free := self._gauge.free()) is None else free

    @property
    def _fold_bytes(self) -> int:
        return 0 if self.server is None else self.server.fold_bytes


class _GpuFull(Exception):
    """A job has run out of device memory, and may have more on another try."""


class GpuWorker(ProcessWorker):
    """A worker whose process sees one GPU. It reports a job that is to run again as displaced.

    `retries` is asked when a job has found the GPU full. It makes room and returns True, if it can.
    """

    fresh = True
    batches = False  # a fault of the GPU would fail the rest of a batch

    def __init__(self, index: int, gpu: GpuInUse, retries: Callable[[GpuInUse, Job], bool]) -> None:
        super().__init__(index, execution.leave)
        self.gpu, self._retries, self._is_spoilt = gpu, retries, False

    def admits(self, job: Job) -> bool:
        """A fit waits for the data server, and while the GPU's first fit is being measured."""
        gpu = self.gpu
        is_fitting = any(isinstance(worker.job, FitJob) for worker in gpu.workers)
        return not (isinstance(job, FitJob) and (gpu.starting or (gpu.measuring and is_fitting)))

    def submit(self, call: Callable[[Link], None]) -> None:
        if self.gpu.measuring and isinstance(self.job, FitJob):
            self.gpu.begin_measuring()
        self._is_spoilt = False
        super().submit(partial(_run_and_free, call))

    def poll(self, emit: Emit) -> None:
        self.gpu.check_server()  # first: once it is dead, no answer can be trusted
        try:
            super().poll(partial(self._relay, emit))
        except _GpuFull:
            self.discard()
            emit(Lost("displaced"))

    def abandon(self) -> list[object]:
        """Leave out the answers that would have been tried again."""
        messages, server = super().abandon(), self.gpu.server
        if server is not None and server.dead:
            return []
        return [each for each in messages if not OUT_OF_MEMORY.search(_error_in(each))]

    def _relay(self, emit: Emit, event: object) -> None:
        job, error = self.job, _error_in(event)
        self._is_spoilt |= _CUDA_ERROR.search(error) is not None
        if job is not None and OUT_OF_MEMORY.search(error):
            if self._retries(self.gpu, job):
                raise _GpuFull
            if isinstance(event, Raised) and self.gpu.scores_errors:
                # Slicing or scoring has found no memory, which costs this fit and not the search.
                for member in job.group.members if isinstance(job, FitJob) else ():
                    emit(Trial(member, job.split, "failed", error=error))
                event = Ended(0.0)
        if isinstance(event, Returned) and self._is_spoilt:
            self.discard()
        emit(event)


class GpuQueue(JobQueue):
    """The jobs of all GPUs' workers. A backend sets `gpus` and `indices`, and calls `update`.

    `indices` numbers the workers. GPUs with room to spare get more workers until it is used up.
    """

    def __init__(self, grouper: Grouper, supervisor: Supervisor) -> None:
        super().__init__(grouper, supervisor)
        self.gpus: list[GpuInUse] = []
        self.indices = range(0)
        self._costs: dict[object, list[GpuInUse]] = defaultdict(list)  # a worker of each, by job
        self._last_tries: dict[object, GpuInUse] = {}

    def update(self) -> None:
        """Look after the data servers, and give each GPU the workers that it should have."""
        for gpu in self.gpus:
            gpu.check_server()
            gpu.sample(self._grouper.data_bytes)
            idle = sorted((w for w in gpu.workers if not w.busy), key=lambda w: w.served)
            for worker in idle[: max(0, len(gpu.workers) - gpu.n_workers)]:
                gpu.workers.remove(worker)
                self._supervisor.remove(worker)
        self.add_workers()

    def add_workers(self) -> None:
        """Add those that are lacking. The GPUs take turns, as workers get jobs in this order."""
        while lacking := [gpu for gpu in self.gpus if len(gpu.workers) < gpu.n_workers]:
            gpu = min(lacking, key=lambda each: len(each.workers))
            taken = {worker.index for worker in self._supervisor.workers(self)}
            index = next(index for index in count(self.indices.start) if index not in taken)
            gpu.workers.append(GpuWorker(index, gpu, self._make_room))
            self._supervisor.add(gpu.workers[-1], self)

    def progress(self, worker: Worker, beat: Beat) -> None:
        super().progress(worker, beat)
        if beat.activity == Activity.ROUNDS and beat.done >= TELLING_ROUNDS:
            self._end_measuring(worker, worker.job)

    def ended(self, worker: Worker, job: Job, ended: Ended) -> None:
        super().ended(worker, job, ended)
        if ended.failure is None:
            self._end_measuring(worker, job)

    def _end_measuring(self, worker: Worker, job: Job) -> None:
        assert isinstance(worker, GpuWorker)
        if worker.gpu.measuring and isinstance(job, FitJob):
            waiting = self.scheduler.n_waiting + self._context.options.n_later
            spare = min(len(self.indices), waiting) - sum(gpu.n_workers for gpu in self.gpus)
            unseen = unseen_bytes(job.group, self._grouper.setting)
            worker.gpu.end_measuring(unseen, most=worker.gpu.n_workers + max(0, spare))

    def _make_room(self, gpu: GpuInUse, job: Job) -> bool:
        """Free memory for another try of a job that has found the GPU full, or return False."""
        key = job if isinstance(job, FitJob) else job.entry  # each try at a stage is a new job
        if gpu.n_workers > 1:
            self._costs[key].append(gpu)
        elif key not in self._last_tries:
            self._last_tries[key] = gpu
            needs_server = isinstance(job, FitJob) and isinstance(job.group.method, OnGpu)
            if gpu.server is not None and not needs_server:
                gpu.server.pause("a fit needed its memory")
        else:
            # A job that fails on an empty GPU says nothing of the others. Give back what it cost.
            for other in self._costs.pop(key, ()):
                other.resize(other.n_workers + 1, f"A fit is too large for {other.name} even alone")
            if server := self._last_tries[key].server:
                server.resume()
            return False
        gpu.measuring = False
        self._listener.note(gpu.resize(max(1, gpu.n_workers - 1), f"{gpu.name} ran out of memory"))
        return True


def serve_xgboost(link: Link, brief: execution.Brief, orders: bytes) -> None:
    """In a GPU's worker, run orders only if XGBoost's fits would really use that GPU."""
    os.environ.update(brief.variables)
    try:
        confirm_xgboost()
    except RuntimeError as error:
        return link.send(Raised(error, traceback.format_exc()))
    execution.serve(link, brief, orders)


def _run_and_free(call: Callable[[Link], None], link: Link) -> None:
    """In a worker's process, run a call, and leave its memory to the GPU's other workers."""
    call(link)
    free_memory()  # which also ends the job's leases
    trim_pool()


def _error_in(event: object) -> str:
    if isinstance(event, Raised):
        return event.traceback
    if isinstance(event, Trial):
        return event.error or ""
    return (event.failure or "") if isinstance(event, Ended) else ""
