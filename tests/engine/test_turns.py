"""More threads than cores take turns."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from leaks import eventually

from shmtune.backends import head_start
from shmtune.backends.head_start import Turns


def test_a_core_goes_to_the_thread_that_has_waited_longest(monkeypatch):
    monkeypatch.setattr(head_start, "_LONGEST_TURN", 100)
    turns, began = Turns(1), [Event(), Event()]
    turns.take()
    with ThreadPoolExecutor(2) as threads:
        for count, event in enumerate(began, start=1):
            threads.submit(lambda event=event: (turns.take(), event.set()))
            assert eventually(lambda count=count: len(turns._waiting) == count)
        turns.give()
        assert began[0].wait(100)
        assert not began[1].is_set()
        turns.give()
        assert began[1].wait(100)


def test_a_thread_goes_on_if_the_core_is_never_given_up(monkeypatch):
    monkeypatch.setattr(head_start, "_LONGEST_TURN", 0.01)
    turns = Turns(1)
    turns.take()
    turns.take()
    turns.give()
    turns.give()
    assert (turns._n_free, len(turns._waiting)) == (1, 0)
