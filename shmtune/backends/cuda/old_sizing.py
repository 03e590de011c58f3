"""How many fits each card gets, and why. Pure functions of described cards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shmtune.memory.usage import format_bytes
from shmtune.workers.cards import Card

CONTEXT_BYTES = 500_000_000  # a guess at what CUDA takes of a card for each process
USABLE = 0.9  # of the free memory; the rest is for fragments and other programs
MOST_PER_CARD = 4  # processes take turns on a card, so more only fill each other's pauses


@dataclass(frozen=True)
class CardDemand:
    fits_per_gpu: int | None  # as the user gave it
    n_parallel: int  # jobs that could run at once
    cores: int  # that the cards' slots may have
    fit_bytes: int  # of a card, for one slot
    data_bytes: int  # that a keeper would upload; 0 if no fit reads from one
    n_splits: int


class Share(NamedTuple):
    card: Card
    n_slots: int
    fold_bytes: int | None  # that its keeper may hold in folds; None if it gets no keeper


def place(cards: Sequence[Card], demand: CardDemand) -> tuple[list[Share], list[str]]:
    """Deal the slots out one at a time, so that the cards are as even as their memory allows."""
    if not can_keep(cards, demand):
        demand = replace(demand, data_bytes=0)
    most = [_capacity(card, demand) for card in cards]
    reasons = [_why_full(card, demand) for card, n in zip(cards, most, strict=True) if not n]
    if not any(most):
        most[max(range(len(cards)), key=lambda at: cards[at].free)] = 1
        reasons.append("No card seems to have room, so the freest one is tried.")
    by_freedom = sorted(range(len(cards)), key=lambda at: -cards[at].free)
    turns = [at for turn in range(max(most)) for at in by_freedom if turn < most[at]]
    count, why = _total(len(turns), demand)
    dealt = [(card, turns[:count].count(at)) for at, card in enumerate(cards)]
    shares = [Share(card, n, _fold_room(card, n, demand)) for card, n in dealt if n]
    return shares, [*(_described(share, demand) for share in shares), *reasons, *why]


def can_keep(cards: Sequence[Card], demand: CardDemand) -> bool:
    """Whether any card has room for a keeper. If so, only such cards are used."""
    return demand.data_bytes > 0 and any(_capacity(card, demand) for card in cards)


def slots_within(room: int, fit_bytes: int) -> int:
    """How many fits of a measured size run at once in the bytes that the keeper has left."""
    return max(1, min(MOST_PER_CARD, int(room * USABLE) // max(1, fit_bytes)))


def _capacity(card: Card, demand: CardDemand) -> int:
    holds = max(0, int(card.free * USABLE) - _keeper_bytes(demand)) // demand.fit_bytes
    if not holds or (card.exclusive and demand.data_bytes):  # a keeper is a second process
        return 0
    if card.exclusive:
        return 1
    return demand.fits_per_gpu or min(holds, MOST_PER_CARD)


def _keeper_bytes(demand: CardDemand) -> int:
    """The data and one fold, whose training and test rows together are as large again."""
    return CONTEXT_BYTES + 2 * demand.data_bytes if demand.data_bytes else 0


def _fold_room(card: Card, n_slots: int, demand: CardDemand) -> int | None:
    if not demand.data_bytes:
        return None
    taken = CONTEXT_BYTES + demand.data_bytes + n_slots * demand.fit_bytes
    spare = int(card.free * USABLE) - taken
    return max(demand.data_bytes, min(spare, demand.n_splits * demand.data_bytes))


def _total(offered: int, demand: CardDemand) -> tuple[int, list[str]]:
    count, why = offered, []
    if demand.fits_per_gpu is not None:
        why.append(f"fits_per_gpu={demand.fits_per_gpu} asks for that many fits on each card.")
    elif demand.cores < count:
        count = max(1, demand.cores)
        why.append(f"Each GPU slot keeps a CPU core, and there are {count} for them.")
    if demand.n_parallel < count:
        count = max(1, demand.n_parallel)
        why.append(f"Only {count} GPU slot(s) can be kept busy: there are no more jobs.")
    if demand.fits_per_gpu is None:
        why.append(
            f"A fit is guessed to take {format_bytes(demand.fit_bytes)} of its card. Each card's "
            "first fit runs alone, and its measured need settles the number of slots."
        )
    return count, why


def _described(share: Share, demand: CardDemand) -> str:
    card = share.card
    head = f"GPU {card.ordinal} ({card.name}, {_free(card)}): {share.n_slots} slot(s)"
    if share.fold_bytes is not None:
        n_folds = share.fold_bytes // demand.data_bytes
        return f"{head}; a keeper holds the data once, and {n_folds} fold(s) at a time."
    if card.exclusive:
        return f"{head}, as its compute mode admits one process."
    return f"{head}."


def _why_full(card: Card, demand: CardDemand) -> str:
    need = format_bytes(_keeper_bytes(demand) + demand.fit_bytes)
    why = "admits one process" if card.exclusive else f"has no room for the {need} of a first fit"
    return f"GPU {card.ordinal} ({card.name}, {_free(card)}) is left out: it {why}."


def _free(card: Card) -> str:
    return f"{format_bytes(card.free)} free of {format_bytes(card.total)}"
