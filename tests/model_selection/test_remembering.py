"""Calls reuse what earlier calls have made, and only while it is still right."""

import gc
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from leaks import eventually, segments
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures
from sklearn.random_projection import GaussianRandomProjection
from threadpoolctl import threadpool_info
from xgboost import XGBClassifier

from shmtune import cross_val_score, validation_curve
from shmtune.engine import grouping
from shmtune.engine.remembering import RememberingQueue
from shmtune.engine.scheduler import StageJob
from shmtune.fingerprint.purity import fingerprint_if_pure
from shmtune.memory import cache
from shmtune.memory.cache import CACHE, SharedCache

CV = 2 * os.cpu_count()  # no core is spare, for which a library's own threads would be sooner
MODELS = {
    "xgboost": lambda size: XGBClassifier(n_estimators=size),
    "lightgbm": lambda size: LGBMClassifier(n_estimators=size, verbose=-1),
    "hist": lambda size: HistGradientBoostingClassifier(max_iter=size, random_state=0),
    "forest": lambda size: RandomForestClassifier(size, random_state=0),
    "pipeline": lambda size: make_pipeline(PolynomialFeatures(), GaussianNB(var_smoothing=size)),
}
STATE = {"n_columns": 2}

pytestmark = pytest.mark.usefixtures("even_if_tiny")


def table(n_rows=400):
    return make_classification(n_rows, 6, n_informative=4, random_state=0)


@pytest.fixture
def made(monkeypatch):
    """Counts the stages that are made, by label."""
    counts, ended = Counter(), RememberingQueue.ended

    def counting(self, worker, job, outcome):
        if isinstance(job, StageJob) and job.part is None:
            counts[job.entry.stage.label] += 1
        ended(self, worker, job, outcome)

    monkeypatch.setattr(RememberingQueue, "ended", counting)
    return counts


def check(model, X, y, n_jobs=None, **options):
    options = {"cv": CV, "scoring": "neg_log_loss"} | options
    got = cross_val_score(model, X, y, n_jobs=n_jobs, **options)
    assert_allclose(got, theirs.cross_val_score(model, X, y, **options), atol=1e-7)


@pytest.mark.parametrize("name", MODELS)
def test_a_later_call_makes_no_stage_until_the_data_changes_in_place(name, made):
    X, y = table()
    check(MODELS[name](2), X, y)
    first = made.total()
    check(MODELS[name](3), X[:], y.copy())
    assert made.total() == first > 0
    held = CACHE.nbytes
    X[:200, :3] *= -1
    check(MODELS[name](3), X, y)
    assert made.total() == 2 * first
    assert CACHE.nbytes < 1.5 * held


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_other_targets_weights_and_splits_get_their_own_stages(name):
    (X, y), model = table(), MODELS[name](2)
    weights = np.ones(len(y))
    check(model, X, y, params={"sample_weight": weights}, cv=theirs.KFold(CV))
    weights[::2] = 9
    check(model, X, y, params={"sample_weight": weights}, cv=theirs.KFold(CV))
    y[:100] = 1 - y[:100]
    check(model, X, y, params={"sample_weight": weights}, cv=theirs.KFold(CV))
    shuffled = theirs.KFold(CV, shuffle=True, random_state=0)
    check(model, X, y, params={"sample_weight": weights}, cv=shuffled)


def test_changes_in_frames_sparse_matrices_and_lists_are_noticed(made):
    X, y = table()
    frame, matrix = pd.DataFrame(X), sparse.csr_array(np.abs(X))
    texts = [f"w{label} v{row % 7}" for row, label in enumerate(y)]
    squares = make_pipeline(PolynomialFeatures(), MultinomialNB())

    def change_frame():
        frame.iloc[:100, 1] = 5.0

    cases = [
        (MODELS["pipeline"](1), frame, change_frame),
        (squares, matrix, lambda: matrix.data[:600].fill(3)),
        (make_pipeline(CountVectorizer(), MultinomialNB()), texts, texts.reverse),
    ]
    for model, data, change in cases:
        check(model, data, y, n_jobs=1)
        made.clear()
        check(model, data, y, n_jobs=1)
        assert not made
        change()
        check(model, data, y, n_jobs=1)
        assert made


def test_a_slow_first_step_is_kept_when_the_next_one_changes(made):
    X, y = table()
    for n_components in (2, 3):
        made.clear()
        check(make_pipeline(PolynomialFeatures(), PCA(n_components), GaussianNB()), X, y)
    assert made == {"transforming": CV}


def first_columns(X):
    return X[:, : STATE["n_columns"]]


class Columns(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.fitted_ = True
        return self

    def transform(self, X):
        return first_columns(X)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_users_step_is_kept_until_its_state_or_code_changes(n_jobs, made, monkeypatch):
    (X, y), model = table(), make_pipeline(Columns(), GaussianNB())
    check(model, X, y, n_jobs)
    check(model, X, y, n_jobs)
    assert made.total() == CV
    monkeypatch.setitem(STATE, "n_columns", 4)
    check(model, X, y, n_jobs)
    monkeypatch.setattr(first_columns, "__code__", (lambda X: X[:, -1:]).__code__)
    check(model, X, y, n_jobs)
    assert made.total() == 3 * CV


def test_a_step_that_reads_a_file_is_fitted_anew(tmp_path):
    (X, y), path = table(), str(tmp_path / "columns.npy")
    model = make_pipeline(FunctionTransformer(lambda X: X[:, np.load(path)]), GaussianNB())
    for columns in ([0, 1], [2, 3]):
        np.save(path, columns)
        check(model, X, y, n_jobs=1)


class Document:
    def __init__(self, name):
        self.name = name

    def stat(self):
        return os.stat(self.name)


@pytest.mark.parametrize("kind", [Path, Document])
def test_rows_that_lead_to_files_are_read_anew(kind, tmp_path):
    y, names = np.arange(4 * CV) % 2, [str(tmp_path / str(row)) for row in range(4 * CV)]
    sizes = FunctionTransformer(lambda rows: np.array([[row.stat().st_size] for row in rows]))
    model, X = make_pipeline(sizes, PolynomialFeatures(), GaussianNB()), list(map(kind, names))
    for gap in (0, 9):
        for row, name in enumerate(names):
            Path(name).write_text("x" * (row % 3 + gap * y[row]))
        check(model, X, y, n_jobs=1)


def test_the_folds_of_a_precomputed_kernel_are_not_those_of_a_square_table(made, monkeypatch):
    monkeypatch.setattr(grouping, "LARGE", 0)
    X, y = table(40)
    kernel = X @ X.T
    options = {"param_name": "alpha", "param_range": [1, 2, 3, 4], "cv": 2}
    for name in ("linear", "precomputed"):
        model = KernelRidge(kernel=name)
        got = validation_curve(model, kernel, y, n_jobs=2, **options)
        assert_allclose(got, theirs.validation_curve(model, kernel, y, **options), atol=1e-5)
    assert made["gathering"] == 4


@pytest.mark.parametrize(
    "work",
    [
        lambda: os.environ["LIMIT"],
        lambda clock=time.time: clock(),
        lambda variables=os.environ: variables["LIMIT"],
        lambda: Path("limit").stat(),
        lambda: pd.Timestamp("now"),
        lambda: np.random.default_rng().random(),
        FunctionTransformer(pd.read_csv),
        CountVectorizer(input="filename"),
    ],
)
def test_work_that_may_look_outside_the_process_is_not_pure(work):
    assert fingerprint_if_pure(work) is None


def test_an_unseeded_step_draws_anew_and_so_do_the_stages_after_it():
    X, y = table()
    model = make_pipeline(GaussianRandomProjection(2), MODELS["forest"](3))

    def two_calls():
        np.random.seed(0)
        return [cross_val_score(model, X, y, scoring="neg_log_loss").tolist() for _ in range(2)]

    first = two_calls()
    assert first[0] != first[1]
    assert two_calls() == first


def test_scikit_learns_configuration_counts(made):
    X, y = table()
    check(MODELS["pipeline"](1), X, y)
    with config_context(transform_output="pandas"):
        check(MODELS["pipeline"](1), X, y)
    assert made.total() == 2 * CV


def test_workers_get_one_copy_of_the_data_until_it_changes_and_it_goes_with_the_data():
    before, (X, y) = segments(), table(25_000)
    options = {"n_jobs": 2, "cv": 2, "scoring": "r2"}
    check(Ridge(), X, y, **options)
    copy = segments() - before
    check(Ridge(9), X, y, **options)
    assert len(copy) == 1
    assert segments() - before == copy
    X[:, 0] = y
    check(Ridge(9), X, y, **options)
    assert len(segments() - before) == 1
    del X
    assert segments() <= before


@pytest.mark.parametrize(("name", "n_jobs"), [("forest", None), ("pipeline", 1), ("pipeline", 2)])
def test_the_data_and_its_stages_go_without_waiting_for_a_collection(name, n_jobs):
    X, y = table()
    gc.disable()
    try:
        cross_val_score(MODELS[name](2), X, y, n_jobs=n_jobs)
        assert CACHE.nbytes
        del X
        deadline = time.monotonic() + 60  # for the threads to end
        while CACHE.nbytes and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not CACHE.nbytes
    finally:
        gc.enable()


def test_what_is_kept_stays_within_a_quarter_of_the_limit():
    X, y = table(2000)
    model = MODELS["pipeline"](1)
    cross_val_score(model, X, y, cv=10, n_jobs=1)
    unlimited = CACHE.nbytes
    scores = cross_val_score(model, X, y, cv=10, n_jobs=1, memory_limit=2 * unlimited)
    assert 0 < CACHE.nbytes <= unlimited / 2
    assert_array_equal(scores, theirs.cross_val_score(model, X, y, cv=10))


def test_values_go_when_nobody_has_asked_for_them(monkeypatch):
    monkeypatch.setattr(cache, "IDLE_SECONDS", 0.05)
    kept = SharedCache()
    kept.put(kept.table(["a list"], None, "print"), "key", "value", 5, room=9)
    assert eventually(lambda: kept.nbytes == 0)


def test_calls_from_several_threads_get_their_own_answers():
    (X, y), pools = table(), threadpool_info()
    models = [MODELS[name](size) for size in (2, 3) for name in MODELS]
    options = {"cv": CV, "scoring": "neg_log_loss"}
    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(lambda model: cross_val_score(model, X, y, **options), models))
    assert [each for each in pools if each not in threadpool_info()] == []
    for model, scores in zip(models, got, strict=True):
        assert_allclose(scores, theirs.cross_val_score(model, X, y, **options), atol=1e-7)
