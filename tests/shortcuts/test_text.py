"""The matrices that the text shortcut derives are the vectoriser's own, and it shares its work."""

from itertools import count as counter

import numpy as np
import pytest
from corpora import documents
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline

import shmtune
from shmtune.records import no_progress
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.text import counts, stages
from shmtune.shortcuts.text.tokens import tokenise

pytestmark = pytest.mark.filterwarnings("ignore")

READING = {
    "analyzer": ["word", "word", "char", "char_wb", str.split],
    "lowercase": [True, False],
    "stop_words": [None, "english", ["the", "w3"]],
    "strip_accents": [None, "ascii", "unicode"],
    "token_pattern": [r"(?u)\b\w\w+\b", r"\S+", r"\w+(?: w1)?"],  # the last finds spaces too
}
COUNTING = {
    "binary": [False, False, True],
    "max_df": [1.0, 1.0, 0.3, 12],
    "max_features": [None, None, 1, 17, 60, 10**6],
    "min_df": [1, 1, 2, 0.05, 30],
}
KINDS = {
    CountVectorizer: {"dtype": [np.int64, np.uint8, np.float32, bool]},
    TfidfVectorizer: {
        "dtype": [np.float64, np.float32, np.int64],
        "norm": ["l2", "l1", None],
        **{name: [True, False] for name in ("smooth_idf", "sublinear_tf", "use_idf")},
    },
}


def drawn(random, choices):
    return {name: values[random.integers(len(values))] for name, values in choices.items()}


@pytest.mark.parametrize("seed", range(40))
def test_derived_matrices_and_vocabularies_are_the_vectorisers_own(seed):
    random, (texts, _) = np.random.default_rng(seed), documents(70, seed)
    reading = drawn(random, READING)
    rows = {"train": random.integers(50, size=45), "test": random.permutation(70)[:25]}
    sizes = (1,) if callable(reading["analyzer"]) else (1, 2, 3, 4, 5)[seed % 2 :]
    corpus = tokenise(texts, CountVectorizer(**reading), sizes, True, no_progress)
    train, test = ([texts[row] for row in rows[side]] for side in ("train", "test"))
    interface = {"sparse_interface": ("spmatrix", "sparray")[seed % 3 == 0]}
    for kind in [*KINDS, *KINDS]:
        span = tuple(sorted(random.choice(sizes, 2).tolist()))
        theirs = kind(**reading, **drawn(random, COUNTING | KINDS[kind]), ngram_range=span)
        ours, counted = clone(theirs), counts.count(corpus, rows, span)
        with config_context(**interface if interface.keys() <= get_config().keys() else {}):
            try:
                expected = {"train": theirs.fit_transform(train), "test": theirs.transform(test)}
            except ValueError:
                with pytest.raises(Declined):
                    counts.kept_columns(ours, counted)
                continue
            kept = counts.kept_columns(ours, counted)
            found = counts.vectorise(ours, counted, kept)
            counts.give_vocabulary(ours, corpus, counted, kept)
            assert counts.are_equal(found["train"], expected["train"]), theirs
            assert counts.are_equal(found["test"], expected["test"]), theirs
            assert counts.are_equal(ours.transform(test), expected["test"]), theirs
        assert repr(ours.vocabulary_) == repr(theirs.vocabulary_)


def test_a_term_of_the_test_rows_alone_gets_no_column():
    corpus = tokenise(["bb cc", "cc dd", "aa cc ee"], CountVectorizer(), (1,), True, no_progress)
    counted = counts.count(corpus, {"train": np.array([0, 1]), "test": np.array([2])}, (1, 1))
    assert [corpus.terms()[term] for term in counted.terms] == ["bb", "cc", "dd"]
    assert counted.sides["test"].toarray().tolist() == [[0, 1, 0]]


def counting_up():
    numbers = counter()
    return lambda text: [str(next(numbers))]


@pytest.mark.parametrize(
    ("analyzer", "texts", "reason"),
    [
        (counting_up(), ["a", "b"], "gives another result"),
        (lambda tokens: [tokens.pop()], [["a", "b"]], "writes into"),
        (lambda text: [len(text)], ["a"], "not a string"),
        (lambda row: list(row), [{"a": 1}], "neither a string"),
    ],
)
def test_an_analyser_that_one_pass_cannot_stand_for_is_declined(analyzer, texts, reason):
    before = repr(texts)
    with pytest.raises(Declined, match=reason):
        tokenise(texts, CountVectorizer(analyzer=analyzer), (1,), False, no_progress)
    assert repr(texts) == before


def test_the_installed_vectorisers_follow_the_rules_and_others_are_noticed(monkeypatch):
    assert counts.follows_these_rules.__wrapped__()
    own = TfidfVectorizer.fit_transform
    monkeypatch.setattr(TfidfVectorizer, "fit_transform", lambda *args: own(*args).sorted_indices())
    assert not counts.follows_these_rules.__wrapped__()


@pytest.mark.parametrize(("seed", "n_distinct"), [(0, 2), (None, 3)])
def test_the_corpus_is_read_once_and_equal_matrices_share_a_seeded_fit(
    seed, n_distinct, monkeypatch
):
    passes = []
    monkeypatch.setattr(stages, "tokenise", lambda *args: passes.append(1) or tokenise(*args))
    model = Pipeline([("words", TfidfVectorizer()), ("model", SGDClassifier(random_state=seed))])
    grid = {"words__ngram_range": [(1, 1), (2, 3)], "words__max_df": [0.1, 0.99, 1.0]}
    search = shmtune.GridSearchCV(model, grid, cv=KFold(3), n_jobs=1).fit(*documents())
    assert set(search.trials_["method"]) == {"pipeline+text"}
    assert len(passes) == 1
    assert len(set(search.trials_["fit_time"])) == 3 * 2 * n_distinct


def test_stopping_rows_are_read_with_the_vocabulary_of_the_training_rows():
    model = Pipeline([("words", TfidfVectorizer()), ("model", LGBMClassifier(verbose=-1))])
    grid = {"words__ngram_range": [(1, 1), (1, 2)], "model__min_child_samples": [3]}
    options = {"cv": 2, "early_stopping_rounds": 2, "scoring": "neg_log_loss", "refit": False}
    ours, plain = (
        shmtune.GridSearchCV(model, grid, n_jobs=1, shortcuts=shortcuts, **options).fit(
            *documents()
        )
        for shortcuts in (True, False)
    )
    assert all(method.startswith("pipeline+text") for method in ours.trials_["method"])
    assert_array_equal(ours.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
