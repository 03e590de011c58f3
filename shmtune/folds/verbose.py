"""The lines that `verbose` prints for a fit, in the format that scikit-learn's users know."""

from dataclasses import dataclass

from joblib.logger import short_format_time

from shmtune.records import Params, Scores, Trial

WIDTH = 80


@dataclass(frozen=True)
class FitLines:
    verbose: int
    n_candidates: int
    n_splits: int

    def start(self, candidate: int, split: int, params: Params) -> str:
        return f"{self._tag(candidate, split)} START {_listed(params)}".ljust(WIDTH, ".")

    def end(self, trial: Trial, params: Params, test: Scores, train: Scores | None) -> str:
        text = _listed(params) + (";" if params else "")
        if self.verbose > 2:
            text += _scores(test, train)
        text += f" total time={short_format_time(trial.fit_time + trial.score_time)}"
        head = f"{self._tag(trial.candidate, trial.split)} END "
        return head + text.rjust(WIDTH - len(head), ".")

    def _tag(self, candidate: int, split: int) -> str:
        splits = f" {split + 1}/{self.n_splits}" if self.verbose > 2 else ""
        candidates = f"; {candidate + 1}/{self.n_candidates}" if self.verbose > 9 else ""
        return f"[CV{splits}{candidates}]"


def _listed(params: Params) -> str:
    return ", ".join(f"{name}={params[name]}" for name in sorted(params))


def _scores(test: Scores, train: Scores | None) -> str:
    if isinstance(test, dict):
        return "".join(
            f" {name}: {_pair(test[name], train[name] if isinstance(train, dict) else None)}"
            for name in sorted(test)
        )
    return ", score=" + (f"{test:.3f}" if train is None else _pair(test, train))


def _pair(test: float, train: Scores | None) -> str:
    return f"(test={test:.3f})" if train is None else f"(train={train:.3f}, test={test:.3f})"
