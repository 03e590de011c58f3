"""Lasso and ElasticNet: coordinate descent on one Gram matrix per fold.

Every candidate starts from zero in scikit-learn's own solver, so it takes the steps of a plain fit
and stops where that stops. A warm start would stop elsewhere, and move R² by about `tol`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg.lapack import dpstrf
from sklearn.base import clone
from sklearn.utils.validation import check_array, validate_data

from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import GRAM_SOLVER_DIFFERS, check_weights
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import linear
from shmtune.shortcuts.candidate_groups import (
    NEEDS_ESTIMATOR,
    NO_ROOM,
    CandidateGroup,
    KnownEstimators,
    is_one_of,
)
from shmtune.shortcuts.contract import Declined, Fitted, Group, Method, Refusal, Setting

Floats = NDArray[np.float64]

FLOAT32 = "X is float32, where rounding would change the scores; convert it to float64"
ILL_CONDITIONED = (
    "rounding would change the scores, as columns are collinear or differ hugely in size; "
    "scale the columns"
)
MAX_ROUNDING = 1e-10  # of a prediction, in standard deviations of the target
MAX_SCALES = 1e7  # between columns; beyond it, the largest one's rounding shows in the duality gap
MIN_TOL = 1e-10  # below this, the duality gap that ends the descent is mostly rounding
COLUMNS_PER_FIT = 100  # a Gram matrix of this many columns costs about one short plain fit
JOB_MEMBERS = 32


class FewRows(NamedTuple):
    """As few rows as have the same products between columns and targets as the fold's rows."""

    X: Floats  # in Fortran order
    y: Floats  # a row for each target


@dataclass(frozen=True)
class Moments:
    """Of centred, weighted data. Targets come first in `y` and `Xy`."""

    gram: Floats
    Xy: Floats
    y: Floats
    X_mean: Floats
    y_mean: Floats
    y_spread: Floats
    learned: Params
    few_rows: FewRows | None  # where the solver for rows must run
    is_sparse: bool


class MakeGram(Stage):
    label = "multiplying"
    lasting = True

    def __init__(self, related: CandidateGroup, setting: Setting) -> None:
        self.key = ("gram", related.key)
        self._template, self._memory = related.template(), setting.memory
        self._n_members, self._n_targets = len(related.members), setting.n_targets
        sizes = setting.n_train, setting.n_columns, setting.n_targets
        self.nbytes, self.scratch = _bytes(setting.X, *sizes)
        cells = setting.n_columns**2
        product, descent = cells * setting.n_train, cells * 500  # a hundred sweeps, without BLAS 3
        self.seconds = linear.guess_seconds(setting, self._n_members, product, descent)

    def objection(self, X: Any, n_rows: int, n_columns: int) -> str | None:
        if getattr(X, "dtype", None) == np.float32:
            return FLOAT32
        if n_columns > min(n_rows, COLUMNS_PER_FIT * (self._n_members - 1)):
            return "with so many columns, separate fits are faster than a shared Gram matrix"
        if sparse.issparse(X) and not _worth_it_sparse(X, self._n_members):
            return "on this sparse X, separate fits are faster than a shared Gram matrix"
        needed = sum(_bytes(X, n_rows, n_columns, self._n_targets))
        return NO_ROOM if needed > self._memory else None

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Moments:
        model = clone(self._template)
        X, is_ours = linear.training_rows(fold)
        X, y = validate_data(
            model,
            X,
            fold.y_train,
            accept_sparse="csr",
            accept_large_sparse=False,
            dtype=[np.float64, np.float32],
            copy=not is_ours,
            multi_output=True,
            y_numeric=True,
        )
        if reason := self.objection(X, *X.shape):
            raise Declined(reason)
        y = check_array(y, dtype=np.float64, ensure_2d=False).reshape(len(y), -1).T.copy()
        weights = _weights(fold.fit_params.get("sample_weight"), X)
        y_spread = y.std(axis=1)
        y_mean = _centre(y.T, weights, model.fit_intercept)
        moments = _sparse_moments if sparse.issparse(X) else _dense_moments
        gram, Xy, X_mean = moments(X, y, weights, model.fit_intercept)
        few_rows = _few_rows(gram, Xy, y) if GRAM_SOLVER_DIFFERS else None
        learned = linear.learned(model)
        return Moments(gram, Xy, y, X_mean, y_mean, y_spread, learned, few_rows, sparse.issparse(X))


class Descents(Method):
    name = "gram"

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        solve = partial(_solve, fold.derived)
        return linear.solve_each(estimators, solve, fold, on_progress, cached_predictor=True)


def _weights(given: Any, X: Any) -> Floats | None:
    """With a mean of one, as the penalty assumes."""
    if given is None or isinstance(given, Real):
        return None
    weights = check_weights(given, X, dtype=np.float64)
    if weights.min() < 0:
        raise Declined("some sample weights are negative")
    return weights * (len(weights) / weights.sum())


def _centre(columns: Floats, weights: Floats | None, centre: bool) -> Floats:
    """Centre and weigh in place, and return the means."""
    mean = np.zeros(columns.shape[1])
    if centre:
        shares = (np.ones(len(columns)) if weights is None else weights) / len(columns)
        mean = shares @ columns
        columns -= mean
        # A second pass takes out the rounding of a long sum, which a large mean makes visible.
        if (abs(mean) > 100 * abs(columns[:256]).max(axis=0)).any():
            rest = shares @ columns
            columns -= rest
            mean += rest
    if weights is not None:
        columns *= np.sqrt(weights)[:, None]
    return mean


def _dense_moments(X: Floats, y: Floats, weights: Floats | None, centre: bool) -> tuple[Any, ...]:
    mean = _centre(X, weights, centre)
    return X.T @ X, y @ X, mean


def _sparse_moments(X: Any, y: Floats, weights: Floats | None, centre: bool) -> tuple[Any, ...]:
    n_rows, n_columns = X.shape
    roots = np.ones(n_rows) if weights is None else np.sqrt(weights)
    X = sparse.diags_array(roots) @ X
    mean = roots @ X / n_rows if centre else np.zeros(n_columns)
    gram = (X.T @ X).toarray(order="C") - n_rows * np.outer(mean, mean)
    if (n_rows * mean**2 > 1e3 * gram.diagonal()).any():
        raise Declined(
            "a sparse column is nearly constant, so rounding would change the scores; drop it"
        )
    return gram, np.ascontiguousarray(y @ X - np.outer(y @ roots, mean)), mean


def _few_rows(gram: Floats, Xy: Floats, y: Floats) -> FewRows:
    """Factorise the products by Cholesky's method. Its pivots allow for dependent columns."""
    products = np.block([[gram, Xy.T], [Xy, y @ y.T]])
    lengths = np.sqrt(products.diagonal())
    divisors = np.where(lengths > 0, lengths, 1)
    products /= divisors
    products /= divisors[:, None]
    factor, order, rank, _ = dpstrf(products.T, overwrite_a=True)
    rows = np.triu(factor[: max(rank, 1)])[:, np.argsort(order)]
    rows *= lengths
    return FewRows(np.asfortranarray(rows[:, : len(gram)]), rows[:, len(gram) :].T.copy())


def _solve(moments: Moments, model: Any) -> None:
    # Centring leaves such a column at 0 or at 1e-17, and only the second takes part in the draws.
    constant = moments.gram.diagonal() < moments.y.shape[1] * (1e-12 * moments.X_mean) ** 2
    if model.selection == "random" and constant.any():
        raise Declined("a constant column lets rounding decide the random order; drop that column")
    coef = np.array([_descend(moments, model, target) for target in range(len(moments.y))])
    intercept = moments.y_mean - coef @ moments.X_mean
    if len(coef) == 1:
        coef, intercept = coef[0], intercept[0]
    vars(model).update(moments.learned, coef_=coef, intercept_=intercept)


def _descend(moments: Moments, model: Any, target: int) -> Floats:
    y, few = moments.y[target], moments.few_rows
    if few is None or (model.precompute and not moments.is_sparse):
        rows = np.broadcast_to(0.0, (len(y), len(moments.gram))), y  # X is read for its shape only
        given = {"precompute": moments.gram, "Xy": moments.Xy[target], "alphas": [model.alpha]}
    else:  # the solver multiplies alpha by the number of rows
        rows = few.X, few.y[target]
        given = {"precompute": False, "alphas": [model.alpha * len(y) / len(few.X)]}
    _, coefs, _, (n_sweeps,) = model.path(
        *rows,
        **given,
        l1_ratio=model.l1_ratio,
        positive=model.positive,
        max_iter=model.max_iter,
        tol=model.tol,
        selection=model.selection,
        random_state=model.random_state,
        check_input=False,
        return_n_iter=True,
    )
    coef = coefs[:, 0]
    scales = np.sqrt(moments.gram.diagonal() / len(y))
    if (MAX_SCALES * scales[coef != 0] < scales.max()).any():
        raise Declined(ILL_CONDITIONED)
    # Each sweep may add the rounding of the terms of a prediction; the intercept adds its own.
    terms = n_sweeps * scales + 10 * abs(moments.X_mean)
    if not linear.EPSILON * terms @ abs(coef) <= MAX_ROUNDING * moments.y_spread[target]:
        raise Declined(ILL_CONDITIONED)
    return coef


def _worth_it_sparse(X: Any, n_members: int) -> bool:
    """A sweep reads the whole Gram matrix, and making it multiplies all pairs within each row."""
    return bool(X.shape[1] ** 2 <= 4 * X.nnz and X.nnz / X.shape[0] <= 5 * (n_members - 1))


def _bytes(X: Any, n_rows: int, n_columns: int, n_targets: int) -> tuple[int, int]:
    """Of what is shared, and of the work on it."""
    shared = 8 * (n_columns**2 + (n_rows + n_columns) * n_targets)
    targets = 8 * n_rows * (2 * n_targets + 4)  # copies of y and of the weights
    factor = 8 * (n_columns + n_targets) ** 2 * GRAM_SOLVER_DIFFERS
    shared, targets = shared + factor, targets + 2 * factor
    if sparse.issparse(X):
        return shared, 3 * (count_bytes(X) + shared) + targets
    return shared, 8 * n_rows * n_columns * (1 + (type(X) is not np.ndarray)) + shared + targets


def _objection(params: Params, setting: Setting) -> str | None:
    if setting.needs_estimator:
        return NEEDS_ESTIMATOR  # a coefficient of 0 in a plain fit may be 1e-17 here
    if not is_one_of(params["precompute"], True, False):
        return "precompute holds a matrix"
    if not isinstance(params["alpha"], Real) or params["alpha"] == 0:
        return "alpha is not a positive number"
    if not isinstance(params["tol"], Real) or params["tol"] < MIN_TOL:
        return f"with tol below {MIN_TOL}, rounding would change the scores; raise tol"
    return linear.objection(params, setting)


def _groups(related: CandidateGroup, setting: Setting) -> Iterator[Group | Refusal]:
    if len(related.members) < linear.MIN_MEMBERS:
        yield related.refusal(linear.TOO_FEW)
        return
    stage = MakeGram(related, setting)
    if reason := stage.objection(setting.X, setting.n_train, setting.n_columns):
        yield related.refusal(reason)
        return
    most = min(JOB_MEMBERS, 10**7 // max(1, setting.n_columns) ** 2, len(related.members))
    size = linear.job_size(setting, setting.n_targets, most)
    scratch = linear.job_bytes(setting, setting.n_targets, size)
    for members in related.batches(size):
        yield Group(Descents(), members, (stage,), len(members), scratch, slices_X=False)


gram_groups = KnownEstimators(
    module="sklearn.linear_model",
    types=("Lasso", "ElasticNet"),
    known=frozenset(
        {"alpha", "copy_X", "fit_intercept", "l1_ratio", "max_iter", "positive", "precompute"}
        | {"random_state", "selection", "tol", "warm_start"}
    ),
    fit_params=frozenset({"sample_weight"}),
    objection=_objection,
    shared=lambda params: (params["fit_intercept"],),
    groups=_groups,
)
