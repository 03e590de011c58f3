"""scikit-optimize's ways to write a space, and spaces that are too large to list."""

import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, clone
from troubles import table

from shmtune import BayesSearchCV
from shmtune.search.bayes.dimensions import Choices
from shmtune.search.bayes.notation import dimension_of, skopt_form


class Peak(BaseEstimator):
    def __init__(self, a=0, b=0):
        self.a, self.b = a, b

    def fit(self, X, y):
        return self

    def score(self, X, y):
        return -abs(self.a - 5)


@pytest.fixture(scope="module")
def skopt():
    return pytest.importorskip("skopt.space")


def search(space=None, **options):
    options = {"cv": 2, "n_jobs": 1, "random_state": 0, "n_iter": 14} | options
    return BayesSearchCV(Peak(), space, **options).fit(*table())


def tried(values, **options):
    return [params["b"] for params in search({"b": values}, **options).cv_results_["params"]]


def test_a_tuple_is_a_range_and_a_list_holds_choices():
    assert search({"a": (2, 8)}).best_params_ == {"a": 5}
    assert sorted(tried((2, 8))) == list(range(2, 9))
    assert sorted(tried([2, 8])) == [2, 8]
    for choices in [(1, 4, 9), (None, 3), (True, False), ("x", "y"), (0.5, 1.0, "sqrt"), (7,)]:
        assert Counter(tried(choices)) == Counter(choices)


@pytest.mark.parametrize(
    ("values", "kind", "middle"),
    [
        ((0, 1.0), float, (0.2, 0.8)),
        ((1e-6, 1, "log-uniform"), float, (1e-5, 0.05)),
        ((1, 10**6, "log-uniform", 2), int, (10, 50_000)),
        ((np.int64(1), np.int64(1000), "uniform"), int, (200, 800)),
    ],
)
def test_a_range_has_its_type_ends_and_scale(values, kind, middle):
    found = tried(values)
    assert {type(value) for value in found} == {kind}
    assert len(set(found)) == 14 and values[0] <= min(found) and max(found) <= values[1]
    assert middle[0] < np.median(found[:10]) < middle[1]


ENDS = st.integers(1, 99) | st.floats(0.01, 99)
TAILS = st.sampled_from([(), ("uniform",), ("log-uniform",), ("log-uniform", 2), (100,), ("x",)])


@pytest.mark.filterwarnings("ignore")
@given(ends=st.tuples(ENDS, ENDS).filter(lambda ends: ends[0] < ends[1]), tail=TAILS)
def test_tuples_are_read_as_scikit_optimize_reads_them(skopt, ends, tail):
    written = (*ends, *tail)
    theirs = skopt_form(skopt.check_dimension(written))
    assert repr(skopt_form(written) or list(written)) == repr(theirs)


def test_scikit_optimizes_classes_give_the_search_of_the_same_tuples(skopt):
    for made, written in [
        (skopt.Integer(2, 80), (2, 80)),
        (skopt.Integer(2, 80, prior="log-uniform", base=2), (2, 80, "log-uniform")),
        (skopt.Real(1, 10), (1.0, 10.0)),
        (skopt.Real(1e-3, 10, "log-uniform", transform="normalize"), (1e-3, 10, "log-uniform")),
        (skopt.Categorical([2, 8]), [2, 8]),
        (skopt.Categorical([(5, 5), None, "x"]), [(5, 5), None, "x"]),
    ]:
        assert repr(tried(made, n_iter=5)) == repr(tried(written, n_iter=5))


def test_scikit_optimize_is_never_imported():
    code = "from shmtune.search.bayes.space import Space; Space({'a': (1, 2)}, 1)"
    code += "; import sys; print(*sys.modules)"
    assert "skopt" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_search_spaces_is_another_name_for_the_space():
    found = search(search_spaces={"a": (2, 8)})
    for copy in (clone(found), pickle.loads(pickle.dumps(found))):
        assert copy.fit(*table()).best_params_ == {"a": 5}
    with pytest.raises(ValueError, match="got both"):
        search({"a": [1]}, search_spaces={"a": [1]})
    with pytest.raises(ValueError, match="got neither"):
        search()


def test_a_pair_gets_its_number_of_candidates_also_when_resumed(tmp_path):
    space = [({"a": (0.0, 9.0), "b": [0]}, 12), ({"a": (1, 2), "b": [1]}, 5), {"a": (50, 99)}]
    for n_results in (6, 99):
        found = search(
            space, n_iter=3, checkpoint=tmp_path / "a.db", on_result=stop_after(n_results)
        )
    assert Counter(p.get("b") for p in found.cv_results_["params"]) == {0: 12, 1: 2, None: 3}
    assert "resumed" in found.trials_["method"]


def stop_after(n_results):
    return lambda result: result.index + 1 >= n_results


def test_a_checkpoint_of_a_tuple_as_choices_is_not_replayed_as_a_range(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("notation", "space"):
            patch.setattr(f"shmtune.search.bayes.{module}.skopt_form", lambda given: None)
        assert sorted(tried((2, 8), checkpoint=tmp_path / "a.db")) == [2, 8]
    assert sorted(tried((2, 8), checkpoint=tmp_path / "a.db")) == list(range(2, 9))


@pytest.mark.parametrize("values", [range(10**9), range(10**12, 0, -7), range(2**64)])
def test_a_huge_range_is_searched_and_resumed_without_being_listed(values, tmp_path):
    found = tried(values, checkpoint=tmp_path / "a.db")
    assert len(set(found)) == 14 and all(type(each) is int and each in values for each in found)
    assert tried(values, checkpoint=tmp_path / "a.db") == found


@given(
    st.builds(range, st.integers(-9, 9), st.integers(10, 40), st.integers(1, 5)), st.floats(-50, 50)
)
def test_a_range_has_the_coordinates_of_its_list(values, wanted):
    ours, listed = dimension_of("a", values), Choices(list(values))
    assert [ours.value(at) for at in range(ours.size)] == list(values)
    gaps = [abs(each.value(each.locate(wanted)) - wanted) for each in (ours, listed)]
    assert gaps[0] == pytest.approx(gaps[1])


@pytest.mark.parametrize(
    ("space", "error", "message"),
    [
        ({"a": (8, 2)}, ValueError, r"write the list \[8, 2\]"),
        ({"a": (0, 1, "log-uniform")}, ValueError, "must begin above 0"),
        ({"a": (1, 9, "loguniform")}, ValueError, "Write 'uniform' or 'log-uniform'"),
        ({"a": [1, 9, "log-uniform"]}, ValueError, "write the tuple"),
        ({"a": range(0)}, TypeError, "not empty"),
        ([({"a": [1]}, 0)], TypeError, "from 1 up"),
    ],
)
def test_a_mistake_in_a_range_is_named(space, error, message):
    with pytest.raises(error, match=message):
        search(space)
