"""Finds the GPUs that this process may use. Every call of NVML is here; none starts CUDA."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

VISIBLE = "CUDA_VISIBLE_DEVICES"


class NoGpu(Exception):
    """The message says why no GPU can be used."""


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU, with the memory that it had free when it was found."""

    ordinal: int  # as in "cuda:1"
    selector: str  # as CUDA_VISIBLE_DEVICES, it shows a process this GPU alone
    uuid: str
    name: str
    total: int  # bytes
    free: int
    exclusive: bool = False  # its compute mode admits one process at a time


def find_gpus() -> list[Gpu]:
    """Return the visible GPUs, in CUDA's order. Raises NoGpu if there is none."""
    listed = os.environ.get(VISIBLE)
    with _nvml() as nvml:
        uuids = list(_uuids(nvml))
        gpus = [_gpu(nvml, place, *each) for place, each in enumerate(visible(uuids, listed))]
    if not gpus:
        raise NoGpu(f"{VISIBLE}={listed!r} names none" if uuids else "the driver lists none")
    return gpus


def visible(uuids: Sequence[str], listed: str | None) -> list[tuple[str, str]]:
    """Return the selector and UUID of each GPU that CUDA would show. NVML itself shows them all.

    As in CUDA, the list ends at an entry that names no GPU, and one named twice voids it. An
    entry stays as it was written, so a worker gets the very GPU that the user meant.
    """
    entries = map(str, range(len(uuids))) if listed is None else listed.split(",")
    found: dict[str, str] = {}
    for entry in map(str.strip, entries):
        if entry.isdecimal():
            matches = list(uuids[int(entry) : int(entry) + 1])
        elif entry.startswith("MIG-"):  # a slice of a GPU, which NVML finds by its UUID alone
            matches = [entry]
        else:
            matches = [
                uuid for uuid in uuids if entry.startswith("GPU-") and uuid.startswith(entry)
            ]
        if len(matches) != 1:
            break
        if matches[0] in found:
            return []
        found[matches[0]] = entry
    return [(entry, uuid) for uuid, entry in found.items()]


def may_be_misnumbered(gpus: Sequence[Gpu]) -> bool:
    """Whether a number may mean another kind of GPU to NVML. CUDA puts the fastest one first."""
    by_uuid = os.environ.get(VISIBLE, "").startswith(("GPU-", "MIG-"))
    by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    return len({gpu.name for gpu in gpus}) > 1 and not by_uuid and not by_bus


class Gauge:
    """Reads a GPU's free memory. Containers hide who holds the rest, so that is not asked."""

    def __init__(self, gpu: Gpu) -> None:
        self._nvml, self._free = import_module("pynvml"), gpu.free
        self._nvml.nvmlInit()
        self._handle = self._nvml.nvmlDeviceGetHandleByUUID(gpu.uuid)

    def free(self) -> int:
        """Return the free bytes, or the last reading if the GPU gives no new one."""
        with suppress(self._nvml.NVMLError):
            self._free = int(self._nvml.nvmlDeviceGetMemoryInfo(self._handle).free)
        return self._free

    def close(self) -> None:
        """Let go of NVML."""
        self._nvml.nvmlShutdown()


@contextmanager
def _nvml() -> Iterator[Any]:
    try:
        nvml = import_module("pynvml")
    except ImportError:
        raise NoGpu("finding one needs `pip install 'shmtune[gpu]'`") from None
    try:
        nvml.nvmlInit()
        try:
            yield nvml
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        raise NoGpu(f"NVIDIA's driver cannot be asked: {error}") from None


def _uuids(nvml: Any) -> Iterator[str]:
    for index in range(nvml.nvmlDeviceGetCount()):
        with suppress(nvml.NVMLError_NoPermission):  # CUDA does not count such a GPU
            yield nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(index))


def _gpu(nvml: Any, ordinal: int, selector: str, uuid: str) -> Gpu:
    handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
    memory, name = nvml.nvmlDeviceGetMemoryInfo(handle), nvml.nvmlDeviceGetName(handle)
    exclusive = not uuid.startswith("MIG-") and (
        nvml.nvmlDeviceGetComputeMode(handle) == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    )
    return Gpu(ordinal, selector, uuid, name, int(memory.total), int(memory.free), exclusive)
