"""Takes in CuPy arrays. Splitters, fingerprints and other cards need them in host memory."""

from typing import Any, NamedTuple

from shmtune.folds.device_fold import ON_HOST, DeviceUse
from shmtune.memory.device import is_on_device, to_host


class HostInput(NamedTuple):
    X: Any
    y: Any
    params: dict[str, Any]
    use: DeviceUse
    given: tuple[Any, Any] | None  # X and y for the refit, if X came as a CuPy array


def on_host(X: Any, y: Any, params: dict[str, Any]) -> HostInput:
    fetched = to_host(X), to_host(y), {name: _fetched(value) for name, value in params.items()}
    if not is_on_device(X):
        return HostInput(*fetched, ON_HOST, None)
    return HostInput(*fetched, DeviceUse(X=True, y=is_on_device(y)), (X, y))


def _fetched(value: Any) -> Any:
    """Also the pairs of an `eval_set`, which a slot on another card could not open."""
    is_pairs = type(value) is list and bool(value) and type(value[0]) is tuple
    if is_pairs and any(map(is_on_device, value[0])):
        return [tuple(map(to_host, pair)) for pair in value]
    return to_host(value)
