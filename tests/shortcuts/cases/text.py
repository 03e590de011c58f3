import random

import numpy as np
import pandas as pd
from corpora import documents
from shortcut_cases import Case
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

TEXT = "pipeline+text"
RANGES = {"words__ngram_range": [(1, 1), (1, 2)]}
LIMITS = {"words__max_df": [0.3, 0.9, 1.0]}
SMOOTH = {"model__alpha": [0.1, 1]}


def chain(words=None, model=None, **between):
    words, model = words or TfidfVectorizer(), MultinomialNB() if model is None else model
    return Pipeline([("words", words), *between.items(), ("model", model)])


def case(name, estimator, grid=RANGES, data=documents, methods=TEXT, **options):
    options = {"scoring": "neg_log_loss", "tolerance": 0} | options
    return Case(name, estimator, grid, data, methods, **options)


def held_in(convert):
    return lambda: (convert(documents()[0]), documents()[1])


def frame():
    (texts, y), (titles, _) = documents(), documents(seed=1, length=3)
    columns = {"text": texts, "size": list(map(len, texts)), "title": titles}
    return pd.DataFrame(columns, index=np.arange(len(y))[::-1]), y


def joined(text):
    branches = [("text", text, "text"), ("title", CountVectorizer(), "title")]
    size = ("size", MinMaxScaler(clip=True), ["size"])
    return chain(ColumnTransformer([*branches, size], sparse_threshold=1.0))


def looks_inside(pipeline, X, y):
    words = pipeline[0]
    assert type(words) is TfidfVectorizer
    names = sum(at * len(name) for at, name in enumerate(words.get_feature_names_out()))
    return names + words.idf_.sum() + words.max_df + pipeline.predict_proba(X)[:, 0].sum()


def with_draws(text):
    random.random()
    return text.split()


SGD = SGDClassifier(loss="log_loss", alpha=0.01, random_state=0)
CASES = [
    case("a usual grid", chain(model=SGD), {**RANGES, **LIMITS, **SMOOTH}, on_workers=True),
    case(
        "counts and then weights",
        chain(CountVectorizer(), SGD, weights=TfidfTransformer()),
        {**LIMITS, "weights__use_idf": [True, False], **SMOOTH},
    ),
    case("one vectoriser", chain(), SMOOTH, held_in(pd.Series)),
    case("an array", chain(), data=held_in(np.array), scoring=["accuracy", "f1_macro"]),
    case("bytes", chain(), data=held_in(lambda texts: [text.encode() for text in texts])),
    case("analysers", chain(), {**RANGES, "words__analyzer": ["word", "char", "char_wb"]}),
    case("weights of rows", chain(), LIMITS, fit_params={"model__sample_weight": np.arange(150)}),
    case(
        "weights of classes",
        chain(model=SGDClassifier(random_state=0, class_weight={"art": 3})),
        scoring=None,
    ),
    case("a scorer that looks inside", chain(), {**RANGES, **LIMITS}, scoring=looks_inside),
    case(
        "a shortcut for each distinct matrix",
        chain(model=RandomForestClassifier(max_depth=3, random_state=0)),
        {**LIMITS, "model__n_estimators": [2, 3]},
        methods=None,
    ),
    case(
        "a stage for each distinct matrix",
        chain(model=KNeighborsClassifier()),
        {**LIMITS, "model__n_neighbors": [3, 5]},
        methods=TEXT,  # and "pipeline+text+neighbours" without train scores
        scoring=None,
    ),
    case(
        "behind a step that cleans",
        Pipeline([("clean", FunctionTransformer(np.char.strip)), *chain().steps]),
        data=held_in(np.array),
    ),
    case(
        "inside a wrapper",
        OneVsRestClassifier(chain()),
        {"estimator__words__max_df": [0.9, 1.0]},
        held_in(pd.Series),
        f"wrapper+{TEXT}",
    ),
    case(
        "branches",
        joined(TfidfVectorizer()),
        {"words__text__ngram_range": [(1, 1), (1, 2)], "words__title__min_df": [1, 2]},
        frame,
    ),
    case(
        "a branch with a longer head in common",
        joined(chain(model=MinMaxScaler(clip=True), reduce=TruncatedSVD(3, random_state=0))),
        {"words__title__min_df": [1, 2], **SMOOTH},
        frame,
    ),
    case("a tokenizer, which warns", chain(TfidfVectorizer(tokenizer=str.split))),
    case(
        "lists of tokens",
        chain(TfidfVectorizer(analyzer=lambda tokens: tokens)),
        LIMITS,
        held_in(lambda texts: [text.split() for text in texts]),
    ),
    case(
        "records",
        chain(TfidfVectorizer(preprocessor=lambda record: record["text"])),
        SMOOTH,
        held_in(lambda texts: [{"text": text} for text in texts]),
        "pipeline",
        reason="neither a string",
    ),
    case("stop words that warn", chain(TfidfVectorizer(stop_words=["the", "it's"]))),
    case("a type that warns", chain(TfidfVectorizer(dtype=np.int32))),
    case(
        "a tokenizer that draws",
        chain(TfidfVectorizer(tokenizer=with_draws, token_pattern=None)),
        methods="plain",
        reason="gives another result",
    ),
    case(
        "limits that leave nothing",
        chain(),
        {"words__min_df": [3], "words__max_df": [2, -1, 0.9, 1.0]},
        methods={TEXT, "plain"},
    ),
    case(
        "bad ranges",
        chain(),
        {"words__ngram_range": [(2, 1), [1, 2], (1, 2)]},
        methods={TEXT, "plain"},
    ),
    case("only stop words", chain(), data=held_in(lambda texts: ["a"] * 150), methods=None),
    case("a missing text", chain(), data=held_in(lambda texts: [np.nan, *texts[1:]]), methods=None),
    case(
        "a fixed vocabulary",
        chain(TfidfVectorizer(vocabulary=["the", "w1"])),
        SMOOTH,
        methods="pipeline",
        reason="vocabulary is fixed",
    ),
    case(
        "halving",
        chain(),
        {**RANGES, **SMOOTH},
        methods=None,
        halving={"random_state": 0, "min_resources": 45},
    ),
]
