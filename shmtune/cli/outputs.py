"""Writes the files of `shmtune run`, and prints its leaders and its estimate."""

from pathlib import Path
from typing import Any

from shmtune.cli import destination, results
from shmtune.cli.console import as_json, say, show
from shmtune.cli.job import TuningJob
from shmtune.files.options import shown
from shmtune.report.assessment import Assessment
from shmtune.report.history import History
from shmtune.report.html import write_html
from shmtune.report.standings import Standings, standings_of
from shmtune.report.wording import estimate_line, giveaway_line

_MOST_GIVEAWAYS = 5  # on the screen
_TOO_FEW = (
    "There are too few rows to set any aside for a test. The scores above chose the model, so "
    "expect it to do worse on new rows."
)


def write(
    job: TuningJob, history: History, model: bytes | None, folder: Path, prints_json: bool
) -> None:
    """Write the model, the results and the report into the folder, and print the outcome."""
    standings = standings_of(history)
    outcome = _summary(job, history, standings, model is not None, folder)
    if model is not None:
        with destination.replacing(folder / destination.MODEL) as path:
            path.write_bytes(model)
    with destination.replacing(folder / destination.RESULTS_CSV) as path:
        results.write_candidates(outcome["candidates"], path)
    with destination.replacing(folder / destination.RESULTS_JSON) as path:
        path.write_text(f"{as_json(outcome)}\n")
    with destination.replacing(folder / destination.REPORT) as path:
        write_html(history, path)
    lines = [] if model is None else _verdict(job, history)
    if prints_json:
        print(as_json(outcome))
        for line in lines:
            say(line)
    elif standings.rank.any():
        show([*results.leader_lines(history, standings), *([""] if lines else []), *lines])
    say(f"Wrote {', '.join(outcome['files'])} in {folder}")


def _summary(
    job: TuningJob, history: History, standings: Standings, has_model: bool, folder: Path
) -> dict[str, Any]:
    classes, found = job.table.classes, history.assessment or Assessment()
    names = [name for name in destination.OUTPUTS if has_model or name != destination.MODEL]
    summary, estimate = results.summary(history, standings), found.estimate
    return {
        "task": "regression" if classes is None else "classification",
        "target": job.table.types.target,
        "classes": None if classes is None else classes.tolist(),
        "rows": job.table.n_rows,
        "notes": list(job.table.notes),
        "files": {name: str(folder / name) for name in names},
        "estimate": estimate and estimate.score,
        "estimate_error": estimate and estimate.error,
        "estimate_rows": estimate and estimate.n_rows,
        "baseline": estimate and estimate.baseline,
        "giveaways": list(found.giveaways),
        "importances": dict(found.importances),
        "model_params": (list(found.members) or summary["best"]["params"]) if has_model else None,
        **summary,
    }


def _verdict(job: TuningJob, history: History) -> list[str]:
    found, lines = history.assessment or Assessment(), []
    if found.members:
        shares = ", ".join(f"{each['weight']:.0%} {each['name']}" for each in found.members)
        lines.append(f"The model is a blend of {shares}.")
    if found.estimate is not None:
        lines.append(estimate_line(found.estimate, history.fits.metric))
    elif job.table.check is None:
        lines.append(_TOO_FEW)
    return lines + [giveaway_line(shown(name)) for name in found.giveaways[:_MOST_GIVEAWAYS]]
