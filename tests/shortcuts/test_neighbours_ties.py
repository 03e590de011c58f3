import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context, model_selection
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import shmtune
from shmtune.shortcuts.neighbours.screen import screened
from shmtune.shortcuts.neighbours.ties import Ties, ask_again
from shmtune.shortcuts.neighbours.votes import Nearest


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("step", [1, 1.0, 0.3, np.float32(0.3)], ids=repr)
def test_some_rows_asked_again_get_the_answers_of_a_whole_query(step, metric, in_order):
    random = np.random.default_rng(0)
    X = random.integers(1, 3, (1400, 17)).astype(np.asarray(step).dtype) * step
    X_train, X_test = X[:700], X[700:]
    model = KNeighborsClassifier(9, metric=metric).fit(X_train, np.zeros(700))
    rows = np.append(np.flatnonzero(random.random(699) < 0.05), 699)

    with threadpool_limits(1), config_context(pairwise_dist_chunk_size=32):
        distances, indices = model.kneighbors(X_test)
        again = ask_again(model, X_train, X_test, rows, in_order=in_order)

    arranged = np.asarray if in_order else np.sort
    assert_array_equal(again.distances, distances[rows])
    assert_array_equal(arranged(again.indices), arranged(indices[rows]))


def test_only_a_tie_that_could_change_the_vote_is_in_doubt():
    ties = Ties(["a", "a", "a", "b"], KNeighborsClassifier())
    distances = [[1, 2, 3, 4], [1, 2, 2, 4], [1, 2, 2, 4], [2, 2, 2, 4], [1, 2, 2, 2]]
    indices = [[0, 1, 3, 2], [0, 1, 2, 3], [0, 1, 3, 2], [3, 1, 2, 0], [3, 0, 1, 2]]
    found = Nearest(np.array(distances, float), np.array(indices))
    assert ties.at_the_edge(found, 2).tolist() == [False, False, True, True, True]


def test_distances_that_differ_only_by_rounding_are_tied():
    ties = Ties(["a", "b", "a"], KNeighborsClassifier())
    distances = np.array([[2, np.nextafter(2, 3), 4], [2, 2 + 1e-9, 4]])
    found = Nearest(distances, np.tile(np.arange(3), (2, 1)))
    assert ties.at_the_edge(found, 1).tolist() == [True, False]


def test_the_order_of_a_tie_matters_only_in_a_weighted_draw():
    ties = Ties([0, 0, 1, 1], KNeighborsClassifier())
    distances = [[2, 2, 2, 2], [1, 2, 2, 2], [0, 0, 0, 0]]
    cut = Nearest(np.array(distances, float), np.tile(np.arange(4), (3, 1)))
    assert ties.within(cut, is_weighted=True).tolist() == [True, False, False]
    assert not ties.within(cut, is_weighted=False).any()


def test_a_tie_is_left_open_where_the_nearer_neighbours_decide_the_label():
    ties = Ties([0, 0, 0, 1, 1, 1], KNeighborsClassifier())
    distances = [[1, 1, 2, 2], [1, 1.9, 2, 2], [0, 1, 2, 2], [1, 2, 2, 2], [0, 0, 0, 0]]
    indices = [[0, 1, 2, 3], [0, 3, 1, 4], [0, 3, 4, 1], [0, 1, 2, 3], [0, 1, 2, 3]]
    found, rows = Nearest(np.array(distances), np.array(indices)), np.arange(5)
    assert ties.may_turn(found, 3, rows, {"uniform"}).tolist() == [0, 1, 1, 1, 1]
    assert ties.may_turn(found, 3, rows, {"distance"}).tolist() == [0, 1, 0, 1, 1]


@pytest.mark.filterwarnings("ignore:The training rows")
@pytest.mark.parametrize("seed", range(12))
def test_labels_among_many_ties_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    X = random.integers(3, size=(330, 5)) * random.choice([0.1, 0.3, 0.7], 5)
    X = X.astype((float, np.float32)[seed % 4 == 3])
    y = (3 * X[:, 0] + random.random(330) * (2, 5, 50)[seed % 3]).astype(int)
    model = KNeighborsClassifier(algorithm=("brute", "brute", "kd_tree")[seed // 4], p=1 + seed % 2)
    grid = {"n_neighbors": [1, 2, 5, 8, 13], "weights": ["uniform", "distance"]}
    options = {"cv": model_selection.KFold(2), "refit": False, "n_jobs": 1}
    with threadpool_limits(1):
        ours, theirs = (
            library.GridSearchCV(model, grid, **options).fit(X, y)
            for library in (shmtune, model_selection)
        )
    assert set(ours.trials_["method"]) == {"neighbours"}
    for key in ("split0_test_score", "split1_test_score"):
        assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])


@pytest.mark.parametrize("seed", range(12))
def test_screened_distances_are_those_of_brute_force(seed):
    random = np.random.default_rng(seed)
    n_columns, k = (1, 5, 17, 64)[seed % 4], (1, 4, 11)[seed % 3]
    X = random.standard_normal((1300, n_columns)) * random.lognormal(size=n_columns)
    X = (X.round(1 + (n_columns == 1)) if seed % 2 else X) + (0, 1.7e9)[seed > 8]
    X_train, X_test = X[:1001], X[900:] + (seed == 4)
    model = KNeighborsClassifier(k, p=1, algorithm="brute").fit(X_train, np.zeros(1001))
    distances, indices = screened(model, X_train, X_test)
    assert_array_equal(distances, model.kneighbors(X_test, k + 2)[0])
    assert_array_equal(distances, abs(X_test[:, None] - X_train[indices]).cumsum(axis=2)[..., -1])
    assert all(len(set(row)) == k + 2 for row in indices.tolist())


@pytest.mark.parametrize("outlier", [1e9, 1e308])
def test_an_outlier_leaves_the_query_to_brute_force(outlier):
    X = np.random.default_rng(0).standard_normal((600, 3))
    X[-1] = outlier, -outlier, outlier
    model = KNeighborsClassifier(3, p=1, algorithm="brute").fit(X, np.zeros(600))
    assert screened(model, X, X[:50]) is None
