"""Each shortcut's guesses at its memory cover its measured peaks, along every dimension."""

import numpy as np
import pytest
from footprints import footprints, measuring_process, private_peak, rows_of
from lightgbm import LGBMRegressor
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR
from xgboost import XGBClassifier, XGBRegressor

import shmtune
from shmtune.backends.cuda.cuts import Cuts
from shmtune.folds.fold import Data, Fold
from shmtune.records import no_progress
from shmtune.shortcuts.contract import Setting

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("one_thread")]

SLACK = 8e6  # BLAS's buffers, huge pages and late imports
TRAIN, LOG_LOSS = {"train_scores": True}, {"scoring": "neg_log_loss"}
COSTS, TWO_ROUNDS = {"C": [0.1, 0.3, 1, 2]}, {"n_estimators": [1, 2]}
TWO_ITERATIONS = {"max_iter": [1, 2]}
MODELS = {"needs_estimator": True}
SCALED = Pipeline([("a", StandardScaler()), ("b", MinMaxScaler()), ("model", Ridge())])


def ks(*sizes):
    return {"n_neighbors": sizes, "weights": ["uniform", "distance"]}


def alphas(count):
    return {"alpha": np.logspace(-2, 0, count)}


def case(name, base, grid, n_rows, n_columns, options=None, **table):
    method = name.partition(":")[0]
    return pytest.param(method, base, grid, (n_rows, n_columns), table, options or {}, id=name)


VOTE, MEAN = KNeighborsClassifier(), KNeighborsRegressor()
FOREST, MEANS = RandomForestClassifier(), RandomForestRegressor()
EACH_TARGET, INNER_ALPHAS = MultiOutputRegressor(Ridge()), {"estimator__alpha": range(1, 17)}
CALIBRATED = CalibratedClassifierCV(RandomForestClassifier(max_depth=2), cv=3)
INNER_SIZES = {"estimator__n_estimators": [1, 2]}
STUMPS = {**TWO_ROUNDS, "max_depth": [1, 2, 3]}
SAGA, LIBLINEAR, LBFGS = (
    LogisticRegression(solver=solver, max_iter=2) for solver in ("saga", "liblinear", "lbfgs")
)
RATIOS, PENALTIES = {"l1_ratio": [0, 0.5, 1]}, {"C": [1, 2], "l1_ratio": [0, 1]}
CASES = [
    case("neighbours: rows", VOTE, ks(3, 5), 200_000, 2, classes=3),
    case("neighbours: columns", MEAN, ks(3, 5), 1500, 2000, TRAIN, form="tied"),
    case("neighbours: classes", VOTE, ks(3, 5), 40_000, 2, TRAIN, classes=8000),
    case("neighbours: probabilities", VOTE, ks(3, 5), 10_000, 2, LOG_LOSS, classes=1000),
    case("neighbours: k", VOTE, ks(100, 200), 20_000, 2, classes=2000),
    case("neighbours: targets", MEAN, ks(20, 50), 5000, 2, targets=100, form="tied"),
    case("neighbours: screened", KNeighborsRegressor(p=1), ks(3, 5), 20_000, 20),
    case(
        "neighbours: screened votes",
        KNeighborsClassifier(p=1),
        {"n_neighbors": [3, 5]},
        15_000,
        40,
        classes=30,
    ),
    case("neighbours: cosine", KNeighborsRegressor(metric="cosine"), ks(3, 5), 4000, 5),
    case("neighbours: integers", MEAN, ks(3, 5), 4000, 20, form="bytes"),
    case("ridge: rows", Ridge(), alphas(4), 1_000_000, 1, TRAIN),
    case("ridge: weights", Ridge(), alphas(4), 200_000, 20, {"weighted": True}),
    case("ridge: columns", Ridge(), alphas(3), 2000, 1200),
    case("ridge: wide", Ridge(), alphas(64), 100, 30_000),
    case("ridge: candidates", Ridge(), alphas(64), 100_000, 10, TRAIN),
    case("ridge: targets", Ridge(), alphas(32), 500, 300, targets=400),
    case("ridge: classes", RidgeClassifier(), alphas(3), 10_000, 10, TRAIN, classes=300),
    case("ridge: svd", Ridge(solver="svd"), alphas(3), 1000, 800),
    case("gram: rows", Lasso(), alphas(4), 1_000_000, 1, TRAIN | {"weighted": True}),
    case("gram: columns", Lasso(), alphas(16), 2000, 1200),
    case("gram: candidates", Lasso(), alphas(32), 100_000, 10, TRAIN),
    case("gram: targets", Lasso(), alphas(3), 20_000, 10, targets=100),
    case("gram: sparse", Lasso(), alphas(8), 100_000, 50, form="sparse"),
    case("kernel: rows", SVR(), COSTS, 2000, 5, TRAIN),
    case("kernel: columns", SVR(), {"gamma": [1e-4, 1e-3]}, 500, 5000, TRAIN),
    case("kernel: gammas", SVC(), {"gamma": [0.01, 0.1, 1]}, 2000, 300, classes=2),
    case("kernel: few rows kept", SVR(), COSTS, 6000, 5, {"memory": 10**8}),
    case("kernel: sparse", SVR(), COSTS, 600, 2000, MODELS, form="sparse"),
    case("kernel: sparse rows", SVR(), COSTS, 1500, 2000, MODELS, form="sparse"),
    case("kernel: classes", SVC(probability=True), COSTS, 700, 5, TRAIN | LOG_LOSS, classes=30),
    case("logistic: rows", SAGA, RATIOS, 200_000, 2, TRAIN, classes=2),
    case("logistic: classes", SAGA, RATIOS, 5000, 4, TRAIN | LOG_LOSS, classes=100),
    case("logistic: columns", SAGA, RATIOS, 100, 20_000, classes=5),
    case("logistic: liblinear", LIBLINEAR, PENALTIES, 30_000, 50, classes=2),
    case("logistic: sparse", LIBLINEAR, PENALTIES, 30_000, 100, classes=2, form="sparse"),
    case("logistic: lbfgs", LBFGS, COSTS, 10_000, 100, LOG_LOSS, classes=100, form="frame"),
    case("trees: rows", MEANS, STUMPS, 300_000, 2, TRAIN),
    case("trees: columns", FOREST, {"n_estimators": [1, 30]}, 500, 5000, classes=2),
    case("trees: frame", FOREST, STUMPS, 50_000, 40, classes=2, form="frame"),
    case("trees: sparse", FOREST, {"n_estimators": [3]}, 20_000, 200, classes=2, form="sparse"),
    case("trees: leaves", MEANS, {**TWO_ROUNDS, "min_samples_split": [2, 5]}, 100_000, 2),
    case("trees: classes", FOREST, TWO_ROUNDS, 10_000, 2, TRAIN | LOG_LOSS, classes=200),
    case("trees: boosting", GradientBoostingClassifier(), TWO_ROUNDS, 50_000, 2, classes=8),
    case("trees: models", MEANS, {"n_estimators": [15]}, 30_000, 1, {"needs_estimator": True}),
    case("booster: rows", XGBRegressor(), TWO_ROUNDS, 500_000, 4, TRAIN),
    case("booster: columns", XGBRegressor(), TWO_ROUNDS, 1000, 3000),
    case("booster: gaps", XGBRegressor(), TWO_ROUNDS, 100_000, 30, form="gaps"),
    case("booster: sparse", XGBRegressor(), TWO_ROUNDS, 20_000, 300, form="sparse"),
    case("booster: depth", XGBRegressor(max_depth=0, reg_lambda=0), TWO_ROUNDS, 100_000, 4),
    case("booster: rounds", XGBRegressor(max_depth=2), {"n_estimators": [1, 3000]}, 2000, 4),
    case(
        "booster: models",
        XGBRegressor(max_depth=10),
        {"n_estimators": [100]},
        10_000,
        2,
        {"needs_estimator": True},
    ),
    case("booster: classes", XGBClassifier(), TWO_ROUNDS, 10_000, 4, TRAIN | LOG_LOSS, classes=100),
    case("booster: hist rows", HistGradientBoostingRegressor(), TWO_ITERATIONS, 200_000, 4, TRAIN),
    case("booster: hist columns", HistGradientBoostingRegressor(), TWO_ITERATIONS, 1000, 1000),
    case(
        "booster: hist frame",
        HistGradientBoostingRegressor(),
        TWO_ITERATIONS,
        50_000,
        30,
        form="frame",
    ),
    case(
        "booster: hist leaves",
        HistGradientBoostingRegressor(max_leaf_nodes=None),
        TWO_ITERATIONS,
        100_000,
        4,
        {"needs_estimator": True},
    ),
    case(
        "booster: hist classes",
        HistGradientBoostingClassifier(max_depth=1),
        TWO_ITERATIONS,
        10_000,
        4,
        TRAIN | LOG_LOSS,
        classes=60,
    ),
    case("booster: LightGBM's rows", LGBMRegressor(), TWO_ROUNDS, 300_000, 4, TRAIN),
    case("booster: LightGBM's columns", LGBMRegressor(num_leaves=8), TWO_ROUNDS, 500, 1500),
    case("booster: LightGBM's leaves", LGBMRegressor(num_leaves=2000), TWO_ROUNDS, 50_000, 8),
    case("booster: LightGBM's models", LGBMRegressor(), TWO_ROUNDS, 20_000, 40, MODELS),
    case("pipeline+ridge: rows", SCALED, {"model__alpha": [1, 2, 3]}, 100_000, 20, TRAIN),
    case("pipeline+ridge: bytes", SCALED, {"model__alpha": [1, 2, 3]}, 100_000, 20, form="bytes"),
    case("wrapper+ridge: targets", EACH_TARGET, INNER_ALPHAS, 10_000, 4, TRAIN, targets=6),
    case("wrapper+trees: splits", CALIBRATED, INNER_SIZES, 15_000, 20, TRAIN, classes=2),
    case("pipeline: own steps", SCALED, {"b__clip": [True, False]}, 100_000, 20),
]


@pytest.fixture(scope="module")
def apart():
    with measuring_process() as call:
        yield call


def assert_covered(found):
    for what, guess, measured in found:
        assert measured <= 1.1 * guess + (1e5 if what.endswith("nbytes") else SLACK), what


@pytest.mark.parametrize(("method", "base", "grid", "shape", "table", "options"), CASES)
def test_guesses_cover_the_measured_peaks(apart, method, base, grid, shape, table, options):
    # A small table goes first, since imports and probes are a worker's cost, and no job's.
    short = TWO_ITERATIONS if hasattr(base, "max_iter") else TWO_ROUNDS
    small = rows_of(600, 4, **table)
    apart(footprints, base, short if method == "booster" else grid, *small, **options)
    name, found = apart(footprints, base, grid, *rows_of(*shape, **table), **options)
    assert name == method
    assert_covered(found)


@pytest.mark.parametrize(
    ("n_rows", "n_words", "params", "options"),
    [
        (60_000, 3, {}, TRAIN),
        (120, 2000, {}, {}),
        (5000, 20, {}, MODELS),
        (2000, 20, {"analyzer": "char_wb"}, {}),
    ],
    ids=["rows", "length", "vocabulary", "letters"],
)
def test_guesses_cover_the_peaks_of_texts(apart, n_rows, n_words, params, options):
    words = np.random.default_rng(0).zipf(1.2, (n_rows, n_words)) % 10**6 + 10
    texts = np.array([" ".join(map(str, row)) for row in words.tolist()], object)
    model = Pipeline([("words", TfidfVectorizer(**params)), ("model", MultinomialNB())])
    grid = {"words__ngram_range": [(1, 1), (1, 3)], "words__max_df": [0.2, 1.0]}
    name, found = apart(footprints, model, grid, texts, np.arange(n_rows) % 3, **options)
    assert name == "pipeline+text"
    assert_covered(found)


@pytest.mark.parametrize("shape", [(500_000, 2), (500, 2000), (50, 10_000)])
def test_guesses_cover_the_cuts_for_a_gpu(apart, shape):
    (X, y), rows = rows_of(*shape), np.arange(shape[0])
    stage = Cuts(256, np.nan, Setting(X, y, {}, len(X), 1, X.shape[1], 1, False, False, 2**40))

    def measure():
        fold = Fold(Data(X, y, {}, {}), rows, rows[:1], XGBRegressor())
        with private_peak() as peak:
            made = stage.make(fold, no_progress)
            stage.fill(made, 0, fold, no_progress)
        return made.nbytes, peak[0]

    nbytes, scratch = apart(measure)
    assert nbytes <= stage.nbytes
    assert scratch <= 1.1 * stage.scratch + SLACK


def test_neighbours_need_no_table_of_rows_by_classes_for_labels(apart):
    X, y = rows_of(40_000, 2, classes=8000)
    _, found = apart(footprints, VOTE, ks(3, 5), X, y)
    assert max(max(each.guess, each.measured) for each in found) < 20e6


@pytest.mark.parametrize("scoring", [None, "accuracy", ["accuracy", "neg_log_loss"]])
def test_the_plan_counts_a_value_for_each_class_only_if_a_scorer_reads_it(scoring):
    options = {"scoring": scoring, "cv": 2, "refit": False, "n_jobs": 1}
    search = shmtune.GridSearchCV(VOTE, ks(3, 5), **options).fit(*rows_of(2000, 2, classes=400))
    assert (search.plan_.memory_per_fit > 8 * 1000 * 400) == isinstance(scoring, list)


@pytest.mark.parametrize("seed", range(6))
def test_votes_among_many_classes_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((300, 2)).round(seed % 3).astype((float, np.float32)[seed % 2])
    y = random.integers(40, size=300).astype((int, str)[seed > 2])
    options = {"cv": model_selection.KFold(2), "return_train_score": True, "refit": False}
    ours, theirs = (
        library.GridSearchCV(VOTE, ks(1, 2, 5, 12, 60), n_jobs=1, **options).fit(X, y)
        for library in (shmtune, model_selection)
    )
    assert set(ours.trials_["method"]) == {"neighbours"}
    for key in ("mean_test_score", "mean_train_score"):
        assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])


def test_shared_rounds_need_no_more_than_the_longest_plain_fit(apart):
    forest, rows = RandomForestRegressor(random_state=0), rows_of(10_000, 2)
    shared, (ours,) = apart(
        footprints, forest, {"n_estimators": range(1, 31, 3)}, *rows, excluded={"trees"}
    )
    alone, (plain,) = apart(footprints, forest, {"n_estimators": [28]}, *rows, excluded={"trees"})
    assert (shared, alone) == ("rounds", "plain")
    assert ours.measured <= plain.measured + SLACK
