"""Defines `HogwildClassifier`, which is logistic regression or a linear SVM."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from shmtune.linear.base import Hogwild, Seed, Store, checked_weights
from shmtune.linear.records import HINGE, LOGISTIC, Vector
from shmtune.linear.settings import Settings


def _is_logistic(model: Any) -> bool:
    if model.loss != "log_loss":
        raise AttributeError(f"loss={model.loss!r} gives no probabilities. Use 'log_loss'.")
    return True


class HogwildClassifier(ClassifierMixin, Hogwild):
    """A linear classifier that all cores train at once, on one copy of the weights.

    It takes stochastic gradient steps with no lock, and is made for wide sparse data. With more
    than two classes, each is set against the rest. Arguments are named as in `SGDClassifier`.

    Parameters
    ----------
    loss : {"log_loss", "hinge"}, default="log_loss"
    penalty : {"l2", "l1", "elasticnet", None}, default="l2"
        Costs time only per non-zero of `X`. The intercept is not penalised.
    alpha : float, default=0.0001
        The penalty's weight beside the mean loss.
    l1_ratio : float, default=0.15
        The share of L1 in "elasticnet".
    fit_intercept : bool, default=True
    max_iter : int, default=1000
        The most epochs of a `fit`.
    tol : float or None, default=0.001
        The loss has stalled after `n_iter_no_change` epochs that do not beat its best by `tol`.
        With None, `fit` runs exactly `max_iter` epochs.
    n_iter_no_change : int, default=5
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    learning_rate : {"auto", "optimal", "invscaling", "constant"}, default="auto"
        "auto" is set from the data, never overshoots a row, and cools to zero over the second half
        of the epochs. The others take plain steps, on scikit-learn's schedules.
    eta0 : float or None, default=None
        The first learning rate. None sets it from the size of the rows.
    power_t : float, default=0.5
        The exponent of "invscaling".
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each row by that of its class.
    warm_start : bool, default=False
        Whether `fit` goes on from `coef_`, or in a new estimator from the weights in `store`.
    store : ParameterStore, callable or None, default=None
        Where the weights live: a store, or a class or function that makes one from
        `(size, dtype)`, which is what a search needs. None keeps them in this process.
    n_jobs : int or None, default=None
        Worker threads. None is every core that is this fit's to use, or fewer for small data.
        Negatives count as in joblib. Only a fit with one worker repeats exactly.
    random_state : int, RandomState or None, default=None
    verbose : int, default=0
        If not 0, each epoch's loss and time go to stderr.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    store_ : ParameterStore or None
        The store that holds `coef_` row by row and then `intercept_`, if `store` named one.
    n_iter_ : int
        The epochs run.
    t_ : float
        One more than the steps taken.
    n_workers_ : int
        The workers of the last call.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> from shmtune import HogwildClassifier
    >>> X, y = [[-2, -1], [-1, -1], [1, 1], [2, 1]], ["no", "no", "yes", "yes"]
    >>> HogwildClassifier(random_state=0).fit(X, y).predict([[3, 2]]).tolist()
    ['yes']
    """

    _losses: ClassVar[dict[str, int]] = {"log_loss": LOGISTIC, "hinge": HINGE}

    classes_: Vector

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 0.001,
        n_iter_no_change: int = 5,
        shuffle: bool = True,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float = 0.5,
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        store: Store = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.shuffle = shuffle
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.store = store
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train until the loss stalls. If it diverges, raise ValueError.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            CSR of float32 or float64 is read where it is. Anything else is converted to it.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
        """
        resume = bool(self.warm_start) and self.__sklearn_is_fitted__()
        settings, X, labels = self._begin(X, y, resume)
        check_classification_targets(labels)
        self._set_classes(np.unique(labels), resume)
        self._learn(*self._training_arguments(settings, X, labels, sample_weight), stream=False)
        return self

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take one step for each row, on from the model so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            CSR of float32 or float64 is read where it is. Anything else is converted to it.
        y : array-like of shape (n_samples,)
        classes : array-like, default=None
            Every class that will come. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None
        """
        resume = self.__sklearn_is_fitted__()
        if classes is None and not resume:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all the rows, and partial_fit sees only some. Pass "
                "a dict, which sklearn.utils.compute_class_weight can work out from a sample."
            )
        settings, X, labels = self._begin(X, y, resume)
        if classes is not None:
            self._set_classes(unique_labels(classes), resume)
        self._learn(*self._training_arguments(settings, X, labels, sample_weight), stream=True)
        return self

    def decision_function(self, X: Any) -> Vector:
        """The margin of each row: for `classes_[1]` if there are two, else a column per class."""
        margins = self._margins(X)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def predict(self, X: Any) -> Vector:
        """The class of each row."""
        best = self._class_margins(X).argmax(axis=1)
        return self.classes_[best]

    @available_if(_is_logistic)
    def predict_log_proba(self, X: Any) -> Vector:
        """The logarithm of `predict_proba`."""
        return log_softmax(log_expit(self._class_margins(X)), axis=1)

    @available_if(_is_logistic)
    def predict_proba(self, X: Any) -> Vector:
        """Each class's probability against the rest, scaled to sum to 1. Only for "log_loss"."""
        return np.exp(self.predict_log_proba(X))

    def _class_margins(self, X: Any) -> Vector:
        margins = self._margins(X)
        return np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins

    def _set_classes(self, classes: Vector, resume: bool) -> None:
        if len(classes) < 2:
            raise ValueError(f"There is only {len(classes)} class. A classifier needs two or more.")
        if resume and not np.array_equal(classes, self.classes_):
            raise ValueError(
                f"The classes are {classes}, but the model so far has {self.classes_}. "
                "Keep them the same, or start a new model."
            )
        self.classes_ = classes

    def _training_arguments(
        self, settings: Settings, X: Any, labels: Vector, sample_weight: ArrayLike | None
    ) -> tuple[Settings, Any, Vector, Vector, list[float]]:
        """The arguments of `_learn`. Targets are positions in `classes_`."""
        classes = self.classes_
        if len(unknown := labels[~np.isin(labels, classes)]):
            raise ValueError(
                f"y has {unknown[:1]}, which is not among the classes {classes}. "
                f"Pass every class as classes= in the first partial_fit."
            )
        codes = np.searchsorted(classes, labels)
        weights = checked_weights(sample_weight, len(labels))
        if self.class_weight is not None:
            weights = weights * self._class_weights(codes, weights)[codes]
        positives = [1.0] if len(classes) == 2 else [float(k) for k in range(len(classes))]
        return settings, X, codes.astype(np.float64), weights, positives

    def _class_weights(self, codes: Vector, weights: Vector) -> Vector:
        if self.class_weight == "balanced":
            totals = np.bincount(codes, weights)
            return totals.mean() / np.where(totals > 0, totals, np.inf)
        factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight is {self.class_weight}. Use finite weights, 0 or more.")
        return factors
