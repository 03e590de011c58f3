"""Real searches on a real pty, read through a terminal emulator."""

import os
import pty
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager

import pyte

# Each fit waits for a file, so the test decides when the search moves on.
GATED = """
import os, sys, time
import numpy as np
from sklearn.base import BaseEstimator
from shmtune import GridSearchCV

sys.tracebacklimit = 0  # or a traceback would scroll the view off the screen

class Gated(BaseEstimator):
    def __init__(self, gate="", level=0, text=""):
        self.gate, self.level, self.text = gate, level, text
    def fit(self, X, y=None):
        while self.level == 2 and not os.path.exists(self.gate):
            time.sleep(0.01)
        return self
    def score(self, X, y=None):
        return self.level

def search(**options):
    grid = {"level": [1, 2], "text": ["[red]x[/]", "\\x1b[2J" + "y" * 500]}
    GridSearchCV(Gated(sys.argv[1]), grid, cv=2, **options).fit(np.zeros((8, 1)))
"""


class Terminal:
    def __init__(self, master, process):
        self.master, self.process = master, process
        self.screen = pyte.Screen(80, 40)
        self.stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def read(self):
        try:
            self.stream.feed(os.read(self.master, 65536))
        except OSError:  # every writer has gone
            return False
        return True

    def wait_for(self, *phrases):
        while not all(phrase in self.text for phrase in phrases):
            assert self.read(), self.text

    def finish(self):
        while self.read():
            pass
        return self.process.wait()


@contextmanager
def on_a_terminal(code, *arguments, stdout=None):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (40, 80))
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "80", "LINES": "40"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(command, stdout=stdout or slave, stderr=slave, env=env) as process:
        os.close(slave)
        try:
            yield Terminal(master, process)
        finally:
            process.kill()
            os.close(master)


def test_the_view_updates_in_place_and_leaves_a_summary(tmp_path):
    code = GATED + "search(n_jobs=2, on_result=lambda result: print('[b]result', result.index))"
    with on_a_terminal(code, tmp_path / "gate") as terminal:
        terminal.wait_for("GridSearchCV(Gated)", "/8 fits", "worker 1", "level=2")
        (tmp_path / "gate").touch()
        assert terminal.finish() == 0
    lines = terminal.text.splitlines()
    assert sorted(lines[:4]) == [f"[b]result {index}" for index in range(4)]
    assert lines[4].startswith("GridSearchCV(Gated): done after")
    assert lines[5] == "  best      2 +/- 0  level=2, text='[red]x[/]'"
    assert "text='\\x1b[2Jyyy" in lines[6]
    assert len(lines) == 8


def test_ctrl_c_leaves_the_cursor_visible_and_stdout_empty(tmp_path):
    with (
        open(tmp_path / "out", "w") as out,
        on_a_terminal(GATED + "search(n_jobs=1)", tmp_path / "gate", stdout=out) as terminal,
    ):
        terminal.wait_for("worker 0", "level=2")
        terminal.process.send_signal(signal.SIGINT)
        terminal.wait_for("interrupted after")
        assert terminal.finish() != 0
    assert not terminal.screen.cursor.hidden
    assert (tmp_path / "out").read_text() == ""


def test_two_threads_share_one_terminal(tmp_path):
    code = GATED + (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "list(ThreadPoolExecutor(2).map(lambda _: search(n_jobs=1), range(2)))\n"
        "assert sys.stderr is sys.__stderr__ and sys.stdout is sys.__stdout__"
    )
    with on_a_terminal(code, tmp_path / "gate") as terminal:
        terminal.wait_for("worker 0  split", "GridSearchCV(Gated): [")
        (tmp_path / "gate").touch()
        assert terminal.finish() == 0
    assert terminal.text.count("done after") == 2
    assert "worker 0  split" not in terminal.text
