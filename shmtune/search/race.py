"""Runs candidates split by split, and prunes those that are beaten.

Each look waits for all the scores that it reads, so no order of finishing can change it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shmtune.engine.session import Session
from shmtune.engine.waves import GOLDEN
from shmtune.search.racing import beaten, by_rank, first_look

FIRST_WAVES = (1, 4, 8, 16)
WAVE = 32


class Heat(NamedTuple):
    """Candidates that compete with each other, by their places among those added together."""

    places: range
    n_kept: int = 1


def race(session: Session, waves: Iterable[list[int]], n_kept: int) -> None:
    """Each wave also races against the finishers of those before it."""
    finishers: list[int] = []
    for wave in waves:
        finishers += _run(session, wave, finishers, n_kept)
    session.drain()


def _run(session: Session, alive: list[int], rivals: Sequence[int], n_kept: int) -> list[int]:
    ledger, n_splits = session.ledger, len(session.splits)
    ahead: list[int] = []  # they have led, and go to the end without waiting for the others
    done = 0
    for upto in range(first_look(n_splits), n_splits + 1):
        if len(alive) + len(rivals) <= n_kept or upto == n_splits:
            break
        session.queue(session.group(_without(alive, ahead)), range(done, upto))
        done = upto
        for member in (*rivals, *alive):
            while len(ledger.leading_scores(member)) < upto:
                session.step()
        scores = {member: ledger.leading_scores(member)[:upto] for member in (*rivals, *alive)}
        losers = _without(beaten(scores, n_kept), [*rivals, *ahead])
        for loser in losers:
            ledger.prune(loser)
        alive = _without(alive, losers)
        if not ahead and not rivals:  # so that a search that is interrupted has a winner
            ahead = by_rank(scores)[:1]
            session.queue(session.group(ahead), range(done, n_splits))
    session.queue(session.group(_without(alive, ahead)), range(done, n_splits))
    return alive


def _without(members: Sequence[int], others: Sequence[int]) -> list[int]:
    left_out = set(others)
    return [member for member in members if member not in left_out]


def in_waves(members: Sequence[int], first: int | None) -> Iterator[list[int]]:
    """For a search that may be cut off: some finish before others begin. Each samples the grid."""
    spread = sorted(members, key=lambda member: (member != first, member * GOLDEN % 1))
    sizes, start = iter(FIRST_WAVES), 0
    while start < len(spread):
        size = next(sizes, WAVE)
        yield spread[start : start + size]
        start += size
