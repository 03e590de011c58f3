"""Whoever listens takes every report that a `ProgressCallback` may make."""

import pytest

from shmtune.records import Activity, Listener, Work
from shmtune.report.board import Board
from shmtune.search.measure import Stopwatch

REPORTS = [(), (5,), (5, 0)]  # of work whose total is not known


@pytest.mark.parametrize("counts", REPORTS)
def test_rounds_without_a_total_tell_a_stopwatch_nothing(counts):
    Listener().beat(-1, Activity.ROUNDS, *counts)
    watch, work = Stopwatch(), Work("kernel", 1)
    watch.expect([work], 1, 1)
    watch.begin(0, work, 0)
    watch.beat(0, Activity.ROUNDS, *counts)
    assert watch.total() == 0
    watch.end(0, 2.0)
    assert watch.total() == 2


@pytest.mark.parametrize("counts", REPORTS)
def test_the_board_hears_rounds_without_a_total(counts, monkeypatch):
    board, heard = Board("", 0.0, None, True), []
    monkeypatch.setattr(type(board._time_left), "beat", lambda *given: heard.append(given[-2:]))
    board.beat(1.0, -1, Activity.ROUNDS, *counts)
    assert heard == [(sum(counts), 0)]
