"""A pool in a script of its own: `__main__`, exit and a terminal."""

import os
import pty
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress

import pyte
import pytest


def start(code, **streams):
    return subprocess.Popen(
        [sys.executable, "-c", "from shmtune import Pool\n" + textwrap.dedent(code)],
        env=os.environ | {"PYTHONUNBUFFERED": "", "TERM": "xterm"},
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
    )


def test_a_script_needs_no_guard_and_keeps_its_own_classes():
    script = start("""
        import functools, sys

        @functools.cache
        def factorial(n):
            return n * factorial(n - 1) if n else 1

        class Point:
            def scaled(self):
                return SCALE

        class Refused(Exception):
            pass

        def refuse(point):
            raise Refused(point.scaled())

        pool = Pool(2, progress=False)  # and it is still open at exit
        SCALE = 1
        (point,) = pool.map(lambda _: print("from a worker") or Point(), [0])
        SCALE = 2
        print(type(point) is Point, point.scaled(), pool.map(Point.scaled, [point]))
        try:
            pool.map(refuse, [point])
        except Refused as error:
            print(error, "in refuse" in str(error.__cause__))
        print({"sklearn", "numba", "scipy"} & set(sys.modules), pool.map(factorial, [4]))
    """)
    assert script.communicate(timeout=60) == ("from a worker\nTrue 2 [2]\n2 True\nset() [24]\n", "")
    assert script.returncode == 0


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier Pythons evaluate hints at once")
def test_a_type_hint_may_name_what_was_never_imported():
    script = start("""
        from dataclasses import dataclass

        @dataclass
        class Row:
            n: Tensor

        def double(row: Row) -> Tensor:
            return 2 * row.n

        print(Pool(2, progress=False).map(double, [Row(1), Row(2)]))
        Tensor = int
        print(double.__annotations__["return"])
    """)
    assert script.communicate(timeout=60) == ("[2, 4]\n<class 'int'>\n", "")


def test_a_terminal_is_left_with_one_line_of_progress():
    ours, theirs = pty.openpty()
    code = "import time; Pool(1, progress=True).map(time.sleep, [0.2] * 3)"
    stream = pyte.ByteStream(screen := pyte.Screen(80, 5))
    with start(code, stderr=theirs), open(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        with suppress(OSError):  # how a terminal says that it has ended
            while data := terminal.read(4096):
                stream.feed(data)
    (line,) = [line for line in screen.display if line.strip()]
    assert line.startswith(f"Pool.map [{'#' * 20}] 3/3 items")


def test_workers_start_without_the_heavy_libraries():
    script = start("""
        import sys
        pool = Pool(2, progress=False)
        print(pool.map(lambda _: {"sklearn", "numba", "scipy"} & set(sys.modules), [0]))
    """)
    assert script.communicate(timeout=60) == ("[set()]\n", "")


def test_a_forked_copy_of_a_pool_has_workers_of_its_own():
    script = start("""
        import multiprocessing, os

        def pids():
            return set(pool.map(lambda _: os.getpid(), range(2)))

        with Pool(2) as pool:
            ours = pids()
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=lambda: print(len(pids() - ours)))
            child.start()
            child.join()
            print(child.exitcode, pids() == ours)
    """)
    assert script.communicate(timeout=60)[0] == "2\n0 True\n"
