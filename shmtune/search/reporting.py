"""Builds a search's report from its public attributes, as an unpickled one has no others."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, get_scorer_names

from shmtune.checkpoint.journal_values import plain
from shmtune.report.history import Fits, History, Plain
from shmtune.report.standings import FAULTS

_CUT_SHORT = "The search ended within an iteration, and chose from the last one that it finished."
_CHOSEN_BY_REFIT = "The best candidate is the one that the refit function chose, whatever its rank."
_CHOSE_A_FAILURE = (
    "The search chose candidate {}, because it counted failed fits as error_score={}. "
    "This report ranks only the candidates that had no failure."
)


def write_report(search: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted search's HTML report to `path`."""
    from shmtune.report.html import write_html  # Jinja and Plotly load only for a report

    write_html(history_of(search), path)


def inline_report(search: Any) -> str:
    """Return a fitted search's leaders and main charts as HTML for a notebook's cell."""
    from shmtune.report.inline import summary

    return summary(history_of(search))


def history_of(search: Any) -> History:
    """Return the history of a search from its attributes, or raise NotFittedError."""
    if not hasattr(search, "trials_"):
        raise NotFittedError(f"This {type(search).__name__} has no results yet. Call fit first.")
    trials, results = search.trials_, getattr(search, "all_cv_results_", search.cv_results_)
    params = results["params"]
    unknown = np.full(len(trials["split"]), np.nan)
    fits = Fits(
        **{name: trials[name] for name in ("candidate", "split", "status", "error", "method")},
        scores=_scores(search),
        worker=trials["worker"],
        seconds=trials["fit_time"] + np.nan_to_num(trials.get("score_time", unknown)),
        ended=trials.get("ended", unknown),
        n_rounds=trials["n_rounds"],
    )
    chosen = _chosen(search, results)
    resources = np.asarray(results.get("n_resources", [np.nan] * len(params)), float)
    notices = []
    if chosen is not None and np.isin(fits.status[fits.candidate == chosen], FAULTS).any():
        notices.append(_CHOSE_A_FAILURE.format(chosen, search.error_score))
        chosen = None
    elif chosen is not None and callable(search.refit):
        notices.append(_CHOSEN_BY_REFIT)
    elif chosen is not None and resources[chosen] < resources.max():
        notices.append(_CUT_SHORT)
    return History(
        title=f"{type(search).__name__}({type(search.estimator).__name__})",
        params=[_plain_params(each) for each in params],
        resources=resources,
        n_splits=search.n_splits_,
        fits=fits,
        state=ending(fits, len(fits.status)),
        chosen=chosen,
        stopped={} if chosen is None else {chosen: _plain_params(search.best_params_)},
        notices=notices,
        memory=search.memory_,
        details={"Plan": [] if search.plan_ is None else str(search.plan_).splitlines()},
    )


def metric_name(scorer_text: str) -> str:
    """Return the name that a scorer goes by, from its `repr`."""
    names = (name for name in get_scorer_names() if repr(get_scorer(name)) == scorer_text)
    made = re.match(r"make_scorer\((\w+)(, greater_is_better=False)?", scorer_text)
    return next(names, f"{'neg_' if made[2] else ''}{made[1]}" if made else "score")


def ending(fits: Fits, n_due: int) -> str:
    """Return "finished", "ended early" or "failed" for a search that is over."""
    if not n_due or np.count_nonzero(fits.status != "skipped") < n_due:
        return "ended early"
    return "finished" if (fits.status == "ok").any() else "failed"


def ranked_first(scores: Mapping[str, Any], metric: object) -> dict[str, Any]:
    """Return the scores by metric, with the metric that ranks the candidates first."""
    return {name: scores[name] for name in sorted(scores, key=lambda name: name != metric)}


def _plain_params(params: Mapping[str, Any]) -> dict[str, Plain]:
    return {name: plain(value) for name, value in params.items()}


def _scores(search: Any) -> dict[str, NDArray[Any]]:
    if not search.multimetric_:
        is_named = isinstance(search.scoring, str)
        name = search.scoring if is_named else metric_name(str(plain(search.scoring)))
        return {name: search.trials_["test_score"]}
    columns = search.trials_.items()
    scores = {name[5:]: column for name, column in columns if name.startswith("test_")}
    return ranked_first(scores, search.refit)


def _chosen(search: Any, results: Mapping[str, Any]) -> int | None:
    """`best_index_` counts the rows of `cv_results_`, which may be one iteration of several."""
    if not hasattr(search, "best_index_") or np.isnan(getattr(search, "best_score_", 0)):
        return None
    index, shown = int(search.best_index_), search.cv_results_
    if results is shown or len(results["params"]) == len(shown["params"]):
        return index
    is_same = np.asarray(results["iter"]) == shown["iter"][index]
    place = np.count_nonzero(np.asarray(shown["iter"][:index]) == shown["iter"][index])
    return int(np.flatnonzero(is_same)[place])
