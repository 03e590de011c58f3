"""`shmtune bench`: the same search on shmtune and on scikit-learn."""

import argparse
import json
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from loky import cpu_count
from sklearn.base import is_classifier

from shmtune.cli.bench.fresh_process import RunFailed
from shmtune.cli.bench.gpu import gpus_for, on_gpu
from shmtune.cli.bench.workloads import DEFAULT, WORKLOADS, Table
from shmtune.cli.comparison import Comparison, compare
from shmtune.cli.plan import describe_machine
from shmtune.cli.search_spec import SearchSpec

_TIMING = "Times are of fit() in a fresh process, with worker start-up and a warm compile cache."


def _parser() -> argparse.ArgumentParser:
    listing = [f"  {n:<12}{w.summary} ({w.rows:,} x {w.columns})" for n, w in WORKLOADS.items()]
    parser = argparse.ArgumentParser(
        prog="shmtune bench",
        description="Run the same search on shmtune and on scikit-learn, check that every\n"
        "split's score and the winner agree, and print how many times sooner shmtune ends.\n"
        "Exits with 1 if they disagree, and with 2 if a search cannot run.",
        epilog="\n".join(["workloads:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(DEFAULT['cpu'])}")
    add("--rows", type=_at_least(1), metavar="N", help="rows of the table")
    add("--columns", type=_at_least(1), metavar="N", help="columns of the table")
    add("--cv", type=_at_least(2), metavar="N", help="number of splits")
    add("--grid", type=_grid, metavar="JSON", help="""such as '{"max_depth": [4, 6]}'""")
    add("--peer-jobs", type=_jobs, metavar="N", help="scikit-learn's n_jobs; default: its best")
    add("--device", choices=DEFAULT, default="cpu", help="XGBoost's; with cuda the default is gpu")
    add("--cupy", action="store_true", help="with --device cuda, give both sides X as a CuPy array")
    add("--fits-per-gpu", type=_at_least(1), metavar="N", help="shmtune's; default: from memory")
    add("--json", action="store_true", help="print the figures as one JSON object")
    return parser


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv)
    try:
        gpus, names = gpus_for(arguments), arguments.workloads or DEFAULT[arguments.device]
        cases = {name: _case(name, arguments) for name in names}
    except (ValueError, MemoryError) as error:
        parser.error(str(error))
    machine, results = describe_machine(cpu_count()), {}
    if gpus:
        machine["gpus"] = [gpu.name for gpu in gpus]
    for name, (search, (X, y)) in cases.items():
        print(f"{name}: {WORKLOADS[name].summary}", file=sys.stderr)
        try:
            results[name] = compare(search, X, y, gpus, arguments.cupy)
        except RunFailed as error:
            parser.exit(2, f"{parser.prog}: {error}\n")
        if not arguments.json:
            print(_describe(name, results[name]), flush=True)
    if arguments.json:
        workloads = {name: asdict(result) for name, result in results.items()}
        print(json.dumps({**machine, "timing": _TIMING, "workloads": workloads}, indent=2))
    else:
        versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
        hardware = ", ".join(
            [machine["cpu"], f"{machine['cores']} cores", *machine.get("gpus", ())]
        )
        print(f"{_TIMING}\n{hardware}; {versions}")
    return 0 if all(result.agree for result in results.values()) else 1


def _case(name: str, arguments: argparse.Namespace) -> tuple[SearchSpec, Table]:
    """A workload with the options applied, checked before anything is timed."""
    if name not in WORKLOADS:
        raise ValueError(f"no workload is named {name!r}; choose from {', '.join(WORKLOADS)}")
    workload = WORKLOADS[name]
    options = {key: getattr(arguments, key) for key in ("cv", "grid", "peer_jobs", "fits_per_gpu")}
    search = replace(workload.search, **{key: value for key, value in options.items() if value})
    if arguments.device == "cuda":
        search = on_gpu(name, search)
    if unknown := set(arguments.grid or ()) - set(search.estimator.get_params()):
        raise ValueError(
            f"{type(search.estimator).__name__}, which {name} searches, has no parameter "
            f"{min(unknown)!r}; it has {', '.join(sorted(search.estimator.get_params()))}"
        )
    X, y = workload.table(arguments.rows or workload.rows, arguments.columns or workload.columns)
    counts = np.unique_counts(y).counts if is_classifier(search.estimator) else [len(y)]
    if min(counts) < search.cv:
        raise ValueError(f"{len(y)} rows are too few for {search.cv} splits; raise --rows")
    return search, (X, y)


def _describe(name: str, c: Comparison) -> str:
    methods = ", ".join(f"{n} {method}" for method, n in c.methods.items())
    first = c.first_progress_seconds
    progress = "none, it ended too soon" if first is None else f"after {first:.1f} s"
    gap = "NaN" if c.largest_difference is None else f"{c.largest_difference:.1e}"
    device = ""
    if c.peak_device is not None and c.peer_peak_device is not None:
        device = (
            f"  peak GPU memory: scikit-learn {c.peer_peak_device / 1e9:.2f} GB, "
            f"shmtune {c.peak_device / 1e9:.2f} GB\n"
        )
    return (
        f"{name}: {c.rows:,} x {c.columns:,}, {c.candidates} candidates x {c.splits} splits"
        f"{', with the refit' if c.refit else ''}\n"
        f"  scikit-learn {c.peer_seconds:7.1f} s  peak PSS {c.peer_peak_pss / 1e9:.2f} GB  "
        f"workers x threads: {c.peer_workers} x {c.peer_threads}\n"
        f"  shmtune      {c.seconds:7.1f} s  peak PSS {c.peak_pss / 1e9:.2f} GB  "
        f"fits: {methods}; first progress line: {progress}\n"
        f"  ratio        {c.ratio:7.2f} x  {'scores agree' if c.agree else 'SCORES DISAGREE'}: "
        f"largest difference {gap} (allowed {c.tolerance:g}), "
        f"{'same' if c.same_winner else 'another'} winner\n{device}"
    )


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return int(text)

    return integer


def _jobs(text: str) -> int:
    if not re.fullmatch(r"-?[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"give a number of workers, or -1 for all, not {text!r}")
    return int(text)


def _grid(text: str) -> dict[str, list[Any]]:
    advice = """give names with lists of values, such as '{"max_depth": [4, 6]}'"""
    try:
        grid = json.loads(text)
    except json.JSONDecodeError as error:
        raise argparse.ArgumentTypeError(f"not JSON ({error}); {advice}") from None
    if not isinstance(grid, dict) or not grid:
        raise argparse.ArgumentTypeError(advice)
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise argparse.ArgumentTypeError(f"{name!r} has no list of values; {advice}")
    return grid
