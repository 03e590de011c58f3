import math

import numpy as np
import pytest

from shmtune.records import Activity, Result, Trial, Work
from shmtune.report import frame, wording
from shmtune.report.board import Board


def fitting(n_workers=2, budget=None):
    board = Board("GridSearchCV(XGBClassifier)", 0.0, budget)
    works = [Work("booster", 3, depth, {"rate": 0.1, "max_depth": depth}) for depth in (4, 6)]
    board.phase(0, "fitting")
    board.expect(0, works, 6, n_workers)
    return board, works


def shown(board, now=0.0):
    return "\n".join(line.text for line in frame.running(board, now))


def test_fitting_shows_counts_rounds_and_time_left():
    board, works = fitting()
    board.begin(0, 1, works[1], 2)
    board.beat(1, 1, Activity.ROUNDS, 1, 100)
    board.beat(2, 1, Activity.ROUNDS, 2, 100)
    for status in ("ok", "failed", "crashed"):
        board.trial(2, Trial(0, 0, status))
    text = shown(board, 2)
    assert "fitting, 3/6 fits (2 failed), about 4 min" in text
    assert "worker 0  waiting" in text
    assert "worker 1  split 2, round 2/100  max_depth=6\n" in text + "\n"


def test_sharing_shows_bytes():
    board = Board("", 0.0)
    board.phase(0, "sharing")
    board.beat(0, -1, Activity.BYTES, 300_000_000, 1_200_000_000)
    assert "sharing the data, 0.3/1.2 GB" in shown(board)
    assert "25%" in shown(board)


def test_a_stage_and_compilation_are_named():
    board, _ = fitting()
    board.begin(0, 0, Work("binning", 2), 0)
    board.beat(0, 0, Activity.COMPILING, 0, 0)
    assert "happens once" in shown(board)
    board.beat(9, 0, Activity.COLUMNS, 64, 500)
    assert "happens once" not in shown(board)
    assert "binning, 0/6 fits" in shown(board)
    assert "binning split 0, column 64/500" in shown(board)


@pytest.mark.parametrize(("budget", "n_notes"), [(None, 0), (5, 1)])
def test_the_summary_says_once_that_compiling_took_from_the_budget(budget, n_notes):
    board, _ = fitting(budget=budget)
    for worker in range(2):
        board.begin(0, worker, Work("binning", 2), worker)
        board.beat(0, worker, Activity.COMPILING, 0, 0)
    assert sum("time budget" in line.text for line in frame.final(board, 30, "done")) == n_notes


def test_a_search_past_its_budget_promises_no_end():
    board, _ = fitting(budget=5)
    assert "about 3 s left" in shown(board, 2)
    assert "left" not in shown(board, 20)


def test_the_refit_is_mentioned_once_it_runs_with_its_own_time_left():
    board, _ = fitting()
    assert "refit" not in shown(board)
    board.phase(10, "refitting")
    board.beat(20, -1, Activity.ROUNDS, 1, 32)
    board.beat(21, -1, Activity.ROUNDS, 2, 32)
    assert "refitting the best candidate, round 2/32, about 30 s left" in shown(board, 21)


def test_many_workers_take_one_line():
    board, works = fitting(n_workers=64)
    for worker in range(60):
        board.begin(0, worker, works[0], 0)
        board.beat(1, worker, Activity.ROUNDS, worker + 1, 100)
    assert "64 workers: 60 fitting, rounds 1 to 60" in shown(board)
    assert len(frame.running(board, 1)) == 4


def test_the_greatest_scores_lead_and_nan_never_does():
    board, _ = fitting()
    board.result(0, Result(0, {}, math.nan, math.nan))
    assert "best" not in shown(board)
    for index, score in enumerate([-0.5, -0.2, math.nan, -0.9, -0.2], start=1):
        board.result(0, Result(index, {}, score, 0.0))
    assert [result.index for result in board.best] == [2, 5, 1]


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "value", ["\x1b[2J\r\n\x9b\u202e\ud800", "x" * 10**6, np.eye(99), Unprintable()], ids=type
)
def test_values_become_one_short_printable_line(value):
    text = wording.parameters({"a\x07": value}, ())
    assert text.isprintable()
    assert len(text) < 45


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.2, "0 s"), (59.7, "1 min 00 s"), (7500, "2 h 05 min")]
)
def test_durations_read_in_two_units_at_most(seconds, text):
    assert wording.duration(seconds) == text
