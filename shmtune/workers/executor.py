"""Makes loky executors without disturbing the copy of loky inside joblib.

Both copies register the start method "loky" when imported, and the later one wins for both. A
process started by one copy then lacks the resource tracker of the other.
"""

from collections.abc import Callable
from importlib import import_module
from multiprocessing import context
from typing import Any

_registered: dict[str, Any] = context._concrete_contexts  # type: ignore[attr-defined]
_before = dict(_registered)
_loky = import_module("loky")
_registered.update(_before)


def single_worker(boot: Callable[..., None], *arguments: object, env: dict[str, str]) -> Any:
    own = _loky.backend.context.LokyContext()
    return _loky.ProcessPoolExecutor(1, context=own, initializer=boot, initargs=arguments, env=env)
