"""Each quick metric against its twin in scikit-learn: the same float, warnings and errors."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shmtune.folds.scoring import QUICK, QuickMetric, Unusual, quickened

NAMES = np.array([f"c{code}" for code in range(400)])
LABELS = [
    lambda codes: codes,
    lambda codes: 2 * codes - 1,
    lambda codes: codes > 0,
    lambda codes: codes.astype(np.float32),
    lambda codes: codes.astype(np.uint8),
    lambda codes: NAMES[codes],
    lambda codes: NAMES[codes].astype(object),
    lambda codes: pd.Series(NAMES[codes]),
    lambda codes: pd.Series(codes),
]
ODD = [
    lambda values: values[:-1],
    lambda values: values[:0],
    lambda values: np.asarray(values)[:, None],
    lambda values: list(values),
    lambda values: np.asarray(values).astype(object),
    lambda values: np.asarray(values).astype(str),
    lambda values: np.linspace(0, 2, len(values)),
    lambda values: np.r_[np.nan, np.ones(len(values) - 1)],
    lambda values: np.full(len(values), np.inf),
    lambda values: np.full(len(values), 1e200),
    lambda values: np.zeros(len(values)),
    lambda values: -np.ones(len(values)),
]


def pick(random, options):
    return options[random.integers(len(options))]


def labels(random, n_rows):
    kind, n_classes = pick(random, LABELS), pick(random, [1, 2, 2, 2, 3, 12, 400])
    return [kind(random.integers(n_classes, size=n_rows)) for _ in range(2)]


def chances(random, n_rows):
    n_classes = pick(random, [2, 2, 3, 12])
    drawn = random.dirichlet(np.full(n_classes, pick(random, [0.02, 1])), n_rows)
    drawn = drawn.astype(pick(random, [np.float32, np.float64, np.float64]))
    true = pick(random, LABELS)(random.integers(n_classes, size=n_rows))
    return [true, drawn[:, 1].round(pick(random, [1, 2, 12])) if n_classes == 2 else drawn]


def numbers(random, n_rows):
    true = pick(random, [0, 1.7e9]) + 9 * random.standard_normal(n_rows)
    predicted = (true + random.standard_normal(n_rows)).astype(pick(random, ["f4", "f8", "f8"]))
    true = true.astype(pick(random, [predicted.dtype, predicted.dtype, "f4", "f8", "i8"]))
    return [pick(random, [np.asarray, pd.Series])(true), predicted]


AVERAGES = [{}, {"pos_label": "c1"}, {"pos_label": 0}, {"average": "macro", "pos_label": 0}]
AVERAGES += [{"average": name, "pos_label": None} for name in ("micro", "macro", "weighted")]
INPUTS = {"log_loss": chances, "roc_auc_score": chances, "r2_score": numbers}


def draw(twin, random):
    n_rows = pick(random, [1, 2, 9, 30, 140, 140, 1100])
    make = numbers if twin.__name__.endswith("error") else INPUTS.get(twin.__name__, labels)
    vectors, keywords = make(random, n_rows), QUICK[twin][1]
    options = dict(pick(random, AVERAGES)) if "average" in keywords else {}
    if "sample_weight" in keywords and random.random() < 0.4:
        weights = random.integers(4, size=n_rows) / 1.7
        options["sample_weight"] = pick(random, ODD)(weights) if random.random() < 0.3 else weights
    if random.random() < 0.3:
        side = random.integers(2)
        vectors[side] = pick(random, ODD)(vectors[side])
    return vectors, options


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("twin", QUICK, ids=lambda twin: twin.__name__)
def test_a_quick_metric_answers_only_where_its_twin_is_quiet_and_gives_the_same_float(twin):
    random, n_answered = np.random.default_rng(0), 0
    for _ in range(300):
        vectors, options = draw(twin, random)
        try:
            score = QUICK[twin][0](*vectors, **options)
        except Unusual:
            continue
        assert score == twin(*vectors, **options), (vectors, options)
        n_answered += 1
    assert n_answered > 25


def test_unusual_input_gets_the_twins_warning_or_error():
    precision = QuickMetric(metrics.precision_score)
    ones = np.ones(4, int)
    assert precision(ones, ones) == 1
    with pytest.warns(UserWarning, match="ill-defined"):
        assert precision(ones, 0 * ones) == 0
    with warnings.catch_warnings(action="error"):
        assert precision(ones, 0 * ones, zero_division=1) == 1
    with pytest.raises(ValueError, match="inconsistent numbers"):
        precision(ones, ones[:3])


def test_a_metric_that_disagrees_with_the_installed_twin_is_never_believed(monkeypatch):
    monkeypatch.setitem(QUICK, metrics.accuracy_score, (lambda *_: 0.25, frozenset()))
    accuracy, ones = QuickMetric(metrics.accuracy_score), np.ones(4, int)
    assert [accuracy(ones, ones) for _ in range(3)] == [1, 1, 1]


class ScoresOtherwise(LinearRegression):
    def score(self, X, y, sample_weight=None):
        return 7.0


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [
        (LogisticRegression(), None),
        (LogisticRegression(), "roc_auc"),
        (LogisticRegression(), ["f1", "recall_macro", "neg_log_loss", "average_precision"]),
        (LogisticRegression(), metrics.make_scorer(metrics.f1_score, pos_label=0)),
        (make_pipeline(StandardScaler(), LinearRegression()), None),
        (make_pipeline(StandardScaler(), ScoresOtherwise()), None),
        (LinearRegression(), "neg_root_mean_squared_error"),
    ],
)
def test_a_quickened_scorer_scores_as_the_original(estimator, scoring):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((90, 3)), random.integers(2, size=90)
    scorer = metrics.check_scoring(estimator.fit(X, y), scoring)
    quick = quickened(scorer)
    for params in 2 * [{}, {"sample_weight": random.random(90)}]:
        assert quick(estimator, X, y, **params) == scorer(estimator, X, y, **params)
