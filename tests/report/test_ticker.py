import io
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shmtune.records import Trial, Work
from shmtune.report import watch


def report_fits(listener, n_fits):
    listener.phase("fitting")
    works = [Work("plain", 1, params={"a": i}) for i in range(n_fits)]
    listener.expect(works, n_fits=n_fits, n_workers=1)
    for i, work in enumerate(works):
        listener.begin(0, work, 0)
        listener.end(0, 1e-4)
        listener.trial(Trial(i, 0, "ok"))


@pytest.mark.parametrize("progress", [False, "auto"])
def test_a_short_search_writes_nothing_and_leaves_no_thread(progress, capfd):
    threads = set(threading.enumerate())
    with watch(progress, "Search") as listener:
        report_fits(listener, 3)
    assert capfd.readouterr() == ("", "")
    assert set(threading.enumerate()) <= threads


def test_true_reports_however_short_the_search_and_loses_no_event(capfd):
    with watch(True, "Search") as listener:
        report_fits(listener, 20_000)
    out, err = capfd.readouterr()
    assert out == ""
    assert err.endswith("20,000/20,000 fits\n")


@pytest.mark.parametrize(
    ("error", "word"), [(KeyboardInterrupt, "interrupted"), (ValueError, "failed")]
)
def test_the_closing_line_says_how_the_search_ended(error, word, capfd):
    with pytest.raises(error), watch(True, "Search"):
        raise error
    assert f"Search: {word} after" in capfd.readouterr().err


def test_lines_come_while_the_searching_thread_is_busy(monkeypatch):
    written = threading.Event()

    class Stream(io.StringIO):
        def write(self, text):
            written.set()

    monkeypatch.setattr(sys, "stderr", Stream())
    with watch(True, "Search") as listener:
        listener.phase("refitting")
        assert written.wait(60)


def test_searches_on_two_threads_keep_their_own_counts(capfd):
    both = threading.Barrier(2)

    def search(n_fits):
        with watch(True, f"Search{n_fits}") as listener:
            both.wait()
            report_fits(listener, n_fits)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(search, [5, 7]))
    closing = sorted(line for line in capfd.readouterr().err.splitlines() if "done" in line)
    assert [line[:7] + line[-9:] for line in closing] == ["Search5 5/5 fits", "Search7 7/7 fits"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("missing", [True, False])
def test_a_closed_or_missing_stderr_is_harmless(missing, capsys):
    closed = io.StringIO()
    closed.close()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", None if missing else closed)
        with watch(True, "Search") as listener:
            report_fits(listener, 3)
    assert capsys.readouterr() == ("", "")


def test_a_broken_pipe_leaves_the_exit_status_alone_and_a_log_needs_no_rich():
    code = (
        "import sys\nfrom shmtune.report import watch\n"
        "with watch(True, 'Search'): pass\nprint('rich' in sys.modules)"
    )
    reader, writer = os.pipe()
    os.close(reader)
    env = {**os.environ, "PYTHONUNBUFFERED": ""}
    run = subprocess.run(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=writer, env=env
    )
    os.close(writer)
    assert (run.returncode, run.stdout) == (0, b"False\n")
