"""Ridge and RidgeClassifier: the normal equations, or the SVD, are made once per fold.

Each alpha is then solved by the very operations of a plain fit, so the coefficients agree bit for
bit even in float32 or on a badly conditioned system. An eigendecomposition would not give that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import validate_data

from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import centre_and_weigh, check_weights, encode_ridge_labels
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import linear
from shmtune.shortcuts.candidate_groups import NO_ROOM, CandidateGroup, KnownEstimators, is_one_of
from shmtune.shortcuts.contract import Declined, Fitted, Group, Method, Refusal, Setting

ITERATIVE = "the solver is iterative (as for sparse X or positive=True), so fits share no work"


@dataclass(frozen=True)
class Equations:
    """(matrix + alpha I) w = right. With more columns than rows, w weighs the `rows`."""

    matrix: NDArray[Any]
    right: NDArray[Any]
    rows: Any = None
    solver = "cholesky"

    def solve(self, alpha: NDArray[Any]) -> NDArray[Any]:
        matrix = self.matrix.copy(order="K")
        matrix.flat[:: len(matrix) + 1] += alpha
        try:
            w = linalg.solve(matrix, self.right, assume_a="pos", overwrite_a=self.rows is None)
        except linalg.LinAlgError:
            raise Declined("alpha is so small that the equations are singular; raise it") from None
        return w.T if self.rows is None else safe_sparse_dot(self.rows.T, w, dense_output=True).T


@dataclass(frozen=True)
class Spectrum:
    values: NDArray[Any]
    directions: NDArray[Any]
    projected: NDArray[Any]  # the targets, on the left singular vectors
    solver = "svd"

    def solve(self, alpha: NDArray[Any]) -> NDArray[Any]:
        kept = self.values > 1e-15  # scikit-learn's cut-off
        gains = np.zeros_like(self.values)
        gains[kept] = self.values[kept] / (self.values[kept] ** 2 + alpha)
        return (self.directions.T @ (gains[:, None] * self.projected)).T


@dataclass(frozen=True)
class Prepared:
    system: Equations | Spectrum
    X_mean: NDArray[Any]
    y_mean: Any
    learned: Params


class Prepare(Stage):
    label = "factorising"
    lasting = True

    def __init__(self, related: CandidateGroup, setting: Setting) -> None:
        self.key = ("ridge", related.key)
        self._template, self._memory = related.template(), setting.memory
        self.n_outputs = linear.count_outputs(setting, is_classifier(self._template))
        self._weighs = bool(setting.fit_params) or is_classifier(self._template)
        self.nbytes, self.scratch = self._bytes(setting.X, setting.n_train, setting.n_columns)
        order, length = sorted((setting.n_train, setting.n_columns))
        product = order**2 * length * (20 if self._template.solver == "svd" else 1)
        self.seconds = linear.guess_seconds(setting, len(related.members), product, order**3 / 3)

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Prepared:
        model = clone(self._template)
        X, is_ours = linear.training_rows(fold)
        X, y, weights = _checked(model, X, fold.y_train, fold.fit_params.get("sample_weight"))
        if sparse.issparse(X) and not _solves_sparse_directly(vars(model)):
            raise Declined(ITERATIVE)
        if sum(self._bytes(X, *X.shape)) > self._memory:
            raise Declined(NO_ROOM)
        with config_context(assume_finite=X.dtype.kind == "f" and y.dtype == X.dtype):
            X, y, X_mean, y_mean = centre_and_weigh(
                X, y, weights, centre=model.fit_intercept, copy=not is_ours
            )
        system = _system(X, y.reshape(len(y), -1), model.solver)
        return Prepared(system, X_mean, y_mean, linear.learned(model))

    def _bytes(self, X: Any, n_rows: int, n_columns: int) -> tuple[int, int]:
        """Of what is shared, and of the work on it."""
        rows = count_bytes(X) if sparse.issparse(X) else 8 * n_rows * n_columns
        order, targets = min(n_rows, n_columns), 8 * n_rows * self.n_outputs
        shared = 8 * order * (order + self.n_outputs) + 8 * n_columns
        shared += rows if n_columns > n_rows else 0
        work = (1 + (type(X) is not np.ndarray) + self._weighs) * rows + 4 * targets + 24 * n_rows
        if self._template.solver == "svd":
            work += 3 * rows + 32 * order**2  # LAPACK's copy, two of the vectors, and its workspace
        return shared, work + shared * (2 if sparse.issparse(X) else 1)


@dataclass(frozen=True)
class Ridges(Method):
    cached_predictor: bool
    name = "ridge"

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        solve = partial(_solve, fold.derived)
        return linear.solve_each(
            estimators, solve, fold, on_progress, cached_predictor=self.cached_predictor
        )


def _checked(model: Any, X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    if is_classifier(model):
        X, y, weights = encode_ridge_labels(model, X, y, weights)
    else:
        X, y = validate_data(
            model,
            X,
            y,
            accept_sparse=["csr", "csc", "coo"],
            dtype=[np.float64, np.float32],
            force_writeable=True,
            multi_output=True,
            y_numeric=True,
        )
    return X, y, None if weights is None else check_weights(weights, X, dtype=X.dtype)


def _system(X: Any, y: NDArray[Any], solver: str) -> Equations | Spectrum:
    if solver == "svd":
        left, values, directions = np.linalg.svd(X, full_matrices=False)
        return Spectrum(values, directions, left.T @ y)
    product = partial(safe_sparse_dot, dense_output=True)
    if X.shape[1] > X.shape[0]:
        return Equations(product(X, X.T), y, X)
    return Equations(product(X.T, X), product(X.T, y))


def _solve(prepared: Prepared, model: Any) -> None:
    coef = prepared.system.solve(np.asarray(model.alpha, prepared.X_mean.dtype))
    coef = coef.ravel() if len(coef) == 1 else coef
    intercept = prepared.y_mean - prepared.X_mean @ coef.T if model.fit_intercept else 0.0
    vars(model).update(
        prepared.learned,
        coef_=coef,
        intercept_=intercept,
        n_iter_=None,
        solver_=prepared.system.solver,
    )


def _solves_sparse_directly(params: Params) -> bool:
    return is_one_of(params["solver"], "cholesky") and params["fit_intercept"] is False


def _objection(params: Params, setting: Setting) -> str | None:
    direct = is_one_of(params["solver"], "auto", "cholesky", "svd") and params["positive"] is False
    if not direct or (sparse.issparse(setting.X) and not _solves_sparse_directly(params)):
        return ITERATIVE
    if not isinstance(params["alpha"], Real):
        return "alpha is not one number"
    return linear.objection(params, setting)


def _shared(params: Params) -> tuple[Any, ...]:
    return params["solver"], params["fit_intercept"], params.get("class_weight")


def _groups(related: CandidateGroup, setting: Setting) -> Iterator[Group | Refusal]:
    if len(related.members) < linear.MIN_MEMBERS:
        yield related.refusal(linear.TOO_FEW)
        return
    stage = Prepare(related, setting)
    if stage.nbytes + stage.scratch > setting.memory:
        yield related.refusal(NO_ROOM)
        return
    order = max(1, min(setting.n_train, setting.n_columns))
    most = min(linear.MAX_MEMBERS, 10**10 // order**3)  # solves of a few tenths of a second
    size = linear.job_size(setting, stage.n_outputs, min(most, len(related.members)))
    solving = 24 * order * (order + stage.n_outputs)  # one copy of the system here, two in SciPy
    scratch = solving + linear.job_bytes(setting, stage.n_outputs, size)
    method = Ridges(cached_predictor=not setting.needs_estimator)
    for members in related.batches(size):
        yield Group(method, members, (stage,), len(members), scratch, slices_X=False)


ridge_groups = KnownEstimators(
    module="sklearn.linear_model",
    types=("Ridge", "RidgeClassifier"),
    known=frozenset(
        {"alpha", "class_weight", "copy_X", "fit_intercept", "max_iter", "positive"}
        | {"random_state", "solver", "tol"}
    ),
    fit_params=frozenset({"sample_weight"}),
    objection=_objection,
    shared=_shared,
    groups=_groups,
)
