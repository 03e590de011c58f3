"""The private parts of scikit-learn's trees and ensembles that the engine calls or imitates."""

from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.ensemble._forest import _generate_sample_indices, _get_n_samples_bootstrap
from sklearn.ensemble._gb import _init_raw_predictions, set_huber_delta
from sklearn.ensemble._gradient_boosting import _random_sample_mask as draw_mask
from sklearn.tree._tree import NODE_DTYPE, Tree
from sklearn.utils import check_array, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight

from shmtune.trees.ranking import Ranks
from shmtune.trees.recipe import VERSION, Array, Uncovered, count_features

__all__ = ["NODE_DTYPE", "draw_mask", "set_huber_delta"]

# What differs between versions.
GAP = 1e-7 if VERSION >= (1, 8) else 0.0  # values this close are never separated
SORTS_SHORT_STABLY = VERSION >= (1, 9)  # before, it partitions down to single values
SORT_DEPTH_BY_LN = sklearn.__version__.startswith("1.6.0")  # later by log2
SETS_MISSING_ASIDE = VERSION < (1, 9)  # see `kernels.aside`
MISPLACES_MISSING = VERSION < (1, 8)  # it divides all rows but one, which may have NaN
COUNTS_MISSING_AS_VALUE = VERSION >= (1, 8)  # before, one value and NaN is a constant column
DRAWS_SIDE_FIRST = VERSION >= (1, 10)  # of NaN, and then a random cut's threshold
DRAWS_ROWS_BY_WEIGHT = VERSION >= (1, 9)  # before, a bootstrap is even and multiplies the weights
BOOSTING_HAS_CRITERION = VERSION < (1, 9)
ADDS_LEAVES_BY_ROW = VERSION >= (1, 10)  # in boosting's line search; before, it takes averages
HAS_CATEGORIES = VERSION >= (1, 10)

_NO_CATEGORIES = ("is_categorical_", "_categorical_encoder", "_preprocessor", "_categorical_counts")


def _note_no_categories(model: Any) -> None:
    if HAS_CATEGORIES:
        vars(model).update(dict.fromkeys(_NO_CATEGORIES))


def _read_y(y: Any, n_rows: int) -> Array:
    if y is None:
        raise Uncovered("there is no y")
    y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
    if y.shape != (n_rows,):
        raise Uncovered(
            "y is not one vector with a value for each row; if it is a table of one column, "
            "pass np.ravel(y)"
        )
    return y


def _read_weights(weights: Any, y: Array, dtype: Any = None) -> Array | None:
    return None if weights is None else _check_sample_weight(weights, y, dtype=dtype)


def _times(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first * second


def _if_drawn_by(weights: Array | None) -> tuple[Array | None, ...]:
    """Return the last argument of a forest's functions, in the versions that have it."""
    return (weights,) if DRAWS_ROWS_BY_WEIGHT else ()


def check_missing_noticed(ranks: Ranks) -> None:
    """Raise `Uncovered` if a version that sets NaN aside would sort some of it as a number.

    It lists the columns that have NaN row by row, and takes only one new column from each row.
    """
    train, missing = ranks.rows[: ranks.n_train], ranks.missing
    taken = np.zeros(ranks.n_train, bool)
    for column in np.flatnonzero(ranks.incomplete[1]).tolist():
        free = (ranks.levels(column)[train] == missing[column]) & ~taken
        if not free.any():
            raise Uncovered(
                f"scikit-learn {sklearn.__version__} overlooks the NaN in column {column} of X, "
                "and sorts it as a number; fill it in, or upgrade scikit-learn to 1.9"
            )
        taken[free.argmax()] = True


def begin_tree(tree: Any, y: Any, weights: Any, n_rows: int) -> tuple[Array, Array | None]:
    """Do what `fit` does before a tree grows. Return the encoded y and the rows' weights."""
    y = _read_y(y, n_rows)
    weights = _read_weights(weights, y, np.float64)
    if is_classifier(tree):
        check_classification_targets(y[:, None])
        if tree.class_weight is not None:
            weights = _times(weights, compute_sample_weight(tree.class_weight, y[:, None]))
        tree.classes_, y = np.unique(y, return_inverse=True)
    return y.astype(np.float64), weights


def begin_forest(forest: Any, y: Any, weights: Any, n_rows: int) -> tuple[Array, Array | None]:
    """Do what `fit` does before a forest grows. Return the encoded y and the rows' weights."""
    y = _read_y(y, n_rows)
    weights = _read_weights(weights, y)
    _note_no_categories(forest)
    forest._n_samples, forest.n_outputs_ = n_rows, 1
    y, by_class = forest._validate_y_class_weight(y[:, None], *_if_drawn_by(weights))
    weights = _times(weights, by_class)
    if DRAWS_ROWS_BY_WEIGHT:
        forest._sample_weight = weights
    n_draws = _get_n_samples_bootstrap(n_rows, forest.max_samples, *_if_drawn_by(weights))
    forest._n_samples_bootstrap = n_draws if forest.bootstrap else None
    forest._validate_estimator()
    if is_classifier(forest):
        (forest.classes_,), (forest.n_classes_,) = forest.classes_, forest.n_classes_
    return y[:, 0].astype(np.float64), weights


def draw_rows(forest: Any, generator: Any, weights: Array | None) -> Array:
    """Return the rows of one tree's bootstrap."""
    sizes = forest._n_samples, forest._n_samples_bootstrap
    return _generate_sample_indices(generator, *sizes, *_if_drawn_by(weights))


def weigh_bootstrap(rows: Array, y: Array, weights: Array | None, rebalances: bool) -> Array:
    """Return the weights of a tree that has drawn these rows."""
    own = np.ones(len(y)) if weights is None or DRAWS_ROWS_BY_WEIGHT else weights.copy()
    own *= np.bincount(rows, minlength=len(y))  # in place, so float32 weights are rounded
    if rebalances:
        own *= compute_sample_weight("balanced", y, indices=rows)
    return own


def describe_bootstrap(forest: Any, weights: Array | None) -> tuple[int, Array | None]:
    """Return how many rows a tree draws, and for weighted rows the running sum of their chances."""
    n_draws = forest._n_samples_bootstrap
    if weights is None:
        return n_draws, None
    # This rejects chances that do not add up to 1.
    _generate_sample_indices(0, len(weights), 1, weights)
    chances = (weights / np.sum(weights)).astype(np.float64).cumsum()
    return n_draws, chances / chances[-1]


def finish_forest(forest: Any, X: Any, y: Array) -> None:
    """Set the out-of-bag attributes. scikit-learn does so while `n_classes_` is still a list."""
    if is_classifier(forest):
        forest.n_classes_ = [forest.n_classes_]
    forest._set_oob_score_and_attributes(X, y[:, None])
    if is_classifier(forest):
        (forest.n_classes_,) = forest.n_classes_


def begin_boosting(
    model: Any, y: Any, weights: Any, shape: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """Do what `fit` does before the first round.

    Return the encoded y, the rows' weights, and the raw prediction that every row starts from.
    """
    y = _read_y(y, shape[0])
    given, weights = weights is not None, _check_sample_weight(weights, y)
    if weights.dtype != np.float64:
        raise Uncovered("sample_weight is float32; convert it to float64")
    y = model._encode_y(y=y, sample_weight=weights if given else None)
    model.max_features_ = count_features(model.max_features, shape[1])
    model._loss = model._get_loss(sample_weight=weights)
    model._init_state()
    X = np.broadcast_to(np.float32(0), shape)  # the first guess reads only its shape
    model.init_.fit(X, y, sample_weight=weights if given else None)
    start = _init_raw_predictions(X[:1], model.init_, model._loss, is_classifier(model))
    return np.ascontiguousarray(y), weights, start


def install_tree(tree: Any, nodes: Array, values: Array, depth: int, n_columns: int) -> None:
    """Give an unfitted tree what its `fit` would, but for `classes_` and the columns' names."""
    n_classes, categories = np.array([values.shape[1]], np.intp), []
    if HAS_CATEGORIES:
        categories.append(np.full(n_columns, -1, np.intp))
    _note_no_categories(tree)
    tree.n_features_in_, tree.n_outputs_ = n_columns, 1
    if hasattr(tree, "predict_proba"):
        tree.n_classes_ = n_classes[0]
    tree.max_features_ = count_features(tree.max_features, n_columns)
    tree.tree_ = Tree(n_columns, n_classes, 1, *categories)
    state = {
        "max_depth": depth,
        "node_count": len(nodes),
        "nodes": nodes,
        "values": values[:, None],
    }
    tree.tree_.__setstate__(state)
