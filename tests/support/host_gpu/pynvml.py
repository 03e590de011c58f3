"""NVML's calls on host cards. Like NVML, it ignores CUDA_VISIBLE_DEVICES."""

from types import SimpleNamespace

import host_cards

NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 3


class NVMLError(Exception):
    pass


class NVMLError_NoPermission(NVMLError):
    pass


def nvmlInit():
    if not host_cards.described():
        raise NVMLError("Driver Not Loaded")


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return len(host_cards.described())


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    return int(uuid.removeprefix("GPU-"))


def nvmlDeviceGetUUID(handle):
    return f"GPU-{handle}"


def nvmlDeviceGetName(handle):
    return "Host card"


def nvmlDeviceGetComputeMode(handle):
    return host_cards.described()[handle].get("mode", 0)


def nvmlDeviceGetMemoryInfo(handle):
    total = host_cards.described()[handle]["total"]
    return SimpleNamespace(total=total, free=host_cards.free(handle))
