"""Defines `HogwildRegressor`, which is least squares or Poisson regression."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from shmtune.linear.base import Hogwild, Seed, Store, checked_weights
from shmtune.linear.records import POISSON, SQUARED, Vector


class HogwildRegressor(RegressorMixin, Hogwild):
    """A linear regressor that all cores train at once, on one copy of the weights.

    It takes stochastic gradient steps with no lock, and is made for wide sparse data. Arguments
    are named as in `SGDRegressor`.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        "poisson" has a log link, and takes targets of 0 or more.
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
    power_t : float, default=0.25
        The exponent of "invscaling".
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
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,)
    store_ : ParameterStore or None
        The store that holds `coef_` and then `intercept_`, if `store` named one.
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
    >>> import numpy as np
    >>> from shmtune import HogwildRegressor
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> HogwildRegressor(random_state=0).fit(X, X @ [2, -1]).coef_.round(2).tolist()
    [2.0, -1.0]
    """

    _losses: ClassVar[dict[str, int]] = {"squared_error": SQUARED, "poisson": POISSON}

    def __init__(
        self,
        loss: str = "squared_error",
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
        power_t: float = 0.25,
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
        settings, X, y = self._begin(X, y, resume)
        weights = checked_weights(sample_weight, len(y))
        self._learn(settings, X, self._targets(y), weights, [0.0], stream=False)
        return self

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Take one step for each row, on from the model so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            CSR of float32 or float64 is read where it is. Anything else is converted to it.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
        """
        settings, X, y = self._begin(X, y, resume=self.__sklearn_is_fitted__())
        weights = checked_weights(sample_weight, len(y))
        self._learn(settings, X, self._targets(y), weights, [0.0], stream=True)
        return self

    def predict(self, X: Any) -> Vector:
        """The expected target of each row."""
        margins = self._margins(X)[:, 0]
        return np.exp(margins) if self.loss == "poisson" else margins

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _shaped(self, coef: Vector) -> Vector:
        return coef[0]

    def _targets(self, y: Vector) -> Vector:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(
                f"y has {y.min()}, and loss='poisson' takes targets of 0 or more. Use another loss."
            )
        return y
