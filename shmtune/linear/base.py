"""Implements what the classifier and regressor share: input checks, weights and margins."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from shmtune.linear.holding import Holding, ModelShape, hold, refuse_used
from shmtune.linear.records import Vector
from shmtune.linear.settings import Settings
from shmtune.linear.threads import ThreadGroup, count_workers
from shmtune.linear.training import SgdTraining
from shmtune.linear.visits import RowTotals
from shmtune.linear.weights import Diverged, ThroughStore
from shmtune.memory.store import ParameterStore

Store = ParameterStore | Callable[[int, np.dtype[Any]], ParameterStore] | None
Seed = int | np.random.RandomState | None

_FLOATS = (np.float64, np.float32)
_LEARNT = ("coef_", "intercept_", "store_", "n_iter_", "n_workers_", "t_", "_tally")


class Hogwild(BaseEstimator):
    """Trains and keeps the weights of one or more linear functions, for both estimators.

    A fit that fails never leaves half-trained raw values to predict with.
    """

    _losses: ClassVar[dict[str, int]]
    _holding: Holding | None = None

    store: Store
    n_jobs: int | None
    random_state: Seed
    warm_start: bool
    coef_: Vector
    intercept_: Vector

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A fitted model is its `coef_` and `intercept_`, so a copy never reaches its store.

        Users keep pickles: the state holds only arguments, arrays and built-in values, and an
        argument that is added later needs a default on the class.
        """
        state = dict(super().__getstate__())
        holding = state.pop("_holding", None)
        if holding is not None and holding.store is state["store"]:
            state["store"] = None
        if "store_" in state:
            state["store_"] = None
        return state

    def _begin(self, X: Any, y: Any, resume: bool) -> tuple[Settings, Any, Vector]:
        settings = Settings.of(self, self._losses)
        if not resume:
            self._forget()
        X, y = validate_data(self, X, y, reset=not resume, accept_sparse="csr", dtype=_FLOATS)
        return settings, X if sparse.issparse(X) else sparse.csr_array(X), y

    def _learn(
        self,
        settings: Settings,
        X: Any,
        y: Vector,
        sample_weight: Vector,
        positives: Sequence[float],
        stream: bool,
    ) -> None:
        """Train one linear function per positive class, on from `coef_` if there is one."""
        if not sample_weight.any():
            raise ValueError("Every row has a weight of zero. Give at least one a weight above it.")
        shape = ModelShape(len(positives), X.shape[1])
        seen = RowTotals(**getattr(self, "_tally", {})) if stream else None
        steps = int(getattr(self, "t_", 1)) - 1 if stream else 0
        seed = check_random_state(self.random_state).randint(2**31)
        random = np.random.default_rng([seed, steps])
        with ThreadGroup(count_workers(self.n_jobs, X.shape[0], X.nnz)) as threads:
            training = SgdTraining(settings, X, y, sample_weight, threads, seen)
            holding, blank = self._take_hold(shape, X.dtype)
            try:
                if blank:
                    firsts = np.array([training.first_intercept(each) for each in positives])
                    holding.weights.write(shape.whole.intercept, firsts)
                runs = [
                    training.run(holding.weights, shape.part(k), positive, steps, random)
                    for k, positive in enumerate(positives)
                ]
                self._publish(holding, shape)
            except BaseException as error:
                self._handle_failure(error, holding, shape, resumed=not blank)
                raise
        self._tally = training.totals._asdict()  # plain, so that a pickle names no private class
        self.n_workers_ = threads.size
        self.n_iter_ = max(epochs.done for epochs in runs)
        self.t_ = float(steps + self.n_iter_ * training.n_visits + 1)
        if not stream and settings.tol is not None and not all(each.stalled for each in runs):
            warnings.warn(
                f"The loss was still improving after max_iter={settings.max_iter} epochs. Raise "
                "max_iter, or set tol=None to ask for exactly that many.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _take_hold(self, shape: ModelShape, dtype: np.dtype[Any]) -> tuple[Holding, bool]:
        """Weights that equal the model so far, and whether that is no model at all."""
        old = self._holding
        if not self.__sklearn_is_fitted__():
            adopt = self.warm_start and isinstance(self.store, ParameterStore)
            new = self._replace_hold(shape, dtype, adopt)
            if adopted := adopt and new.weights.any():
                self._publish(new, shape)  # they are the model so far, which a failure must keep
            return new, not adopted
        same = old and old.coef is self.coef_ and old.intercept is self.intercept_
        if old and same and old.argument is self.store:
            return old, False
        coef, intercept = np.ravel(self.coef_), np.array(self.intercept_).ravel()
        if (len(coef), len(intercept)) != (shape.functions * shape.features, shape.functions):
            raise ValueError(
                f"coef_ and intercept_ do not fit a model of shape {tuple(shape)}. "
                f"Set them to that shape, or call fit with warm_start=False."
            )
        if old and old.store is not None:
            coef = coef.copy()  # it may be a view of the store that is about to be cleared
        new = self._replace_hold(shape, np.result_type(coef, np.float32), adopt=False)
        new.weights.write(shape.whole.coef, coef)
        new.weights.write(shape.whole.intercept, intercept)
        return new, False

    def _replace_hold(self, shape: ModelShape, dtype: np.dtype[Any], adopt: bool) -> Holding:
        old, new = self._holding, hold(self.store, shape, dtype)
        if old is not None and old.store is not None and old.store is new.store:
            old.weights.clear()
        if not adopt:
            refuse_used(new)
        self._holding = new
        return new

    def _publish(self, holding: Holding, shape: ModelShape) -> None:
        values = holding.weights.read()
        self.coef_ = self._shaped(values[shape.whole.coef].reshape(shape))
        self.intercept_ = values[shape.whole.intercept]
        self.store_ = holding.store
        self._holding = holding._replace(coef=self.coef_, intercept=self.intercept_)

    def _shaped(self, coef: Vector) -> Vector:
        return coef

    def _handle_failure(
        self, error: BaseException, holding: Holding, shape: ModelShape, resumed: bool
    ) -> None:
        """Nobody may predict with weights that a failure has left raw or ruined."""
        if isinstance(error, Diverged):
            self._forget()
            holding.weights.clear()
            raise ValueError(
                "Training diverged: the steps grew without bound, and the model is unfitted. Use "
                "learning_rate='auto' or a lower eta0, or scale X and y."
            ) from None
        if resumed and isinstance(holding.weights, ThroughStore):
            # `coef_` is a copy from before this call. The next call writes it to the store.
            self._holding = holding._replace(coef=None)
        elif resumed and isinstance(error, KeyboardInterrupt):
            self._publish(holding, shape)
        else:
            self._forget()

    def _forget(self) -> None:
        for name in _LEARNT:
            self.__dict__.pop(name, None)
        # A user's store is remembered, to know later whose weights it holds. Others are freed.
        old = self._holding
        mine = old is not None and old.store is not None and old.store is old.argument
        self._holding = old._replace(coef=None, intercept=None) if old and mine else None

    def _margins(self, X: Any) -> Vector:
        """One column per linear function."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=_FLOATS)
        coef = np.atleast_2d(self.coef_)
        if not sparse.issparse(X):
            return X @ coef.T + self.intercept_
        # SciPy would copy the weights, to widen them or to transpose them.
        X = X.astype(coef.dtype, copy=False) if coef.dtype in _FLOATS else X
        return np.column_stack([X @ row for row in coef]) + self.intercept_


def checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> Vector:
    """Return a float64 weight for each row, or raise if one is negative or not finite."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}. Give one per row: {n_rows}.")
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if (weights < 0).any():
        raise ValueError("sample_weight has a negative value. Use weights of 0 or more.")
    return weights
