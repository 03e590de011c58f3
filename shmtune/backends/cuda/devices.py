"""The GPUs that this process may use. Every call of NVML is here; NVML does not start CUDA."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

VISIBLE = "CUDA_VISIBLE_DEVICES"


class NoCards(Exception):
    """The message says why no GPU can be used."""


@dataclass(frozen=True, slots=True)
class Card:
    ordinal: int  # as in "cuda:1"
    selector: str  # as CUDA_VISIBLE_DEVICES, it shows a process this card alone
    uuid: str
    name: str
    total: int  # bytes
    free: int
    exclusive: bool = False  # its compute mode admits one process at a time


def find_cards() -> list[Card]:
    """At least one, or else NoCards."""
    listed = os.environ.get(VISIBLE)
    with _nvml() as nvml:
        uuids = list(_uuids(nvml))
        cards = [_card(nvml, place, *each) for place, each in enumerate(visible(uuids, listed))]
    if not cards:
        raise NoCards(f"{VISIBLE}={listed!r} names none" if uuids else "the driver lists none")
    return cards


def visible(uuids: Sequence[str], listed: str | None) -> list[tuple[str, str]]:
    """The selector and UUID of each card that CUDA would show. NVML itself shows them all.

    As in CUDA, the list ends at an entry that names no card, and one named twice voids it. An
    entry stays as it was written, so a worker gets the very card that the user meant.
    """
    entries = map(str, range(len(uuids))) if listed is None else listed.split(",")
    found: dict[str, str] = {}
    for entry in map(str.strip, entries):
        if entry.isdecimal():
            matches = list(uuids[int(entry) : int(entry) + 1])
        elif entry.startswith("MIG-"):  # a slice of a card, which NVML finds by its UUID alone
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


def numbered_as_in_cuda() -> bool:
    """Whether a number is sure to mean the same card to NVML. CUDA puts the fastest card first."""
    by_uuid = os.environ.get(VISIBLE, "").startswith(("GPU-", "MIG-"))
    return by_uuid or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


class Gauge:
    """Reads a card's free memory. Containers hide who holds the rest, so that is not asked."""

    def __init__(self, card: Card) -> None:
        self._nvml, self._free = import_module("pynvml"), card.free
        self._nvml.nvmlInit()
        self._handle = self._nvml.nvmlDeviceGetHandleByUUID(card.uuid)

    def free(self) -> int:
        """The last reading, if the card gives no new one."""
        with suppress(self._nvml.NVMLError):
            self._free = int(self._nvml.nvmlDeviceGetMemoryInfo(self._handle).free)
        return self._free

    def close(self) -> None:
        self._nvml.nvmlShutdown()


@contextmanager
def _nvml() -> Iterator[Any]:
    try:
        nvml = import_module("pynvml")
    except ImportError:
        raise NoCards("finding one needs `pip install 'shmtune[gpu]'`") from None
    try:
        nvml.nvmlInit()
        try:
            yield nvml
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        raise NoCards(f"NVIDIA's driver cannot be asked: {error}") from None


def _uuids(nvml: Any) -> Iterator[str]:
    for index in range(nvml.nvmlDeviceGetCount()):
        with suppress(nvml.NVMLError_NoPermission):  # CUDA does not count such a card
            yield nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(index))


def _card(nvml: Any, ordinal: int, selector: str, uuid: str) -> Card:
    handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
    memory, name = nvml.nvmlDeviceGetMemoryInfo(handle), nvml.nvmlDeviceGetName(handle)
    exclusive = not uuid.startswith("MIG-") and (
        nvml.nvmlDeviceGetComputeMode(handle) == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    )
    return Card(ordinal, selector, uuid, name, int(memory.total), int(memory.free), exclusive)
