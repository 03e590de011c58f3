"""Puts the arguments of `fit` where a search on a cluster wants them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shmtune.engine.cluster.replicas import STAFFING, Replicas
from shmtune.engine.cluster.shards import Shards
from shmtune.engine.site import Site
from shmtune.folds.fitting import final_step
from shmtune.records import Listener
from shmtune.search.cluster.input import (
    Arguments,
    collections_in,
    is_collection,
    is_table,
    trains_across_workers,
    with_values,
)
from shmtune.workers.cluster.lazy import partitioned
from shmtune.workers.cluster.session import Session


@contextmanager
def on_cluster(
    search: Any, given: Arguments, listener: Listener, fits: bool
) -> Iterator[tuple[Site, Arguments]]:
    """If X is a collection, its outline takes its place. The other collections are computed."""
    if trains_across_workers(search.estimator):
        with Session(_client_for_shards(search), listener.note) as session:
            shards = Shards(session, listener)
            X = given[0] if is_table(given[0]) else partitioned(given[0], len(session.members()))
            # An `eval_set` has to stay lazy.
            yield shards, _taken(shards, X, given, listener, depth=2)
        return
    staffing = STAFFING if fits else STAFFING._replace(n_slots=0)
    most = _most_slots(search.n_jobs, search.client)
    with Session(search.client, listener.note, staffing, most) as session:
        replicas = Replicas(session, listener)
        yield replicas, _taken(replicas, given[0], given, listener, depth=4)


def _taken(
    site: Replicas | Shards, X: Any, given: Arguments, listener: Listener, depth: int
) -> Arguments:
    rest = given[1:]
    others = collections_in(rest, depth)
    if strange := [each for each in (X, *others) if is_collection(each) and not is_table(each)]:
        raise TypeError(
            f"A search takes Dask arrays, frames and series, not a {type(strange[0]).__name__}. "
            "Compute it first."
        )
    if not is_table(X) and not others:
        return given
    listener.phase("sharing")
    outline, values = site.take(X if is_table(X) else None, others)
    y, params = with_values(rest, values, depth)
    return X if outline is None else outline, y, params


def _client_for_shards(search: Any) -> Any:
    name = type(final_step(search.estimator)).__name__
    if final_step(search.estimator) is not search.estimator:
        raise ValueError(
            f"A search cannot split a Pipeline that ends in {name} on the cluster. Transform X "
            f"first, and search over the {name} alone."
        )
    try:
        return search.client or search.estimator.client
    except ValueError:
        raise ValueError(f"{name} trains on a Dask cluster. Pass client= to the search.") from None


def _most_slots(n_jobs: int | None, client: Any) -> int | None:
    """None takes every slot, also those that join later."""
    if n_jobs is None or n_jobs in (-1, 0):  # the search refuses 0
        return None
    return n_jobs if n_jobs > 0 else max(1, sum(client.nthreads().values()) + 1 + n_jobs)
