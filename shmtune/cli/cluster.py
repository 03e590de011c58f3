"""Connects to the cluster of `--scheduler`, and loads a table there for `--distributed`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sklearn.base import is_classifier

from shmtune.cli import estimators, table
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

    name = arguments.estimator
    if name != "xgboost" and not is_xgboost(estimators.imported(name)):
        raise ValueError(
            "--distributed trains XGBoost only. Leave out --estimator, or this option."
        )
    loaded = table.load_table(arguments, frames=Partitions(client))
    final = loaded.final and loaded.final[0].with_target(loaded.final[1])
    return replace(loaded, X=loaded.X.collection(), final=final)


def distributed_estimator(estimator: Any) -> Any:
    """Return XGBoost's Dask estimator with the same parameters."""
    from xgboost.dask import DaskXGBClassifier, DaskXGBRegressor

    kind = DaskXGBClassifier if is_classifier(estimator) else DaskXGBRegressor
    return kind(**estimator.get_params())
