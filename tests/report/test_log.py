from shmtune.records import Activity, Work
from shmtune.report.board import Board
from shmtune.report.log import LogView


def test_news_comes_at_once_and_routine_lines_now_and_then(capsys):
    board, view, work = Board("Search", 0.0), LogView(), Work("booster", 2, 1.0, {"a": 1})

    def drawn(now):
        view.draw(board, now)
        return capsys.readouterr().err

    board.phase(0, "fitting")
    board.expect(0, [work], 2, 1)
    board.begin(0, 0, work, 0)
    assert drawn(3) == "Search: [3 s] fitting, 0/2 fits; worker 0: split 0, 3 s\n"
    assert drawn(5) == ""
    board.beat(5, 0, Activity.COMPILING, 0, 0)
    assert "happens once" in drawn(5)
    assert drawn(7) == ""
    board.beat(7, 0, Activity.ROUNDS, 1, 10_000)
    board.beat(8, 0, Activity.ROUNDS, 2, 10_000)
    assert "left" in drawn(8)
    assert 55 < sum(bool(drawn(now)) for now in range(9, 3600)) < 80
    board.end(3600, 0, None)
    board.note(3600, "a worker died")
    board.phase(3600, "refitting")
    assert (
        drawn(3601) == "Search: a worker died\nSearch: [1 h 00 min] refitting the best candidate\n"
    )


def test_a_flood_of_notes_is_cut_short(capsys):
    board = Board("Search", 0.0)
    for _ in range(1000):
        board.note(0, "a worker died")
    LogView().close(board, 1.0, "done")
    lines = capsys.readouterr().err.splitlines()
    assert lines[5:] == ["Search: (995 more notes)", "Search: done after 1.0 s"]
