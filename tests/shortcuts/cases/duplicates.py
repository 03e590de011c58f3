from functools import partial

import shortcut_cases
from shortcut_cases import table
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

Case = partial(shortcut_cases.Case, without=("trees",))
BINARY = table(target="binary")
TREE = DecisionTreeClassifier(random_state=0)
SOME = {"duplicates", "plain"}

CASES = [
    Case("a seeded tree", TREE, {"max_depth": [2, 3, 2, 2]}, BINARY, SOME, on_workers=True),
    Case("1 is not 1.0", TREE, {"max_features": [1, 1.0]}, BINARY, "plain"),
    Case("a default spelled out", TREE, [{}, {"criterion": ["gini"]}], BINARY, "duplicates"),
    Case(
        "equal dictionaries",
        LogisticRegression(),
        {"class_weight": [{0: 1, 1: 2}, {0: 1, 1: 3}, {0: 1, 1: 2}]},
        BINARY,
        SOME,
        scoring=["f1", "roc_auc"],
        weighted=True,
    ),
    Case(
        "equal steps",
        make_pipeline(StandardScaler(), GaussianNB()),
        {"standardscaler": [MinMaxScaler(), MinMaxScaler()]},
        BINARY,
        "duplicates",
    ),
    Case(
        "among shared rounds",
        RandomForestClassifier(random_state=0),
        {"n_estimators": [4, 2, 4, 3, 2]},
        BINARY,
        "duplicates+rounds",
        scoring="neg_brier_score",
    ),
    Case("that fail", TREE, {"max_depth": [-1, 2, -1]}, BINARY, "plain"),
]
