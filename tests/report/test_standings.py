import pickle

import numpy as np
import pytest
from histories import history
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier

from shmtune import GridSearchCV, HalvingGridSearchCV, HyperbandSearchCV
from shmtune.report.charts import leaders_in_turn, score_range
from shmtune.report.failures import failures_of
from shmtune.report.standings import standings_of
from shmtune.report.timeline import MAX_BARS, bars_of
from shmtune.search.reporting import history_of

X, y = load_iris(return_X_y=True)
GRID = {"alpha": list(np.logspace(-2, 3, 9))}


def test_only_complete_candidates_are_ranked_and_ties_share_a_rank():
    standings = standings_of(
        history(
            [[1, 3], [9, "pruned"], [2, 2], [0, 1], [5, "failed"], ["skipped"] * 2, [1, np.nan]]
        )
    )
    assert list(standings.rank) == [1, 0, 1, 3, 0, 0, 0]
    assert list(standings.status[[1, 4, 5, 6]]) == ["pruned", "failed", "not run", "no score"]


def test_a_pruned_candidate_is_judged_against_the_leader_on_its_own_splits():
    standings = standings_of(history([[10, 20], [9, "pruned"], ["pruned", 12]]))
    assert list(standings.estimate) == [15, 14, 7]
    assert list(standings.order) == [0, 1, 2]


def test_the_best_so_far_follows_the_order_of_finishing():
    record = history([[2], [1], [3], [3], [4]])
    assert leaders_in_turn(record, standings_of(record)) == [0, 2, 4]


def test_a_diverged_score_does_not_flatten_the_axis():
    low, high = score_range(np.array([0.9, 0.8, 0.85, 0.7, -1e9]), np.array([0.9]))
    assert 0.6 < low < 0.7 < 0.9 < high < 1


def test_failures_are_grouped_by_their_last_exception():
    fits = history([["failed"], ["failed"], ["crashed"], ["crashed"], ["failed"]]).fits
    trace = 'Traceback (most recent call last):\n  File "a"\n    f()\n{}\n'.format
    fits.error[:] = [
        trace("KeyError: 1") + trace("a.b.Error: not in {'x', 'y'}: 1.5"),
        trace("a.b.Error: not in {'y', 'x'}: 2"),
        "Candidate 2 (k='a') was killed by SIGSEGV on split 0.",
        "Candidate 3 (k='b') was killed by SIGSEGV on split 0.",
        trace("ValueError: \nanother"),
    ]
    failures = failures_of(fits)
    assert [each.candidates for each in failures] == [[0, 1], [2, 3], [4]]
    assert failures[0].cause == "Error: not in {'x', 'y'}: 1.5" and "another" in failures[2].cause


def test_a_batch_of_fits_is_laid_end_to_end():
    fits = history([[1], [1], [1]], n_workers=1).fits
    fits.ended[:], fits.seconds[:] = 10, 2
    assert [(bar.start, bar.end) for bar in bars_of(fits)] == [(4, 6), (6, 8), (8, 10)]


def test_many_fits_merge_into_few_bars_and_none_is_lost():
    bars = bars_of(history(np.ones((4000, 5)).tolist()).fits)
    assert len(bars) <= MAX_BARS + 2 and sum(bar.n_fits for bar in bars) == 20_000


@pytest.mark.parametrize("kind", [GridSearchCV, HalvingGridSearchCV, HyperbandSearchCV])
def test_the_report_and_the_search_agree_on_the_winner(kind):
    options = {} if kind is GridSearchCV else {"random_state": 0}
    search = kind(RidgeClassifier(), GRID, cv=3, n_jobs=1, **options).fit(X, y)
    record = history_of(pickle.loads(pickle.dumps(search)))
    standings = standings_of(record)
    assert record.params[standings.best] == search.best_params_
    assert standings.mean[standings.best] == pytest.approx(search.best_score_)
    assert standings.rank[standings.best] == 1


@pytest.mark.filterwarnings("ignore")
def test_a_failure_that_won_by_its_error_score_is_named_and_not_shown_as_the_best():
    options = {"scoring": "neg_mean_absolute_error", "error_score": 0, "refit": False, "n_jobs": 1}
    record = history_of(GridSearchCV(RidgeClassifier(), {"alpha": [1, -1]}, **options).fit(X, y))
    assert standings_of(record).best == 0
    assert "chose candidate 1" in record.notices[0] and "error_score=0" in record.notices[0]


def test_the_choice_of_a_refit_function_is_the_best():
    search = GridSearchCV(RidgeClassifier(), GRID, refit=lambda results: 8, n_jobs=1)
    record = history_of(search.fit(X, y))
    assert standings_of(record).best == 8 and "refit function" in record.notices[0]


def test_a_search_without_the_later_columns_is_reported(tmp_path):
    search = GridSearchCV(RidgeClassifier(), GRID, n_jobs=1)
    with pytest.raises(NotFittedError):
        search.report(tmp_path / "r.html")
    del search.fit(X, y).trials_["ended"], search.trials_["score_time"]
    search.report(tmp_path / "r.html")
    assert "No times were recorded" in (tmp_path / "r.html").read_text()
