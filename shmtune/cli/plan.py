"""Implements `shmtune plan`, which says how `run` would use this machine, or what it offers."""

import platform
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from typing import Any

from shmtune.cli.arguments import FILES_HELP, add_job_options, conflict
from shmtune.cli.console import Parser, as_json, shmtune_version, show

_DESCRIPTION = """\
Say how 'shmtune run' would read a file and use this machine, and why, without searching.
With no file, say what the machine offers."""

_EXAMPLES = """\
  shmtune plan
  shmtune plan sales.csv --target price --memory-limit 4GB --measure"""

_LIBRARIES = {"scikit-learn": "sklearn", "xgboost": "xgboost", "numba": "numba", "numpy": "numpy"}

Answer = tuple[dict[str, Any], list[str]]  # for programs, and for people


def main(argv: Sequence[str]) -> int:
    """Print the plan for the files, or describe the machine if none is given."""
    parser = Parser("plan", "[FILE... --target COL]", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("files", nargs="*", metavar="FILE", help=FILES_HELP)
    parser.add_argument("--measure", action="store_true", help="time a few fits to compare sizes")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_job_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    bare = vars(parser.parse_args([])) | {"json": arguments.json}
    if not arguments.files and vars(arguments) != bare:
        parser.error("these options describe a search: give its FILE too.")
    if reason := conflict(arguments):
        parser.error(reason)
    with parser.reporting_errors():
        facts, lines = _for_files(arguments) if arguments.files else _for_machine()
        show(as_json(facts).splitlines() if arguments.json else lines)
    return 0


def describe_machine(cores: int) -> dict[str, Any]:
    """Return the CPU, cores and library versions that a measurement belongs to."""
    from shmtune.memory.usage import read

    model = re.search(r"^model name\s*: (.+)", read("/proc/cpuinfo"), re.MULTILINE)
    versions = {"shmtune": shmtune_version(), "python": platform.python_version()}
    versions |= {name: import_module(module).__version__ for name, module in _LIBRARIES.items()}
    return {"cpu": model[1] if model else platform.machine(), "cores": cores, "versions": versions}


def _for_files(arguments: Namespace) -> Answer:
    from shmtune.cli.job import open_job

    with open_job(arguments) as job:
        table, search = job.table, job.search
        plan = search.plan(job.X, table.y, measure=arguments.measure, **job.fit_params)
    facts = {
        "search": job.title,
        "estimators": [each.name for each in job.families],
        "task": "regression" if table.classes is None else "classification",
        "rows": table.n_rows,
        "features": table.X.shape[1],
        "splits": len(table.cv),
        "metric": search.scoring,
        "time_budget": search.time_budget,
        "notes": list(table.notes),
        "n_workers": plan.n_workers,
        "n_threads": plan.n_threads,
        "memory_limit": plan.memory_limit,
        "memory_per_fit": plan.memory_per_fit,
        "methods": {name: len(served) for name, served in plan.shortcuts.items()},
        "reasons": list(plan.reasons),
        "timings": [timing._asdict() for timing in plan.timings],
    }
    heading = [f"The plan of the first, {job.families[0].name}:"] if job.blends else []
    outline = f"{type(search).__name__} would tune {job.outline}"
    return facts, [outline, *heading, *str(plan).splitlines()]


def _for_machine() -> Answer:
    from shmtune.backends.cuda.devices import NoGpu, find_gpus
    from shmtune.memory.usage import format_bytes
    from shmtune.workers.machine import Machine

    machine = Machine.here()
    facts = describe_machine(machine.cores) | asdict(machine)
    try:
        gpus, lack = find_gpus(), ""
    except NoGpu as reason:
        gpus, lack = [], f"none ({reason})"
    facts["gpus"] = [{"name": each.name, "total": each.total, "free": each.free} for each in gpus]
    quota = "" if machine.quota is None else f", a quota of {machine.quota:g}"
    listed = "; ".join(f"{each.name}, {format_bytes(each.free)} free" for each in gpus)
    return facts, [
        f"CPU:       {facts['cpu']}",
        f"Cores:     {machine.cores} usable ({machine.logical} logical, {machine.affinity} open to "
        f"this process, {machine.physical} physical{quota})",
        f"Memory:    {format_bytes(machine.memory)} free",
        f"GPUs:      {listed or lack}",
        f"Versions:  {', '.join(f'{name} {number}' for name, number in facts['versions'].items())}",
    ]
