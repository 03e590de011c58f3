"""scikit-learn's cross-validation functions, with their fits on shmtune's engine."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from shmtune.model_selection.call import serve

F = TypeVar("F", bound=Callable[..., Any])

_OWN = """n_jobs : int, default=None
        None sizes workers and threads to the machine. 1 fits in the calling process. k is k
        workers, and negative numbers count back from the usable cores.
    progress : "auto" or bool, default="auto"
        A live view in a terminal or notebook, and plain lines on stderr elsewhere.
    shortcuts : bool, default=True
        False makes every fit with the estimator's own `fit`.
    fit_timeout : float, default=None
        Seconds that one fit may take.
    memory_limit : int or str, default=None
        Bytes, or a text such as "8GB". None is what the machine or container has free."""


def _documented(function: F) -> F:
    """Put the arguments that all the functions have into the docstring."""
    before, mark, after = (function.__doc__ or "").partition("{own}")
    # From Python 3.13 a docstring has lost its indentation by now.
    own = _OWN if before.endswith(" ") else _OWN.replace("\n    ", "\n")
    function.__doc__ = before + own + after if mark else None
    return function


@_documented
def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    error_score: float | str = np.nan,
    progress: bool | Literal["auto"] = "auto",
    shortcuts: bool = True,
    fit_timeout: float | None = None,
    memory_limit: float | str | None = None,
) -> NDArray[Any]:
    """Return the estimator's score on each split.

    Parameters
    ----------
    estimator, X, y, groups, scoring, cv, verbose, params, pre_dispatch, error_score : object
        As in scikit-learn.
    {own}

    Returns
    -------
    ndarray
        One score for each split.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from shmtune import cross_val_score
    >>> cross_val_score(GaussianNB(), *load_iris(return_X_y=True), cv=3).round(2)
    array([0.92, 0.94, 0.96])
    """
    return serve("cross_val_score", locals())


@_documented
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
    progress: bool | Literal["auto"] = "auto",
    shortcuts: bool = True,
    fit_timeout: float | None = None,
    memory_limit: float | str | None = None,
) -> dict[str, Any]:
    """Return the estimator's scores and times on each split, for one metric or several.

    Parameters
    ----------
    estimator, X, y, groups, scoring, cv, verbose, params, pre_dispatch, error_score : object
        As in scikit-learn.
    return_train_score, return_estimator, return_indices : bool, default=False
        As in scikit-learn.
    {own}

    Returns
    -------
    dict
        With scikit-learn's keys, such as `test_score` and `fit_time`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from shmtune import cross_validate
    >>> X, y = load_iris(return_X_y=True)
    >>> list(cross_validate(GaussianNB(), X, y, scoring=["accuracy", "f1_macro"]))
    ['fit_time', 'score_time', 'test_accuracy', 'test_f1_macro']
    """
    return serve("cross_validate", locals())


@_documented
def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    method: str = "predict",
    progress: bool | Literal["auto"] = "auto",
    shortcuts: bool = True,
    fit_timeout: float | None = None,
    memory_limit: float | str | None = None,
) -> Any:
    """Return each row's prediction by the model that was fitted without it.

    Parameters
    ----------
    estimator, X, y, groups, cv, verbose, params, pre_dispatch, method : object
        As in scikit-learn.
    {own}

    Returns
    -------
    ndarray
        What `method` gives, in the order of the rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from shmtune import cross_val_predict
    >>> X, y = load_iris(return_X_y=True)
    >>> cross_val_predict(GaussianNB(), X, y, method="predict_proba").shape
    (150, 3)
    """
    return serve("cross_val_predict", locals())


@_documented
def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    fit_params: dict[str, Any] | None = None,
    params: dict[str, Any] | None = None,
    progress: bool | Literal["auto"] = "auto",
    shortcuts: bool = True,
    fit_timeout: float | None = None,
    memory_limit: float | str | None = None,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the train and test scores for each value of one parameter.

    Parameters
    ----------
    estimator, X, y, param_name, param_range, groups, cv, scoring : object
        As in scikit-learn.
    pre_dispatch, verbose, error_score, params : object
        As in scikit-learn.
    fit_params : dict, default=None
        The older name of `params`, which scikit-learn takes before 1.8.
    {own}

    Returns
    -------
    train_scores, test_scores : ndarray
        A row for each value, and a column for each split.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from shmtune import validation_curve
    >>> X, y = load_diabetes(return_X_y=True)
    >>> train, test = validation_curve(Ridge(), X, y, param_name="alpha", param_range=[0.1, 1, 10])
    >>> test.mean(axis=1).round(2)
    array([0.48, 0.41, 0.14])
    """
    return serve("validation_curve", locals())


@_documented
def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    train_sizes: Any = (0.1, 0.325, 0.55, 0.775, 1.0),
    cv: Any = None,
    scoring: Any = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: Any = None,
    error_score: float | str = np.nan,
    return_times: bool = False,
    fit_params: dict[str, Any] | None = None,
    params: dict[str, Any] | None = None,
    progress: bool | Literal["auto"] = "auto",
    shortcuts: bool = True,
    fit_timeout: float | None = None,
    memory_limit: float | str | None = None,
) -> tuple[NDArray[Any], ...]:
    """Return the train and test scores for each number of training rows.

    Parameters
    ----------
    estimator, X, y, groups, train_sizes, cv, scoring, exploit_incremental_learning : object
        As in scikit-learn.
    pre_dispatch, verbose, shuffle, random_state, error_score, return_times, params : object
        As in scikit-learn.
    fit_params : dict, default=None
        The older name of `params`, which scikit-learn takes before 1.8.
    {own}

    Returns
    -------
    sizes, train_scores, test_scores : ndarray
        The scores have a row for each size, and a column for each split. With `return_times`, the
        times of fitting and of scoring follow.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from shmtune import learning_curve
    >>> sizes, train, test = learning_curve(Ridge(), *load_diabetes(return_X_y=True))
    >>> sizes
    array([ 35, 114, 194, 273, 353])
    """
    return serve("learning_curve", locals())
