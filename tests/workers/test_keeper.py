"""The keeper's protocol, with real processes. This process plays the slots."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest
from gpus import GB, HOST_GPU, host_cards_fixture  # noqa: F401
from leaks import eventually
from numpy.testing import assert_array_equal

from shmtune.memory import Parcel
from shmtune.memory.device import GRAIN
from shmtune.workers.keeper.caller import LIVES, Keeper
from shmtune.workers.keeper.lease import NoLease, borrow_rows

X = np.arange(60.0).reshape(20, 3)
A, B, C = np.arange(0, 10), np.arange(10, 20), np.arange(5, 15)[::-1]


@pytest.fixture
def start():
    with ExitStack() as stack:

        def started(room):
            keeper = stack.enter_context(closing(Keeper("0", room)))
            keeper.keep(stack.enter_context(Parcel(X)).ticket)
            return settled(keeper)

        yield started


def settled(keeper):
    assert eventually(lambda: keeper.look() or not keeper.starting)
    return keeper


def test_data_goes_up_once_and_each_fold_is_gathered_once(host_cards, start):
    cards = host_cards(GB)
    keeper = start(room=GB)
    for rows in (A, B, C, A, B, C):
        assert_array_equal(borrow_rows(keeper.name, rows).get(), X[rows])
    first, second = borrow_rows(keeper.name, A), borrow_rows(keeper.name, A)
    assert first.data.ptr == second.data.ptr
    assert [len(cards.events(kind)) for kind in ("upload", "gather")] == [1, 3]
    del first, second
    keeper.close()
    assert cards.used(0) == 0


def test_rows_are_freed_for_room_but_never_while_they_are_lent(host_cards, start):
    cards = host_cards(GB)
    keeper = start(room=X[A].nbytes)
    held = borrow_rows(keeper.name, A)
    borrow_rows(keeper.name, B)
    borrow_rows(keeper.name, C)
    assert cards.used(0) == 3 * GRAIN  # X, A and C
    assert_array_equal(held.get(), X[A])
    del held
    borrow_rows(keeper.name, B)
    assert cards.used(0) == 2 * GRAIN


def test_a_full_card_is_refused_in_words_and_a_killed_borrower_frees_it(host_cards, start):
    host_cards(2 * GRAIN + 1000)
    keeper = start(room=GB)
    script = (
        "import sys, numpy; from shmtune.workers.keeper.lease import borrow_rows\n"
        "held = borrow_rows(sys.argv[1], numpy.arange(3)); print(flush=True); input()"
    )
    with child(script, keeper.name) as borrower:
        borrower.stdout.readline()
        with pytest.raises(NoLease, match="cudaErrorMemoryAllocation"):
            borrow_rows(keeper.name, B)
        borrower.kill()
    assert_array_equal(borrow_rows(keeper.name, B).get(), X[B])


def test_a_dead_keeper_is_replaced_but_not_for_ever(host_cards, start):
    host_cards(GB)
    keeper = start(room=GB)
    for _ in range(LIVES):
        assert_array_equal(borrow_rows(settled(keeper).name, C).get(), X[C])
        os.kill(keeper.pid, signal.SIGKILL)
        assert eventually(lambda: keeper.dead)
        keeper.replace()
    assert keeper.failure == f"it died {LIVES} times"
    with pytest.raises(NoLease, match="no keeper"):
        borrow_rows(keeper.name, C)


def test_a_keeper_that_cannot_start_says_why_and_holds_nothing(host_cards, start):
    cards = host_cards(GB, no_ipc=True)
    keeper = start(room=GB)
    assert "cudaErrorNotSupported" in keeper.failure
    assert not keeper.dead
    assert cards.used(0) == 0


def test_memory_that_cannot_be_opened_is_no_lease(host_cards, start):
    host_cards(GB, no_opening=True)
    with pytest.raises(NoLease, match="cannot be opened: cudaError"):
        borrow_rows(start(room=GB).name, A)


def child(script, *arguments):
    path = os.pathsep.join(filter(None, [str(HOST_GPU), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": path},
    )
