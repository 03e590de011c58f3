"""Decides whether the workers of a search on the CPU may see the machine's GPUs.

Any call of XGBoost's CUDA build takes about 400 MiB of the first GPU that its process sees, even
for a fit on the CPU. Hiding the GPUs prevents that. But code that does want one may then use the
CPU without a word, so they are hidden only where it is certain that nothing does.
"""

import re
import sys

import cloudpickle

from shmtune.engine.context import RunContext
from shmtune.usercode.snapshot import known_modules
from shmtune.workers.process import GpuAccess

_HOST_DATA = frozenset({"builtins", "numpy", "pandas", "polars", "pyarrow", "scipy"})
_NAMES_GPU = re.compile(rb"cuda|gpu", re.IGNORECASE)


def gpu_access(context: RunContext) -> GpuAccess:
    """Return what the CPU's workers need for the candidates so far."""
    problem, objects = context.problem, context.trials.objects()
    first, later = context.findings.known_modules, known_modules(objects)
    homes = {type(each).__module__.partition(".")[0] for each in (problem.data.X, problem.data.y)}
    # cuDF and cuML, which can pass for pandas and scikit-learn, import CuPy.
    if first is None or later is None or homes - _HOST_DATA or "cupy" in sys.modules:
        return "needed"
    # A pickle also shows what `get_params` does not, such as an inner search's grid.
    parts = problem.estimator, problem.data.fit_params, objects
    if _NAMES_GPU.search(cloudpickle.dumps(parts, protocol=5, buffer_callback=lambda _: None)):
        return "needed"
    return "hidden" if any(name.startswith("xgboost") for name in first | later) else "unused"
