"""How soon Ctrl-C returns, and how soon a killed caller is cleaned up, with fits hung in C."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUPPORT = Path(__file__).parents[1] / "tests" / "support"
sys.path.insert(0, str(SUPPORT))

import psutil  # noqa: E402
from leaks import eventually, is_gone  # noqa: E402

SCRIPT = """
import sys
from shmtune import GridSearchCV
from troubles import Trouble, table

try:
    GridSearchCV(Trouble("hang", folder=sys.argv[1]), {}, n_jobs=2, progress=False).fit(*table())
except KeyboardInterrupt:
    print("returned", flush=True)
"""


def seconds_after(number, folder):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, folder],
        env=os.environ | {"PYTHONPATH": str(SUPPORT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as caller:
        assert eventually(lambda: len(os.listdir(folder)) == 2)
        children, start = psutil.Process(caller.pid).children(), time.monotonic()
        caller.send_signal(number)
        if number == signal.SIGINT:
            assert caller.stdout.readline() == b"returned\n"
        else:
            assert eventually(lambda: all(map(is_gone, children)))
            assert not list(Path("/dev/shm").glob(f"*-{caller.pid}-*"))
        return time.monotonic() - start


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{number.name}: {seconds_after(number, folder):.2f} s")
