"""SVC and SVR: one kernel matrix per fold serves every C, epsilon and class weight."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise, starmap
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import validate_data

from shmtune.folds.fold import Fold, Rows, Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import has_valid_params
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import footprint
from shmtune.shortcuts.cached_predictor import CachedClassifier, CachedRegressor, Side
from shmtune.shortcuts.candidate_groups import (
    INVALID,
    NEEDS_ESTIMATOR,
    NO_ROOM,
    CandidateGroup,
    KnownEstimators,
    is_one_of,
)
from shmtune.shortcuts.contract import Declined, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.kernel.matrix import (
    CANCELS,
    TILE,
    Floats,
    Kernel,
    Points,
    scoring_matrix,
    training_matrix,
)

PARAMETERS = {  # that each kernel depends on
    "linear": (),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "poly": ("gamma", "coef0", "degree"),
}
NOT_WORTH_IT = "plain fits compute so little of the kernel matrix that they are sooner"
TIES = "different rows have the same decision value, so rounding would order them"
PROBE_ROWS = 300


@dataclass(frozen=True)
class Scored:
    """Repeated rows are scored once, so that they tie exactly, as they do in libsvm."""

    matrix: Floats
    rounding: float
    places: Rows  # of each row in `matrix`
    largest: float  # in size, of its values


@dataclass(frozen=True)
class Matrices:
    training: Floats
    scored: dict[Side, Scored]
    y: NDArray[Any]  # of all training rows
    kept: Rows  # the training rows of positive weight, which alone are in the matrices
    weights: Floats | None  # of those


class MakeKernel(Stage):
    label = "kernel"
    reusable = True

    def __init__(self, related: CandidateGroup, setting: Setting) -> None:
        self.key, self._n_members = ("kernel", related.key), len(related.members)
        by_C = sorted(related.params, key=lambda params: params["C"])
        self._template = related.kind(**by_C[len(by_C) // 2])
        self._sides = (Side.TEST, Side.TRAIN) if setting.train_scores else (Side.TEST,)
        n_train, n_test, X = setting.n_train, setting.n_test, setting.X
        self.nbytes = 8 * n_train * (n_train * len(self._sides) + n_test)
        rows = count_bytes(X) if sparse.issparse(X) else 8 * (n_train + n_test) * setting.n_columns
        self.scratch = 4 * rows + 8 * 8 * TILE * n_train

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Matrices:
        model = clone(self._template)
        check = partial(
            validate_data,
            model,
            dtype=np.float64,
            order="C",
            accept_sparse="csr",
            accept_large_sparse=False,
        )
        X, y = check(fold.X_train, fold.y_train)
        kept, weights = _weighted_rows(fold.fit_params.get("sample_weight"), y, model)
        kernel = Kernel(model.kernel, _gamma(model.gamma, X), int(model.degree), float(model.coef0))
        points = Points(_canonical(X if len(kept) == len(y) else X[kept]))
        if not self._pays(model.set_params(gamma=kernel.gamma), points.X, y[kept]):
            raise Declined(NOT_WORTH_IT)
        rows = {Side.TRAIN: X, Side.TEST: check(fold.X_test, reset=False)}
        with np.errstate(all="ignore"):  # an overflow is declined
            scored = {side: _scored(kernel, rows[side], points) for side in self._sides}
            return Matrices(training_matrix(kernel, points, on_progress), scored, y, kept, weights)

    def reuse(self, made: Matrices, fold: Fold) -> Matrices:
        model = clone(self._template)
        y = validate_data(model, y=fold.y_train)
        _weighted_rows(fold.fit_params.get("sample_weight"), y, model)  # a class may have none
        return replace(made, y=y)

    def _pays(self, model: Any, X: Any, y: NDArray[Any]) -> bool:
        n_rows = X.shape[0]
        share = _share_computed(model, X, y) if n_rows > 3 * PROBE_ROWS else 1.0
        return _saves_time(self._n_members, X, X.shape[1], share)


class Precomputed(Method):
    name = "kernel"

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        for position, estimator in enumerate(estimators):
            if not has_valid_params(estimator):
                raise Declined(INVALID)
            if _rounding_shows(estimator, fold.derived):
                raise Declined(CANCELS)
            _fit(estimator, fold.derived)
            yield Fitted(position, _cached_predictor(estimator, fold.derived))


def _fit(model: Any, made: Matrices) -> None:
    model.kernel = "precomputed"
    if is_classifier(model) and model.class_weight == "balanced":  # counts rows of no weight too
        classes = np.unique(made.y)
        balance = compute_class_weight("balanced", classes=classes, y=made.y)
        model.class_weight = dict(zip(classes, balance, strict=True))
    with config_context(assume_finite=True):
        model.fit(made.training, made.y[made.kept], sample_weight=made.weights)


def _rounding_shows(model: Any, made: Matrices) -> bool:
    """A prediction sums kernel values, each times a coefficient of at most C times its weight."""
    weights = np.ones(len(made.kept)) if made.weights is None else made.weights
    rounding = max(scored.rounding for scored in made.scored.values())
    allowed = 1e-6 if is_classifier(model) else 1e-8 * made.y.astype(float).std()  # a margin is 1
    return bool(rounding and rounding * model.C * np.linalg.norm(weights) > allowed)


def _cached_predictor(model: Any, made: Matrices) -> Any:
    def ask(method: Callable[[Floats], NDArray[Any]], side: Side) -> NDArray[Any]:
        with config_context(assume_finite=True):
            return method(made.scored[side].matrix)[made.scored[side].places]

    if not is_classifier(model):
        return CachedRegressor(predict=partial(ask, model.predict))
    decisions = cache(partial(ask, model.decision_function))

    def noise(side: Side) -> float:
        size = abs(model.dual_coef_).sum() * made.scored[side].largest
        return float(1e-13 * (size + abs(model.intercept_).max()))

    def ranking(name: str, side: Side) -> NDArray[Any]:
        if _ties_by_rounding(decisions(side), made.scored[side].places, noise(side)):
            raise Declined(TIES)
        return decisions(side) if name == "decision_function" else ask(getattr(model, name), side)

    def predict(side: Side) -> NDArray[Any]:
        if len(model.classes_) > 2 or model.break_ties:
            return ask(model.predict, side)
        if (abs(decisions(side)) <= noise(side)).any():
            raise Declined(TIES)
        return model.classes_[(decisions(side) > 0).astype(np.intp)]

    names = ("decision_function", "predict_proba", "predict_log_proba")
    answers = {name: partial(ranking, name) for name in names if hasattr(model, name)}
    return CachedClassifier(model.classes_, predict=predict, **answers)


def _ties_by_rounding(decisions: Floats, places: Rows, noise: float) -> bool:
    """Whether rounding orders enough pairs of different rows to move a ranking metric."""
    _, firsts, repeats = np.unique(places, return_index=True, return_counts=True)
    for column in decisions[firsts].reshape(len(firsts), -1).T:
        order = np.argsort(column)
        close = np.diff(column[order]) <= noise
        if (repeats[order][:-1] * repeats[order][1:])[close].sum() > 1e-6 * len(places) ** 2:
            return True
    return False


def _scored(kernel: Kernel, X: Any, points: Points) -> Scored:
    X = _canonical(X)
    if sparse.issparse(X):
        spans = starmap(slice, pairwise(X.indptr))
        rows = np.array([X.indices[at].tobytes() + X.data[at].tobytes() for at in spans], object)
    else:
        rows = X.view(f"V{X.shape[1] * X.itemsize}").ravel()
    _, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
    matrix, rounding = scoring_matrix(kernel, Points(X[firsts]), points)
    return Scored(matrix, rounding, places, float(max(matrix.max(), -matrix.min())))


def _canonical(X: Any) -> Any:
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.sorted_indices()
        if not X.has_canonical_format:
            raise Declined("the sparse matrix holds an entry twice")
    return X


def _weighted_rows(given: Any, y: NDArray[Any], model: Any) -> tuple[Rows, Floats | None]:
    """libsvm drops rows of no weight, and would then misread the columns of a given matrix."""
    if given is None:
        return np.arange(len(y)), None
    weights = np.asarray(given, np.float64)
    if weights.shape != y.shape or not np.isfinite(weights).all():
        raise Declined("sample_weight is not one finite number for each row")
    kept = np.flatnonzero(weights > 0)
    if is_classifier(model) and len(np.unique(y[kept])) < len(np.unique(y)):
        raise Declined("a whole class has no weight")
    return kept, weights[kept]


def _gamma(given: Any, X: Any) -> float:
    if not isinstance(given, str):
        return float(given)
    if given == "auto":
        return float(1.0 / X.shape[1])
    variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
    return float(1.0 / (X.shape[1] * variance)) if variance else 1.0


def _share_computed(model: Any, X: Any, y: NDArray[Any]) -> float:
    """Roughly how much of the matrix a plain fit computes: the columns of its support vectors."""
    rows = np.random.default_rng(0).choice(len(y), PROBE_ROWS, replace=False)
    model.set_params(max_iter=20 * PROBE_ROWS)
    n_classes = len(np.unique(y[rows])) if is_classifier(model) else 2
    if n_classes < 2:
        return 0.0
    if is_classifier(model):
        model.set_params(class_weight=None, probability=False, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        sizes = model.fit(X[rows], y[rows]).dual_coef_
    sizes = abs(sizes.data if sparse.issparse(sizes) else sizes)
    # Those inside the margin grow in step with the rows; those on it, more slowly.
    inside = np.count_nonzero(sizes >= model.C)
    on_it = (np.count_nonzero(sizes) - inside) * (PROBE_ROWS / len(y)) ** 0.5
    return float((inside + on_it) * 2 / n_classes / PROBE_ROWS)


def _saves_time(n_members: int, X: Any, n_columns: int, share: float) -> bool:
    """Compares nanoseconds per entry of the matrix; only their ratios matter."""
    if sparse.issparse(X):
        per_row = X.nnz / X.shape[0]
        by_libsvm, by_us = 20 + 4 * per_row, 25 + 2 * per_row**2 / n_columns
    else:
        by_libsvm, by_us = 20 + 0.2 * n_columns, 18 + 0.03 * n_columns
    return bool(n_members * share * by_libsvm > 1.2 * by_us)


def _objection(params: Params, setting: Setting) -> str | None:
    if setting.needs_estimator:
        return NEEDS_ESTIMATOR
    if not is_one_of(params["kernel"], *PARAMETERS):
        return "it knows only the linear, rbf, poly and sigmoid kernels"
    if params["verbose"] is not False:
        return "verbose fits speak for themselves"
    gamma = params["gamma"]
    is_gamma = isinstance(gamma, Real) or is_one_of(gamma, "scale", "auto")
    are_numbers = all(isinstance(params[name], Real) for name in ("C", "coef0", "cache_size"))
    is_degree = isinstance(params["degree"], Integral) and int(params["degree"]) >= 0
    return None if is_gamma and are_numbers and is_degree else INVALID


def _shared(params: Params) -> tuple[Any, ...]:
    return params["kernel"], *(params[name] for name in PARAMETERS[params["kernel"]])


def _groups(related: CandidateGroup, setting: Setting) -> Iterator[Group | Refusal]:
    if not _saves_time(len(related.members), setting.X, max(1, setting.n_columns), share=1.0):
        yield related.refusal("too few candidates have the same kernel")
        return
    stage = MakeKernel(related, setting)
    if stage.nbytes + stage.scratch > setting.memory:
        yield related.refusal(NO_ROOM)
        return
    scratch = _job_bytes(setting, is_classifier(related.template()))
    for member, params in zip(related.members, related.params, strict=True):
        # libsvm keeps the columns that it has read, in float32.
        cache = int(max(0, min(4.0 * setting.n_train**2, params["cache_size"] * 2**20)))
        yield Group(Precomputed(), (member,), (stage,), 1.0, cache + scratch, slices_X=False)


def _job_bytes(setting: Setting, classifies: bool) -> int:
    """Guess the size of a model, which has a machine for each pair of classes, and its answers."""
    n_classes = setting.n_classes if classifies else 2
    n_pairs = n_classes * (n_classes - 1) // 2
    n_rows = max(setting.n_test, setting.n_train * setting.train_scores)
    decisions = 18 * n_rows * n_pairs * setting.per_class
    model = 32 * setting.n_train * n_classes + 100 * n_pairs
    return model + decisions + footprint.scoring_bytes(setting, classifies)


kernel_groups = KnownEstimators(
    module="sklearn.svm",
    types=("SVC", "SVR"),
    known=frozenset(
        {"C", "break_ties", "cache_size", "class_weight", "coef0", "decision_function_shape"}
        | {"degree", "epsilon", "gamma", "kernel", "max_iter", "probability", "random_state"}
        | {"shrinking", "tol", "verbose"}
    ),
    fit_params=frozenset({"sample_weight"}),
    objection=_objection,
    shared=_shared,
    groups=_groups,
)
