"""Does the work of `shmtune run`: it searches, fits the model and writes the output."""

import os
import pickle
import re
import shlex
import warnings
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sklearn.exceptions import FitFailedWarning

from shmtune.cli import destination, finishing, outputs, results
from shmtune.cli.console import FAILED, explained, say
from shmtune.cli.interruptions import Interruptions
from shmtune.cli.job import TuningJob, open_job
from shmtune.fingerprint.hashing import NoFingerprint
from shmtune.model.tuned import TunedModel
from shmtune.report.assessment import Assessment
from shmtune.report.history import History
from shmtune.report.joining import joint_history
from shmtune.report.wording import figures
from shmtune.search.portfolio.blend import Member
from shmtune.search.portfolio.family import Family, histories_of
from shmtune.search.portfolio.turns import Portfolio

_NO_SCORES = "no candidate was scored on every fold. Fix the failures above, or allow more time."
_FLAGS = {
    "memory_limit": "--memory-limit",
    "fit_timeout": "--fit-timeout",
    "time_budget": "--time-budget",
    "leave early_stopping_rounds out": "pass --early-stopping-rounds 0",
    "early_stopping_rounds": "--early-stopping-rounds",
    "lower n_jobs": "lower --workers",
}


@dataclass
class _Outcome:
    """Holds what a run has achieved so far."""

    assessment: Assessment
    model: bytes | None = None  # as it is saved
    failure: BaseException | None = None


def tune(arguments: Namespace, folder: Path) -> int:
    """Run the search, write its output to the folder, and return the exit status.

    A search that fails or is interrupted still writes the results that it has.
    """
    own = None if arguments.checkpoint else folder / destination.CHECKPOINT
    is_new = own is not None and not own.exists()
    arguments.checkpoint = arguments.checkpoint or str(own)
    with open_job(arguments) as job:
        say(f"Tuning {job.outline}")
        say(f"Finished fits are kept in {arguments.checkpoint}. {_how_to_resume(folder)}")
        outcome, interruptions = (
            _Outcome(Assessment(giveaways=job.table.giveaways)),
            Interruptions(),
        )
        try:
            with interruptions.handled():
                _make_model(job, outcome, interruptions, needs_checkpoint=own is None)
        except (Exception, KeyboardInterrupt) as error:
            if not histories_of(job.families):
                if is_new:
                    Path(arguments.checkpoint).unlink(missing_ok=True)
                if isinstance(error, ValueError | MemoryError):
                    raise ValueError(_with_flags(explained(error))) from error
                if isinstance(error, KeyboardInterrupt) and interruptions.status:
                    return interruptions.status
                raise
            outcome.failure = error
        is_interrupted = bool(interruptions.status) or isinstance(
            outcome.failure, KeyboardInterrupt
        )
        history = _history(job, arguments, outcome, is_interrupted)
        # An interrupted run may not yet have got as far as the one that it resumes.
        asked, replaces = folder, arguments.overwrite and outcome.model is not None
        replaces &= not (is_interrupted and (folder / destination.MODEL).exists())
        folder = destination.unused_folder(asked, replaces)
        if is_new and folder != asked:
            with suppress(FileNotFoundError):
                os.rename(arguments.checkpoint, folder / destination.CHECKPOINT)
        for line in results.failure_lines(history):
            say(_with_flags(line))
        outputs.write(job, history, outcome.model, folder, arguments.json)
    if is_interrupted:
        has = "no model" if outcome.model is None else "only the best model so far"
        advice = _how_to_resume(folder if is_new else asked)
        say(f"shmtune run: interrupted, so there is {has}. {advice}")
        return interruptions.status or 130
    if outcome.failure is not None:
        has_scores = any(each.leaders for each in job.families) or not results.failure_lines(
            history
        )
        cause = _with_flags(explained(outcome.failure)) if has_scores else _NO_SCORES
        say(f"shmtune run: there is no model: {cause}")
        return FAILED
    return 0


def _make_model(
    job: TuningJob, outcome: _Outcome, interruptions: Interruptions, needs_checkpoint: bool
) -> None:
    members = _search(job, interruptions, needs_checkpoint)
    model, members = finishing.fit_final(job, members)
    table = job.table
    labels = None if table.classes is None else table.classes.tolist()
    saved = pickle.dumps(TunedModel(model, table.features, labels, table.types))
    outcome.model, outcome.assessment = saved, finishing.described(job, members)
    outcome.assessment = finishing.assessed(outcome.assessment, job, model, members)


def _search(job: TuningJob, interruptions: Interruptions, needs_checkpoint: bool) -> list[Member]:
    fits, closing = finishing.final_fits(job), finishing.closing_seconds(job)
    portfolio = Portfolio(job.families, job.blends, job.search.time_budget, fits, closing)
    interruptions.on_first = portfolio.stop
    arguments = job.X, job.table.y, job.fit_params, _tell_of if job.blends else lambda _: None
    try:
        with warnings.catch_warnings():  # failures are told once, with their causes
            warnings.simplefilter("ignore", FitFailedWarning)
            warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
            try:
                portfolio.run(*arguments)
            except NoFingerprint:
                if needs_checkpoint:
                    raise
                say(
                    "This run cannot be resumed, since its estimator's code or settings cannot be "
                    "recorded."
                )
                for family in job.families:
                    family.search.checkpoint = None
                portfolio.run(*arguments)
    except KeyboardInterrupt:
        if interruptions.must_leave or not interruptions.status or not portfolio.members:
            raise
    interruptions.end_search()
    if not portfolio.members:
        raise ValueError(_NO_SCORES)
    return portfolio.members


def _tell_of(family: Family) -> None:
    if family.leaders:
        say(f"First score of {family.name}: {figures(family.best_score, 5)}")


def _how_to_resume(folder: Path) -> str:
    return f"To resume, run the same command with -o {shlex.quote(str(folder))} --overwrite."


def _with_flags(message: str) -> str:
    """A search's message, in the words of the command line."""
    return re.sub(rf"\b({'|'.join(_FLAGS)})\b", lambda found: _FLAGS[found[0]], message)


def _history(
    job: TuningJob, arguments: Namespace, outcome: _Outcome, is_interrupted: bool
) -> History:
    histories = histories_of(job.families)
    history = joint_history(histories) if job.blends else histories.popitem()[1]
    state = "failed" if outcome.failure else "finished"
    return replace(
        history,
        title=f"{job.title} on {Path(arguments.files[0]).name}",
        state="interrupted" if is_interrupted else state,
        details={"Data": [*job.table.notes, f"Tuning {job.outline}"], **history.details},
        assessment=outcome.assessment,
    )
