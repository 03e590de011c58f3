"""Asks CUDA's driver and XGBoost what they see. `devices.py` runs this file as a script.

A process that has started CUDA holds some of a GPU until it ends, and its forks can use no GPU. So
these questions get a process of their own, which imports nothing of shmtune.
"""

import ctypes
import json
import sys
import uuid
import warnings
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

_COMPUTE_MODE, _EXCLUSIVE_PROCESS = 20, 3  # an attribute's number in cuda.h, and one of its values


def list_gpus() -> list[dict[str, Any]]:
    """Describe the visible GPUs in CUDA's order. This takes none of their memory."""
    _call("cuInit", 0)
    _call("cuDeviceGetCount", byref(count := c_int()))
    return [_describe(_device(ordinal)) for ordinal in range(count.value)]


def free_bytes(ordinal: str) -> int:
    """Return what a GPU has free while this process uses it."""
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), _device(int(ordinal)))
    _call("cuCtxSetCurrent", context)
    _call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
    return free.value


def xgboost_fallback() -> str | None:
    """Say why XGBoost would fit on the CPU in this process, though it is asked for a GPU."""
    import xgboost

    try:
        with warnings.catch_warnings(action="ignore"):
            row = xgboost.DMatrix([[0.0]], [0.0], nthread=1)
            booster = xgboost.train({"device": "cuda", "nthread": 1}, row, num_boost_round=1)
            config = json.loads(booster.save_config())
    except xgboost.core.XGBoostError:  # it has tried a GPU, and each fit will report that error
        return None
    if config["learner"]["generic_param"]["device"] != "cpu":
        return None
    if not (version := xgboost.build_info().get("CUDA_VERSION")):
        return "this XGBoost is built without CUDA"
    return f"XGBoost {xgboost.__version__} is built for CUDA {version[0]}, and sees no GPU"


def _describe(device: c_int) -> dict[str, Any]:
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    _call("cuDeviceGetName", name, len(name), device)
    _call("cuDeviceGetUuid_v2", identity, device)  # under MIG, that of the slice
    _call("cuDeviceTotalMem_v2", byref(total := c_size_t()), device)
    _call("cuDeviceGetAttribute", byref(mode := c_int()), _COMPUTE_MODE, device)
    return {
        "name": name.value.decode(),
        "uuid": str(uuid.UUID(bytes=identity.raw)),
        "total": total.value,
        "exclusive": mode.value == _EXCLUSIVE_PROCESS,
    }


def _device(ordinal: int) -> c_int:
    _call("cuDeviceGet", byref(device := c_int()), ordinal)
    return device


def _call(function: str, *arguments: object) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    if code := getattr(driver, function)(*arguments):
        driver.cuGetErrorName(code, byref(name := c_char_p()))
        raise OSError(f"{function} gives {name.value.decode() if name.value else code}")


if __name__ == "__main__":
    sys.modules["sklearn"] = None  # type: ignore[assignment]  # most of XGBoost's import time
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
