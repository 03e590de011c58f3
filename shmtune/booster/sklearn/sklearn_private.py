"""The private parts of `HistGradientBoosting*` that the booster calls or imitates.

Together these functions do all that the estimators' `fit` does but to bin rows and to grow trees.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.ensemble._hist_gradient_boosting.binning import _BinMapper, _find_binning_thresholds
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.metrics import check_scoring
from sklearn.metrics._scorer import _Scorer
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import check_random_state
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils.validation import _check_monotonic_cst, _check_sample_weight, _check_y

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.state import Array
from shmtune.versions import version_of

__all__ = ["TreePredictor"]

ESTIMATORS = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)
# What differs between versions.
VERSION = version_of(sklearn)
TAKES_X_VAL = VERSION >= (1, 7)
SUMS_ROOT_BY_ROW = VERSION < (1, 7)  # later by bin
SORTS_RESIDUALS_STABLY = VERSION == (1, 7)  # for a weighted quantile
# Before, bins ignore weights, end between two values, may be empty, and sample no row twice.
BINS_BY_WEIGHT = VERSION >= (1, 9)
SINCE_1_10 = VERSION >= (1, 10)  # it sums rows, draws columns and scans missing values otherwise
# Attributes, beside parameters, that no fit reads.
HARMLESS = frozenset({"_metadata_request", "_parent_callback_ctx"})


class Target(NamedTuple):
    """Holds the encoded y of some rows, and their weights with those of their classes."""

    y: Array
    weights: Array | None

    def take(self, rows: Array) -> "Target":
        return Target(self.y[rows], None if self.weights is None else self.weights[rows])


def has_valid_params(model: Any) -> bool:
    """Tell whether each parameter by itself has a value that the estimator accepts."""
    try:
        model._validate_params()
    except ValueError:
        return False
    return True


def scores_predictions(model: Any) -> bool:
    """Tell whether the `scoring` of its early stopping needs nothing but predictions."""
    return type(model.scoring) is _Scorer or not callable(model.scoring)


def read_X(model: Any, X: Any) -> tuple[Array, list[int]]:
    """Learn the columns. Return float64 rows with the categories first, and each one's count."""
    X, known = model._preprocess_X(X, reset=True)
    model._n_features = X.shape[1]
    return X, [len(categories) for categories in known or () if categories is not None]


def read_other_X(model: Any, X: Any) -> Array:
    """Return further rows in the form that `read_X` gave."""
    return np.asarray(model._preprocess_X(X, reset=False))


def read_target(model: Any, y: Any, weights: Any) -> Target:
    """Learn the classes, if any, and return the target of all the rows that `fit` is given."""
    y = model._encode_y(_check_y(y, estimator=model))
    if weights is not None:
        weights, model._fitted_with_sw = _check_sample_weight(weights, y, dtype=np.float64), True
    return _checked(y, model._finalize_sample_weight(weights, y))


def encode_other_y(model: Any, y: Array) -> Array:
    """Return further targets in the form that `read_target` gave."""
    if is_classifier(model):
        return np.asarray(LabelEncoder().fit(model.classes_).transform(y), np.float64)
    return np.asarray(model._encode_y(y))


def read_validation_target(model: Any, y: Any, weights: Any) -> Target:
    """Return the target of the rows in `X_val`. Class weights do not apply to those."""
    y = encode_other_y(model, _check_y(y, estimator=model))
    if weights is not None:
        weights = _check_sample_weight(weights, y, dtype=np.float64)
    return _checked(y, weights)


def _checked(y: Array, weights: Array | None) -> Target:
    if weights is not None and not (weights >= 0).all():
        raise UnsupportedFit("a sample or class weight is negative")
    # A copy is contiguous and writable, which is the one form that kernels are compiled for.
    return Target(y.copy(), None if weights is None else weights.astype(np.float64))


def find_thresholds(column: Array, max_bins: int, weights: Array | None) -> Array:
    """Return the thresholds between a column's bins, as scikit-learn itself finds them."""
    return _find_binning_thresholds(column, max_bins, *([weights] if BINS_BY_WEIGHT else []))


def sample_for_bins(n_rows: int, size: int, weights: Array | None, seed: int) -> Array:
    """Draw the rows that decide the bins of a large table. They count without weights."""
    shares = weights / np.sum(weights) if BINS_BY_WEIGHT and weights is not None else None
    return np.random.RandomState(seed).choice(n_rows, size, replace=BINS_BY_WEIGHT, p=shares)


def draw_seeds(random_state: Any) -> tuple[Any, Any]:
    """Draw the seed for splitting and sampling rows, and the seed for sampling columns."""
    generator = check_random_state(random_state)
    first, second = (generator.randint(2**32 - 1, dtype="u8") for _ in range(2))
    return first, second


def read_constraints(model: Any) -> tuple[Array, list[set[int]] | None]:
    """Return each column's monotone sign, with the categories first, and the interacting sets."""
    model._validate_parameters()
    signs, categorical = _check_monotonic_cst(model, model.monotonic_cst), model.is_categorical_
    if categorical is not None:
        if signs[categorical].any():
            raise UnsupportedFit("a categorical column has a monotone constraint")
        signs = np.concatenate([signs[categorical], signs[~categorical]])
    return signs.astype(np.int64), model._check_interaction_cst(model._n_features)


def begin_fit(model: Any, train: Target, seed: Any, has_X_val: bool) -> tuple[Any, Array]:
    """Do what `fit` does before the first round. Return the loss and the margins to start from."""
    model._random_seed = seed
    model._use_validation_data = model.validation_fraction is not None or has_X_val
    model._loss = loss = model._get_loss(sample_weight=train.weights)
    model._baseline_prediction = loss.fit_intercept_only(*train).reshape((1, -1))
    model._scorer = _scorer_of(model)
    model.train_score_, model.validation_score_ = [], []
    return loss, model._baseline_prediction[0]


def _scorer_of(model: Any) -> Any:
    is_used = model.do_early_stopping_ and model.scoring != "loss"
    return check_scoring(model, model.scoring) if is_used else None


class Monitor:
    """Scores a fit after each round as its own early stopping would, and says when that stops.

    The training loss is left out unless it decides, or the scores are to be `complete`.
    """

    def __init__(
        self, model: Any, train: Target, validation: Target | None, complete: bool
    ) -> None:
        self._model, self._train, self._validation = model, train, validation
        self._complete, self._rows = complete or validation is None, slice(None)
        if model._scorer is not None:
            no_columns = np.empty((len(train.y), 0))
            _, y, weights, self._rows = model._get_small_trainset(
                no_columns, *train, model._random_seed
            )
            self._train = Target(y, weights)

    def should_stop(self, train: Array, validation: Array) -> bool:
        """Add the scores of these margins, each shaped (rows, outputs), to the model's lists."""
        model, (y, weights) = self._model, self._validation or (None, None)
        if model._scorer is not None:
            margins = train[self._rows], np.asfortranarray(validation)
            scored = None, *self._train, None, y, weights, *margins
            stops = bool(model._check_early_stopping_scorer(*scored))
            del model._raw_predict  # which its patching leaves behind
            return stops
        if self._complete:
            return bool(
                model._check_early_stopping_loss(train, *self._train, validation, y, weights)
            )
        model.validation_score_.append(-model._loss(y, validation, weights))
        return bool(model._should_stop(model.validation_score_))


def answering(model: Any, margins: Callable[[Any], Array]) -> Any:
    """Return a copy of the model whose predictions for an X follow from `margins(X)`."""
    model = copy.copy(model)
    model._raw_predict = margins
    return model


def node_records(
    values: Array,
    sizes: Array,
    gains: Array,
    depths: Array,
    is_split: Array,
    *,
    columns: Array,
    cuts: Array,
    bounds: Array,
    missing_left: Array,
    children: list[Array],
    is_set: Array,
    set_numbers: Array,
) -> Array:
    """Return nodes as predictors hold them. The keywords have an entry for each split node."""
    nodes = np.zeros(len(values), PREDICTOR_RECORD_DTYPE)
    nodes["value"], nodes["count"], nodes["gain"], nodes["depth"] = values, sizes, gains, depths
    nodes["is_leaf"] = ~is_split
    fields = {"feature_idx": columns, "bin_threshold": cuts, "num_threshold": bounds}
    fields |= {"missing_go_to_left": missing_left, "left": children[0], "right": children[1]}
    for name, own in (fields | {"is_categorical": is_set, "bitset_idx": set_numbers}).items():
        nodes[name][is_split] = own
    return nodes


def finish_fit(
    model: Any, thresholds: list[Array], predictors: list[list[Any]], generator: Any
) -> None:
    """Give a model that has all else what `fit` leaves of its bins, trees, draws and scores."""
    model._bin_mapper = _bin_mapper(model, thresholds)
    model._predictors, model._feature_subsample_rng = predictors, generator
    model._scorer = _scorer_of(model)
    if model._scorer is not None and isinstance(model.scoring, str):
        model._raw_predict = model._raw_predict  # its own `fit` leaves the method as an attribute
    model.train_score_ = np.asarray(model.train_score_)
    model.validation_score_ = np.asarray(model.validation_score_)


def _bin_mapper(model: Any, thresholds: list[Array]) -> Any:
    categorical, known = model._is_categorical_remapped, None
    flags = np.zeros(len(thresholds), np.uint8)
    if categorical is not None:
        flags[:] = categorical
        known = [own if flag else None for own, flag in zip(thresholds, flags, strict=True)]
    mapper = _BinMapper(
        n_bins=model.max_bins + 1,
        is_categorical=categorical,
        known_categories=known,
        random_state=model._random_seed,
        **{"max_n_threads" if SINCE_1_10 else "n_threads": _openmp_effective_n_threads()},
    )
    mapper.is_categorical_, mapper.missing_values_bin_idx_ = flags, mapper.n_bins - 1
    mapper.bin_thresholds_ = thresholds
    mapper.n_bins_non_missing_ = np.array([len(own) + 1 for own in thresholds], np.uint32) - flags
    return mapper
