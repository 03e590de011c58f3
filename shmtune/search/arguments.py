"""The documentation of the arguments and attributes that every search has beyond scikit-learn's."""

_DOCSTRING = """{summary}

    Parameters
    ----------{parameters}
    n_jobs : int, default=None
        None sizes workers and threads to the machine. 1 fits in the calling process. k is k
        workers, and negative numbers count back from the usable cores.
    progress : "auto" or bool, default="auto"
        A live view in a terminal or notebook, and plain lines on stderr elsewhere.
    on_result : callable, default=None
        Called with each finished candidate (`index`, `params`, `mean_score`, `std_score`).
        Returning True ends the search.
    shortcuts : bool, default=True
        False fits every candidate with the estimator's own `fit`.
    fit_timeout : float, default=None
        Seconds that one candidate may take on one split.
    checkpoint : path, default=None
        A SQLite file that keeps each finished fit, so that running again resumes.
    memory_limit : int or str, default=None
        Bytes, or a text such as "8GB". None is what the machine or container has free.
    time_budget : float, default=None
        Seconds for the search, the refit aside. At least one candidate always finishes.
    early_stopping_rounds : int, default=None
        Stop a booster after this many rounds without gain on rows held out of each training
        fold. `best_params_` and the refit get the winner's median number of rounds.
    racing : bool, default=False
        Prune the candidates that the splits so far show to be beaten.
    fits_per_gpu : int, default=None
        Fits that run at once on each GPU. None sizes it from the GPU's memory.
    client : dask.distributed.Client, default=None
        Run the fits on this client's cluster.
    keep_predictions : bool, default=False
        Keep each candidate's held-out predictions, for `cv_predictions` and `ensemble`.

    Attributes
    ----------
    trials_ : dict of arrays
        One row per candidate and split, with its status, error and method.
    plan_ : object
        How the search used the machine. Print it for the reasons.
    memory_ : dict
        The peak of shared and private bytes of each process and GPU.

    Examples
    --------{example}
    """


def documented(summary: str, example: str, parameters: str = "") -> str:
    return _DOCSTRING.format(summary=summary, example=example, parameters=parameters)
