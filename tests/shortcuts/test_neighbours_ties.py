import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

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
    assert ties.within(cut, by_distance=True).tolist() == [True, False, False]
    assert not ties.within(cut, by_distance=False).any()
