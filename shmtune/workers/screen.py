"""What this process may show its progress on."""

import multiprocessing
import sys
from contextlib import suppress
from typing import Literal


def screen_here() -> Literal["notebook", "terminal", "log"]:
    ipython = sys.modules.get("IPython")
    # Child processes share their parent's screen, where live views would overwrite each other.
    if multiprocessing.parent_process() is None:
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            return "notebook"
        with suppress(AttributeError, ValueError):  # stderr is None, a bare writer or closed
            if sys.stderr.isatty():
                return "terminal"
    return "log"
