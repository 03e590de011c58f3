"""Finds the GPUs that this process may use, and whether XGBoost can, without starting CUDA here.

CUDA says which GPUs there are. NVML, of which every call is here, only watches their memory.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

from shmtune.backends.cuda import probe
from shmtune.estimators import GpuRequest
from shmtune.workers.machine import VISIBLE_GPUS

PROBE_SECONDS = 120

NO_GPU = (
    "The search asks for a GPU, but CUDA finds none: {}. XGBoost will fit on the CPU, and other "
    "libraries may fail. Check that nvidia-smi lists a GPU, or have the estimator use the CPU."
)
FALLBACK = (
    "The search asks for a GPU, but XGBoost would fit on the CPU: {}. Install a build for the "
    "CUDA version that nvidia-smi shows: `pip install 'shmtune[gpu]'` has one for 12 and later."
)


class NoGpu(Exception):
    """The message says why no GPU can be used."""


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU, with the memory that it had free when it was found."""

    ordinal: int  # as in "cuda:1"
    selector: str  # as CUDA_VISIBLE_DEVICES, it shows a process this GPU alone
    uuid: str  # as NVML knows it; "" if NVML cannot watch its memory
    name: str
    total: int  # bytes
    free: int
    exclusive: bool = False  # its compute mode admits one process at a time


# Stands for whatever the fits name, where they cannot be given a GPU. Its workers see them all.
AS_NAMED = Gpu(0, "", "", "", 0, 0)


def find_gpus() -> list[Gpu]:
    """Return the visible GPUs, in CUDA's order. Raises NoGpu if there is none."""
    listed = os.environ.get(VISIBLE_GPUS)
    try:
        if not (found := _ask(probe.list_gpus)):
            raise NoGpu("the driver lists none")
    except NoGpu as why:
        raise NoGpu(why if listed is None else f"{why}, with {VISIBLE_GPUS}={listed!r}") from None
    # CUDA shows the entries up to the first that names no GPU.
    selectors = map(str, range(len(found))) if listed is None else listed.split(",")
    pairs = enumerate(zip(selectors, found, strict=False))
    return [_gpu(ordinal, selector.strip(), **facts) for ordinal, (selector, facts) in pairs]


class Survey:
    """What one search learns of the GPUs. Each question is asked once, when it first matters."""

    @property
    def gpus(self) -> list[Gpu]:
        return self._found[0]

    def lack(self, request: GpuRequest) -> str | None:
        """Return the warning for a request that CUDA or its own library cannot meet."""
        if not request.is_movable:
            return None
        return self._found[1] or (self.xgboost_fallback if request.falls_back else None)

    @cached_property
    def xgboost_fallback(self) -> str | None:
        """The warning, if XGBoost fits on the CPU when it is asked for a GPU."""
        try:
            why = _ask(probe.xgboost_fallback)
        except NoGpu:  # the workers ask again before they fit
            return None
        return why and FALLBACK.format(why)

    @cached_property
    def _found(self) -> tuple[list[Gpu], str | None]:
        try:
            return find_gpus(), None
        except NoGpu as why:
            return [], NO_GPU.format(why)


def confirm_xgboost() -> None:
    """Raise if XGBoost would fit on the CPU in this very process, which is to make a GPU's fits."""
    if why := probe.xgboost_fallback():
        raise RuntimeError(
            f"XGBoost was to fit on a GPU, but would use the CPU in process {os.getpid()}: {why}. "
            "The search stops, so that no CPU's score passes for a GPU's. Check that nvidia-smi "
            "works, and search from a new process that is not a fork."
        )


class Gauge:
    """Reads a GPU's free memory. Containers hide who holds the rest, so that is not asked."""

    def __init__(self, uuid: str) -> None:
        self._free: int | None = None
        self._stack, self._handle = ExitStack(), None
        with suppress(ImportError):
            self._nvml = nvml = import_module("pynvml")
            with suppress(nvml.NVMLError):
                nvml.nvmlInit()
                self._stack.callback(nvml.nvmlShutdown)
                self._handle = nvml.nvmlDeviceGetHandleByUUID(uuid) if uuid else None

    def free(self) -> int | None:
        """Return the free bytes, or else the last reading. None if NVML has never given one."""
        if self._handle is not None:
            with suppress(self._nvml.NVMLError):
                self._free = int(self._nvml.nvmlDeviceGetMemoryInfo(self._handle).free)
        return self._free

    def close(self) -> None:
        """Let go of NVML."""
        self._stack.close()


def _gpu(ordinal: int, selector: str, uuid: str, name: str, total: int, exclusive: bool) -> Gpu:
    for known_as in (f"GPU-{uuid}", f"MIG-{uuid}"):
        with closing(Gauge(known_as)) as gauge:
            if (free := gauge.free()) is not None:
                return Gpu(ordinal, selector, known_as, name, total, free, exclusive)
    try:
        free = _ask(probe.free_bytes, str(ordinal))
    except NoGpu:  # it is full, or another process has it to itself
        free = 0
    return Gpu(ordinal, selector, "", name, total, free, exclusive)


def _ask(question: Callable[..., object], *arguments: str) -> Any:
    """Return what a function of `probe` gives in a new process. Raises NoGpu if it fails there."""
    try:
        answer = subprocess.run(
            [sys.executable, "-P", probe.__file__, question.__name__, *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NoGpu(f"the driver gave no answer in {PROBE_SECONDS} s") from None
    if answer.returncode:
        last_line = answer.stderr.strip().rpartition("\n")[2]
        raise NoGpu(last_line.removeprefix("OSError: ") or "asking the driver crashed")
    return json.loads(answer.stdout.splitlines()[-1])
