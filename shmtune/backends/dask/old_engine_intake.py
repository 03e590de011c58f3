"""Computes a search's collections on the cluster: X stays there, and the small ones come here."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from shmtune.fingerprint.hashing import fingerprint
from shmtune.records import Pulse
from shmtune.workers.cluster import tables
from shmtune.workers.cluster.partitions import Progress, Recipe
from shmtune.workers.cluster.roster import Member
from shmtune.workers.cluster.session import Session
from shmtune.workers.cluster.tables import Survey
from shmtune.workers.cluster.wire import result, together


class Taken(NamedTuple):
    parts: list[Any]  # Dask futures of those partitions of X that have rows
    surveys: list[Survey]
    values: list[Any]  # of the other collections
    literals: list[Any]  # futures of the data that was in the graph; lost parts are made from them

    def outline(self) -> Any:
        head = tables.join([survey.head for survey in self.surveys])
        n_stored = sum(survey.n_stored for survey in self.surveys)
        return tables.outline(head, sum(self.sizes), n_stored)

    @property
    def sizes(self) -> list[int]:
        return [survey.n_rows for survey in self.surveys]


def take_in(
    session: Session, X: Any, others: Sequence[Any], takers: Sequence[Member], pulse: Pulse
) -> Taken:
    """All in one graph, so that their rows agree. X is None if it is no collection."""
    recipe = Recipe(others if X is None else [X, *others])
    taken = session.finish(partial(_take, session, recipe, X is not None, takers), takers, pulse)
    if X is not None and not taken.parts:
        raise ValueError("X has no rows: every partition of the Dask collection is empty.")
    return taken._replace(values=[tables.join(_filled(pieces)) for pieces in taken.values])


def check_same_rows(first: Taken, again: Taken) -> None:
    if fingerprint(sum(first.sizes), first.values) != fingerprint(sum(again.sizes), again.values):
        raise RuntimeError(
            "The workers that held X have left, and computing it again gave other rows. Seed "
            "whatever samples or shuffles it, or write it to files first."
        )


async def _take(
    session: Session, recipe: Recipe, has_X: bool, takers: Sequence[Member], progress: Progress
) -> Taken:
    wire = session.wire
    futures, literals = await recipe.submit(wire, [each.address for each in takers], progress)
    parts = futures.pop(0) if has_X else []
    sizes: list[int] = []

    async def survey(part: Any) -> Survey:
        found: Survey = await result(wire.submit(None, "survey", tables.survey, part))
        sizes.append(found.nbytes)
        if not literals:  # else their count has run to its end already
            progress(done := sum(sizes), done * len(parts) // len(sizes))
        return found

    surveys = await together([asyncio.ensure_future(survey(part)) for part in parts])
    values = [await together([asyncio.ensure_future(result(f)) for f in each]) for each in futures]
    filled = [at for at, each in enumerate(surveys) if each.n_rows]
    return Taken([parts[at] for at in filled], [surveys[at] for at in filled], values, literals)


def _filled(pieces: Sequence[Any]) -> Sequence[Any]:
    """An empty partition's dtypes are a guess."""
    return [piece for piece in pieces if piece.shape[0]] or pieces[:1]
