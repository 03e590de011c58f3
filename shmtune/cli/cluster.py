"""Connects to the cluster of `--scheduler`, and loads a table there for `--distributed`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import is_classifier

from shmtune.cli import estimators, table
from shmtune.cli.arguments import estimator_names
from shmtune.estimators.xgboost import is_xgboost

CONNECT_SECONDS = 5


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a client of the Dask scheduler, or raise ValueError if none answers in time."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install 'shmtune[dask]'.") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"--scheduler: no Dask scheduler answers at {address!r} ({error}). Give the address "
            "that `dask scheduler` printed, such as tcp://HOST:8786."
        ) from None
    with client:
        yield client


def load_table(client: Any, arguments: Namespace) -> table.TrainingData:
    """Load and prepare the command's files as partitions that stay on the workers."""
    from shmtune.cli.cluster_frames import Partitions

    (name,) = estimator_names(arguments)
    if name != "xgboost" and not is_xgboost(estimators.imported(name)):
        raise ValueError(
            "--distributed trains XGBoost only. Leave out --estimator, or this option."
        )
    return table.load_table(arguments, frames=Partitions(client))


def distributed_estimator(estimator: Any) -> Any:
    """Return XGBoost's Dask estimator with the same parameters."""
    from xgboost.dask import DaskXGBClassifier, DaskXGBRegressor

    kind = DaskXGBClassifier if is_classifier(estimator) else DaskXGBRegressor
    return kind(**estimator.get_params())
