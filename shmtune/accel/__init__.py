"""Puts shmtune in the place of scikit-learn's searches and cross-validation, with no edit at all.

Run a script with `python -m shmtune.accel script.py`, or begin a notebook with
`%load_ext shmtune.accel`.
"""

from contextlib import ExitStack
from typing import Any

from shmtune.accel.swap import swapped

_loaded = ExitStack()


def load_ipython_extension(ipython: Any) -> None:
    """Swap until the extension is unloaded. A cell that calls any of them ends with one line."""
    _loaded.close()
    tally = _loaded.enter_context(swapped())

    def after_cell(result: object) -> None:
        if line := tally.take_line():
            print(line)

    ipython.events.register("post_run_cell", after_cell)
    _loaded.callback(ipython.events.unregister, "post_run_cell", after_cell)


def unload_ipython_extension(ipython: Any) -> None:
    """Put scikit-learn's own back."""
    _loaded.close()
