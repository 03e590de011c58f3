"""The hardware and versions that a measurement belongs to."""

import platform
import re
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

_LIBRARIES = {"scikit-learn": "sklearn", "xgboost": "xgboost", "numba": "numba", "numpy": "numpy"}


def shmtune_version() -> str:
    return next((found.version for found in metadata.distributions(name="shmtune")), "(checkout)")


def describe_machine(cores: int) -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = {"shmtune": shmtune_version(), "python": platform.python_version()}
    versions |= {name: import_module(module).__version__ for name, module in _LIBRARIES.items()}
    return {"cpu": model[1] if model else platform.machine(), "cores": cores, "versions": versions}
