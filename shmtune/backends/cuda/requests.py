"""Finds the candidates that ask for a GPU, by a `device` parameter anywhere in their estimator."""

import re
from typing import Any

from shmtune.estimators import is_device_parameter
from shmtune.records import Params

DeviceRequest = dict[str, str]  # such as {"model__device": "cuda:1"}; empty if there is none

_GPU = re.compile(r"(cuda|gpu)(:\d+)?|GPU")


def request_in(estimator: Any, prefix: str = "") -> DeviceRequest:
    """Return the estimator's parameters that name a GPU, each with `prefix` before its name."""
    if not hasattr(estimator, "get_params") or isinstance(estimator, type):
        return {}
    params = estimator.get_params().items()
    return {prefix + name: str(value) for name, value in params if _names_gpu(name, value)}


def request_after(request: DeviceRequest, params: Params) -> DeviceRequest:
    """Return what an estimator with this request asks for once `params` are set on it."""
    for name in sorted(params, key=len):  # a step is set before its own parameters are
        value, prefix = params[name], f"{name}__"
        request = {path: gpu for path, gpu in request.items() if not f"{path}__".startswith(prefix)}
        request |= {name: str(value)} if _names_gpu(name, value) else request_in(value, prefix)
    return request


def ordinals(request: DeviceRequest) -> set[int | None]:
    """Return the numbers of the GPUs that are asked for. None stands for any GPU."""
    return {int(gpu.partition(":")[2]) if ":" in gpu else None for gpu in request.values()}


def for_one_gpu(request: DeviceRequest) -> DeviceRequest:
    """Return the parameters that change in a GPU's worker, which sees that GPU alone."""
    return {name: f"{gpu.partition(':')[0]}:0" for name, gpu in request.items() if ":" in gpu}


def _names_gpu(name: str, value: Any) -> bool:
    return is_device_parameter(name) and _GPU.fullmatch(str(value)) is not None
