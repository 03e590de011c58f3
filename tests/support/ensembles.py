"""Seeded draws of an ensemble's settings and of a table for it, for each family of `rounds`."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from one_fold import OneFold
from scipy import sparse
from sklearn import ensemble
from xgboost import XGBClassifier, XGBRegressor

N_COLUMNS = 6
SIGNS = [1, 0, -1, 0, 0, 0]
TREE = {
    "max_depth": [2, 5],
    "max_features": [0.5, "sqrt"],
    "max_leaf_nodes": [6],
    "min_samples_leaf": [5],
    "min_weight_fraction_leaf": [0.05],
    "min_impurity_decrease": [0.01],
    "ccp_alpha": [0.01],
}
FOREST = TREE | {"bootstrap": [True], "n_jobs": [2]}
BOOSTING = TREE | {"subsample": [0.6], "learning_rate": [0.37, 1.0], "init": ["zero"]}
HISTOGRAM = {
    "learning_rate": [0.37, 1.0],
    "max_features": [0.5],
    "max_bins": [8],
    "max_depth": [2],
    "min_samples_leaf": [2, 200],
    "l2_regularization": [3.0],
    "interaction_cst": ["pairwise"],
}
XGBOOST = {
    "tree_method": ["hist", "approx", "approx", "exact"],
    "learning_rate": [0.123456789, 1.0],
    "subsample": [0.7],
    "colsample_bytree": [0.6],
    "colsample_bylevel": [0.6],
    "colsample_bynode": [0.6],
    "gamma": [0.5, 20.0],
    "max_bin": [8],
    "max_depth": [2],
    "max_leaves": [5],
    "grow_policy": ["lossguide"],
    "max_delta_step": [0.3],
    "min_child_weight": [0, 8],
    "reg_alpha": [0.7],
    "reg_lambda": [0, 7.3],
    "base_score": [0.3],
    "missing": [0.0],
    "num_parallel_tree": [2],
    "monotone_constraints": [tuple(SIGNS)],
    "interaction_constraints": ["[[0, 1], [2, 3, 4]]"],
    "multi_strategy": ["multi_output_tree"],
    "max_cat_to_onehot": [1, 20],
    "max_cat_threshold": [2],
    "scale_pos_weight": [2.5],
    "sampling_method": ["gradient_based"],
    "seed": [3],
}
LIGHTGBM = {
    "learning_rate": [0.37, 1.0],
    "boosting_type": ["goss"],
    "subsample": [0.7],
    "subsample_freq": [1, 3],
    "colsample_bytree": [0.6],
    "feature_fraction_bynode": [0.6],
    "extra_trees": [True],
    "subsample_for_bin": [40],
    "num_leaves": [4],
    "min_child_samples": [2, 200],
    "min_split_gain": [0.5, 20.0],
    "reg_alpha": [0.7],
    "reg_lambda": [7.3],
    "max_bin": [8],
    "max_delta_step": [0.3],
    "path_smooth": [2.0],
    "monotone_constraints": [SIGNS],
    "boost_from_average": [False],
    "is_unbalance": [True],
    "cat_smooth": [1.0],
    "min_data_per_group": [3],
    "max_cat_to_onehot": [20],
}
BALANCED = {"class_weight": ["balanced"]}
XGBOOST_LOSSES = [
    *({"objective": f"reg:{name}"} for name in ("squarederror", "absoluteerror", "gamma")),
    *({"objective": f"reg:{name}"} for name in ("squaredlogerror", "pseudohubererror", "tweedie")),
    {"objective": "reg:quantileerror", "quantile_alpha": 0.3},
    {"objective": "count:poisson"},
    {"objective": "survival:cox"},
]
LIGHTGBM_LOSSES = ["l2", "l1", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie"]


def _losses(name, *values):
    return [{name: value} for value in values]


# For each family: its types, each with its losses and with the settings that it may draw.
FAMILIES = {
    "forest": [
        (ensemble.RandomForestRegressor, _losses("max_samples", None, 0.6), FOREST),
        (ensemble.ExtraTreesRegressor, _losses("criterion", "poisson", "squared_error"), FOREST),
        (ensemble.ExtraTreesClassifier, [{}], FOREST | BALANCED),
        (
            ensemble.RandomForestClassifier,
            _losses("class_weight", None, "balanced", "balanced_subsample"),
            FOREST,
        ),
    ],
    "boosting": [
        (ensemble.GradientBoostingClassifier, [{}], BOOSTING),
        (
            ensemble.GradientBoostingRegressor,
            _losses("loss", "squared_error", "absolute_error", "huber", "quantile"),
            BOOSTING,
        ),
    ],
    "histogram": [
        (ensemble.HistGradientBoostingClassifier, [{}], HISTOGRAM | BALANCED),
        (
            ensemble.HistGradientBoostingRegressor,
            _losses("loss", "squared_error", "absolute_error", "gamma", "poisson"),
            HISTOGRAM | {"monotonic_cst": [SIGNS]},
        ),
    ],
    "xgboost": [
        (XGBRegressor, XGBOOST_LOSSES, XGBOOST),
        (XGBRegressor, [{}], XGBOOST),
        (
            XGBClassifier,
            _losses("objective", "binary:logistic", "binary:logitraw", "binary:hinge"),
            XGBOOST,
        ),
    ],
    "lightgbm": [
        (LGBMRegressor, _losses("objective", *LIGHTGBM_LOSSES), LIGHTGBM),
        (
            LGBMClassifier,
            [{}, {}, {"objective": "multiclassova", "num_class": 3}],
            LIGHTGBM | BALANCED,
        ),
    ],
}
_ALWAYS = {
    "xgboost": {"n_jobs": 1, "enable_categorical": True},
    "lightgbm": {"n_jobs": 1, "verbose": -1, "force_col_wise": True},  # or else a timing decides
}
_TABLES = {
    "forest": ["dense", "tied", "gaps", "sparse"],
    "boosting": ["dense", "tied", "sparse", "close"],
    "histogram": ["dense", "tied", "gaps", "categories", "close"],
    "xgboost": ["dense", "tied", "gaps", "sparse", "categories", "close"],
    "lightgbm": ["dense", "tied", "gaps", "sparse", "categories", "close"],
}


def random_ensemble(family, seed):
    """One fold of a drawn problem. The library may reject the combination."""
    random = np.random.default_rng(seed)

    def pick(values):
        return values[random.integers(len(values))]

    kind, losses, choices = pick(FAMILIES[family])
    params = {name: pick(values) for name, values in choices.items() if random.random() < 0.2}
    estimator = kind(random_state=seed, **_ALWAYS.get(family, {}), **pick(losses), **params)
    dense = random.standard_normal((240, N_COLUMNS))
    signal = dense[:, :3] @ random.standard_normal((3, 3)) + random.standard_normal((240, 3))
    if hasattr(kind, "predict_proba"):
        y = signal[:, : pick([2, 3])].argmax(axis=1)
    else:
        y = np.exp(signal[:, 0] / 3)
    fit_params = {}
    if random.random() < 0.4:
        fit_params["sample_weight"] = random.integers(pick([0, 1]), 5, len(y)) / 1.7
    if family == "xgboost" and random.random() < 0.15:
        fit_params["base_margin"] = random.random(len(y))
    return OneFold(estimator, _table(pick(_TABLES[family]), dense, random), y, fit_params)


def _table(kind, X, random):
    if kind == "tied":
        return np.round(X)
    if kind == "close":  # values that float32 cannot tell apart, or from zero
        return np.round(X) + X * [1e-9, 1e-36, 1e-7, 1e-40, 1, 1e-15]
    if kind == "sparse":
        return sparse.csr_matrix(np.where(abs(X) > 1.2, X, 0))
    if kind == "dense":
        return X
    gaps = np.where(random.random(X.shape) < 0.15, np.nan, X)
    if kind == "gaps":
        return gaps
    frame = pd.DataFrame(gaps).add_prefix("x")
    levels = np.nan_to_num(np.round(2 * gaps[:, 1]).clip(-3, 3) + 3, nan=-1).astype(int)
    return frame.assign(x1=pd.Categorical.from_codes(levels, list("abcdefg")))
