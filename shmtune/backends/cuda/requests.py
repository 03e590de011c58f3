"""Finds the parts of each candidate's estimator that ask for a GPU. Their adapters know how."""

from typing import Any

from shmtune.estimators import Adapter, GpuRequest, adapter_of, is_device_parameter, peek_params
from shmtune.records import Params

Requests = dict[str, GpuRequest]  # by what the names of a part's parameters begin with


class RequestFinder:
    """Tells what the estimator would ask for with a candidate's parameters, without building it."""

    def __init__(self, base: Any) -> None:
        self._settings = _settings(base, "")

    def of(self, params: Params) -> Requests:
        """Return the requests, such as that of "model__". There are none for a fit on the CPU."""
        settings = self._settings
        for name in sorted(params, key=len):  # a step is set before its own parameters are
            value, prefix = params[name], f"{name}__"
            settings = {
                path: each for path, each in settings.items() if not path.startswith(prefix)
            }
            settings |= {name: value} if is_device_parameter(name) else _settings(value, prefix)
        by_part: dict[str, dict[str, Any]] = {}
        for path, value in settings.items():
            if name := path.rpartition("__")[2]:
                by_part.setdefault(path.removesuffix(name), {})[name] = value
        asked = {p: settings.get(p, Adapter()).gpu_request(own) for p, own in by_part.items()}
        return {prefix: request for prefix, request in asked.items() if request is not None}


def for_one_gpu(requests: Requests) -> Params:
    """Return the parameters that change in a GPU's worker, which sees that GPU alone."""
    return {p + name: value for p, each in requests.items() for name, value in each.alone.items()}


def _settings(estimator: Any, prefix: str) -> dict[str, Any]:
    """Return the device parameters by their full names, and each part's adapter by its prefix."""
    if not _is_estimator(estimator):
        return {}
    settings: dict[str, Any] = {prefix: adapter_of(estimator)}
    for name, value in peek_params(estimator).items():
        if _is_estimator(value):
            settings[f"{prefix}{name}__"] = adapter_of(value)
        elif is_device_parameter(name):
            settings[prefix + name] = value
    return settings


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)
