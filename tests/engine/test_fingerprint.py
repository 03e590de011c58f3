"""A fingerprint ignores what no score depends on, and nothing else."""

import copy
import functools
import os
import pickle
import subprocess
import sys
import tracemalloc
from collections import OrderedDict
from pathlib import Path

import cloudpickle
import imblearn  # noqa: F401  # it adds to metadata requests, so every process must have it
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy import sparse, special, stats
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import check_scoring, f1_score, fbeta_score, get_scorer, make_scorer
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import all_estimators
from xgboost import XGBClassifier

from shmtune.fingerprint.hashing import fingerprint
from shmtune.memory import share


def plain_values():
    texts = [f"text {i}" for i in range(20)]
    yield from (None, True, False, 0, 1, -1, 2**70, 0.0, -0.0, 1.0, np.nan, 1j, "", "1", b"1")
    yield from ([], (), {}, set(), [1], (1,), {1}, [[1]], [1, []], [[1], []], range(3), slice(3))
    yield from (["ab", "c"], ["a", "bc"], texts, texts[::-1], [*texts[:-2], "text 1", "8text 19"])
    yield from ({"a": 1, "b": 2}, {"a": 2, "b": 1}, {0: 1, "a": 2}, set(texts), "\ud800")
    yield from (OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), [0.5] * 9, [0.5] * 8 + [1.5])
    yield from (np.float32(1), np.float64(1), np.int64(1), Path("a"), Path("b"), int, float)


def arrays():
    base = np.arange(12).reshape(3, 4)
    yield from (base, base.T, base.reshape(4, 3), base.view("u8"), base.view("f8"), base[:, ::2])
    yield from (base.astype(dtype) for dtype in (">i8", "M8[s]", "M8[ms]", "U2", "T", object))
    yield from (np.array(1), np.empty((0, 3)), np.empty((3, 0)), np.array(["a", None, np.nan]))
    yield from (np.ma.masked_less(base, 2), np.ma.masked_less(base, 3))
    yield np.ma.masked_array(base, base < 3, fill_value=-1)
    yield from (np.zeros(2, [(name, "i1"), ("b", "f8")]) for name in "xy")
    for layout in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr"):
        yield from (sparse.csr_array(matrix).asformat(layout) for matrix in (base, base[::-1]))
    yield from (sparse.csr_matrix(base), sparse.csr_array((3, 4)), sparse.csr_array((3, 5)))


def frames():
    frame = pd.DataFrame({"a": [1, 2], "b": [3.0, 4.0]})
    yield from (frame, frame[["b", "a"]], frame.set_axis(["a", "c"], axis=1), frame.astype(float))
    yield from (frame.set_axis([1, 0]), frame.rename_axis("row"), frame.set_index(["a", "b"]))
    yield from (frame["a"], frame["a"].rename("z"), frame.columns, frame.iloc[:0])
    for dtype in ("Int64", "Float32", "boolean", "Sparse[float]", "int64[pyarrow]", "category"):
        yield from (pd.Series(v, dtype=dtype) for v in ([1, None], [None, 1], [1, 0], [0, None]))
    usual = pd.Series(["a"]).dtype  # before pandas 3, that is object too
    for dtype in dict.fromkeys((usual, "string", np.dtype(object), pd.ArrowDtype(pa.string()))):
        yield from (pd.Series(v, dtype=dtype) for v in (["a", None], ["a", ""], ["a", "None"]))
    for categories, ordered in (("ab", False), ("ab", True), ("ba", False), ("abc", False)):
        yield pd.Series(pd.Categorical(["a", "b"], list(categories), ordered))
    for zone in (None, "UTC", "Europe/Paris"):
        yield from (pd.Series(pd.to_datetime([0, ns]).tz_localize(zone)) for ns in (1, 2))
    yield from (pd.Series(pd.period_range(year, periods=2, freq="Y")) for year in ("2020", "2021"))
    yield from (pd.Series(pd.interval_range(start, periods=2)) for start in (0, 1))
    for dtype in (pl.Int64, pl.Float32, pl.Boolean, pl.Datetime("ns"), pl.Decimal(9, 2)):
        yield from (pl.Series(v).cast(dtype) for v in ([1, None], [None, 1], [1, 0]))
    names = [str(i) for i in range(50)]
    for dtype in (
        pl.String,
        pl.Categorical,
        pl.Enum(names),
        pl.Enum([*names[:25], "x", *names[26:]]),
    ):
        yield from (
            pl.DataFrame({"a": pl.Series(v, dtype=dtype)}) for v in (["0", "1"], ["1", "0"])
        )
    yield from (pl.DataFrame({"a": [[1], [2]]}), pl.DataFrame({"b": [[1], [2]]}))
    yield from (pa.table({"a": v}) for v in ([1, None], [1, 2], ["1", "2"]))
    yield pa.table({"a": [1, 2]}, metadata={"index": "a"})


def estimators():
    yield from (
        Ridge(),
        Ridge(alpha=2.0),
        XGBClassifier(),
        XGBClassifier(eta=0.1),
        LGBMClassifier(),
    )
    yield from (make_pipeline(StandardScaler(), Ridge(alpha=alpha)) for alpha in (1.0, 2.0))
    yield from (StandardScaler().set_output(transform=kind) for kind in (None, "pandas", "polars"))
    for pattern in "ab":
        yield make_column_transformer((StandardScaler(), make_column_selector(pattern)))
    with config_context(enable_metadata_routing=True):
        routed = [Ridge().set_fit_request(sample_weight=ask) for ask in (True, False, "weight")]
        routed += [get_scorer("r2").set_score_request(sample_weight=ask) for ask in (True, False)]
    yield from routed
    for y in ([0, 1], [0, 2]):
        yield FrozenEstimator(DecisionTreeRegressor(random_state=0).fit([[0], [1]], y))
    for function in (np.log, np.exp, special.expit, special.logit, np.sum, abs, lambda X: X):
        yield FunctionTransformer(function)
    yield from (get_scorer(name) for name in ("r2", "accuracy", "f1_macro", "f1_micro"))
    yield from (make_scorer(fbeta_score, beta=beta) for beta in (1, 2))
    yield from (make_scorer(f1_score, greater_is_better=False), check_scoring(Ridge()))
    yield from (check_scoring(Ridge(), {"r2", name}) for name in ("accuracy", "f1"))
    yield from (functools.partial(f1_score, average=kind) for kind in ("macro", "micro"))


def sources_of_chance():
    yield from (
        KFold(3),
        KFold(4),
        RepeatedKFold(),
        PredefinedSplit([0, 1]),
        PredefinedSplit([1, 0]),
    )
    for seed in (0, 1):
        yield from (np.random.RandomState(seed), np.random.default_rng(seed))
        yield KFold(shuffle=True, random_state=np.random.RandomState(seed))
    for used in (np.random.RandomState(0), np.random.default_rng(0)):
        used.random()
        yield used
    yield from (stats.uniform(0, 1), stats.uniform(0, 2), stats.norm(0, 1), stats.norm(scale=2))
    yield from (stats.randint(1, 5), stats.loguniform(1, 5), stats.dirichlet([1, 2]))
    yield from (stats.rv_discrete(values=([1, top], [0.5, 0.5])) for top in (2, 3))
    yield from (stats.rv_histogram(([1, top], [0, 1, 2]))() for top in (2, 3))


def distinct_values():
    return [*plain_values(), *arrays(), *frames(), *estimators(), *sources_of_chance()]


def test_different_values_have_different_fingerprints():
    seen = {}
    for value in distinct_values():
        assert seen.setdefault(fingerprint(value), value) is value


def test_copies_have_the_same_fingerprint():
    for value in distinct_values():
        if isinstance(value, np.ndarray) and not value.dtype.isnative:
            continue  # pickle swaps its bytes
        if isinstance(value, np.ndarray) and value.dtype.kind == "T":
            continue  # deepcopy of these crashes NumPy 2.0
        for duplicate in (copy.deepcopy(value), pickle.loads(cloudpickle.dumps(value))):
            assert fingerprint(duplicate) == fingerprint(value), value


def test_shared_data_has_the_fingerprint_of_its_source():
    for value in [*arrays(), *frames()]:
        assert fingerprint(share(value)) == fingerprint(value), value


def test_another_process_gets_the_same_fingerprints():
    code = (
        "import runpy, sys; names = runpy.run_path(sys.argv[1], run_name='values');"
        "print(*map(names['fingerprint'], names['distinct_values']()))"
    )
    env = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code, __file__], env=env, text=True)
    for value, theirs in zip(distinct_values(), printed.split(), strict=True):
        assert fingerprint(value) == theirs, value


def test_plain_values_keep_the_fingerprints_that_released_checkpoints_hold():
    frame = pd.DataFrame(
        {"a": [1, 2], "b": pd.Categorical([3, 3])}, columns=pd.Index(["a", "b"], object)
    )
    values = [
        {"alpha": 0.1, "depth": 3, "kind": "é", "on": True, "weights": None, "sizes": (8, 4)},
        [f"text {i}" for i in range(10)],
        np.arange(6, dtype="<f4").reshape(2, 3),
        {"C": np.float64(0.5)},
        sparse.eye_array(3, format="csr"),
        frame,
    ]
    assert [fingerprint(value) for value in values] == [
        "7d6ebd75f568e374838b557c768d20a3",
        "3ae275b2cb5ec7f0b72fbe9b13260327",
        "13f58d6837cb4e3888e7676b4050aba7",
        "706b52a283dee969ff978e52a26eca07",
        "b0f0a74aa832077197f0ba4fd983ad41",
        "8f32f3144cfd5063399e3770d4aad9f2",
    ]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_scikit_learn_estimator_equals_its_clone():
    instances = []
    for _, kind in all_estimators():
        try:
            instances.append(kind())
        except TypeError:  # it needs an argument
            instances.append(kind)
    prints = [fingerprint(instance) for instance in instances]
    assert len(set(prints)) == len(instances)
    assert prints == [fingerprint(clone(instance, safe=False)) for instance in instances]


NESTED = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 20) | st.text("ab1;", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.tuples(inner, inner),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(NESTED, max_size=3), max_size=20))
def test_fingerprints_are_as_distinct_as_reprs(calls):
    assert len({fingerprint(*call) for call in calls}) == len({repr(call) for call in calls})


def test_order_of_keys_and_identity_of_values_do_not_matter():
    row = [1.0, "x"]
    assert fingerprint({"a": row, "b": row}) == fingerprint({"b": list(row), "a": list(row)})
    assert fingerprint({1: "a", None: "b"}) == fingerprint({None: "b", 1: "a"})


def test_values_that_contain_themselves():
    def loop(first):
        items = [first]
        items.append({"outer": items})
        return items

    assert fingerprint(loop(1)) == fingerprint(loop(1)) != fingerprint(loop(2))


@pytest.mark.parametrize("shape", [(600_000,), (700, 900), (2, 300_000), (2, 3, 100_000)])
def test_a_large_array_counts_every_cell_in_any_layout(shape, tmp_path):
    rng = np.random.default_rng(0)
    array = rng.integers(0, 100, shape, dtype=np.uint8)
    expected = fingerprint(array)
    np.save(tmp_path / "array.npy", array)
    assert fingerprint(np.load(tmp_path / "array.npy", mmap_mode="r")) == expected
    assert fingerprint(np.asfortranarray(array)) == expected
    assert fingerprint(np.repeat(array, 2, axis=-1)[..., ::2]) == expected
    for cell in [0, 2**18 - 1, 2**18, array.size - 1, *rng.integers(array.size, size=20)]:
        changed = array.copy()
        changed.flat[cell] += 1
        assert fingerprint(changed) != expected


def test_a_strided_array_is_not_copied_whole():
    table = np.zeros((5_000, 1_001))
    tracemalloc.start()
    try:
        fingerprint(table[:, :-1], table.T)
        assert tracemalloc.get_traced_memory()[1] < table.nbytes / 4
    finally:
        tracemalloc.stop()


def test_caches_blocks_and_chunks_do_not_matter():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "c": pd.Categorical(["x", "y"])})
    matrix = sparse.random_array((5, 5), density=0.5, format="csr", rng=0)
    before = fingerprint(frame, matrix)
    frame.describe(), frame.loc[1], frame.groupby("c").sum(), frame.index.is_unique
    assert matrix.has_canonical_format
    assert fingerprint(frame, matrix) == before
    assert fingerprint(pd.concat([frame[[name]] for name in frame], axis=1), matrix) == before
    whole = pl.DataFrame({"a": [1, None], "b": ["x", "y"]})
    chunked = pl.concat([whole[:1], whole[1:]], rechunk=False)
    assert fingerprint(chunked, chunked.to_arrow()) == fingerprint(whole, whole.to_arrow())


def test_callbacks_are_neither_counted_nor_removed():
    callbacks = pytest.importorskip("sklearn.callback")
    watched = StandardScaler().set_callbacks(callbacks.ProgressBar())
    attributes = dict(vars(watched))
    assert fingerprint(make_pipeline(watched)) == fingerprint(make_pipeline(StandardScaler()))
    assert vars(watched) == attributes


def test_an_earlier_fit_leaves_no_trace_in_a_clone_or_its_scorer():
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True)
        before = fingerprint(clone(model), check_scoring(model))
        model.fit([[0], [1]], [0, 1])
        assert fingerprint(clone(model), check_scoring(model)) == before


def test_the_global_random_state_does_not_matter():
    def space():
        return stats.loguniform(1, 2), stats.randint(1, 9), stats.dirichlet([1, 2]), np.random.rand

    used = space()
    before = fingerprint(used)
    for distribution in used[:-1]:
        distribution.rvs()
    assert fingerprint(used) == fingerprint(space()) == before


class Forgetful(BaseEstimator):
    def __init__(self, rate=1):
        self.rate = rate

    def __getstate__(self):
        return {}


def test_a_parameter_counts_even_if_pickling_drops_it():
    assert fingerprint(Forgetful(1)) != fingerprint(Forgetful(2))


def test_what_cannot_be_read_is_named_with_the_way_to_it(tmp_path):
    rows = (row for row in range(3))
    with pytest.raises(TypeError, match=r"a generator in 'rows' in 'kw_args' in a FunctionTrans"):
        fingerprint(FunctionTransformer(kw_args={"rows": rows}))
    with pytest.raises(TypeError, match="frompyfunc"):
        fingerprint(np.frompyfunc(abs, 1, 1))
    with open(__file__) as file, pytest.raises(TypeError, match="TextIOWrapper"):
        fingerprint(file)
    with pytest.raises(TypeError, match="nested too deeply"):
        fingerprint(functools.reduce(lambda inner, _: [inner], range(5_000), []))
