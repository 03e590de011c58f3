"""`python -m shmtune.accel`: runs a script or a module as Python would, with shmtune swapped in."""

import builtins
import os
import runpy
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from pkgutil import get_importer
from types import ModuleType, TracebackType

from shmtune.accel.swap import swapped

USAGE = """usage: python -m shmtune.accel SCRIPT [ARGUMENT ...]
       python -m shmtune.accel -m MODULE [ARGUMENT ...]

Runs it with shmtune's searches and cross-validation in the place of scikit-learn's."""
NOTHING = "shmtune: the script ran no search or cross-validation, so nothing was sped up."


def main(words: list[str]) -> int:
    """Run what the words of the command line name, and return the exit status."""
    if words[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    is_module = words[:1] == ["-m"]
    sys.argv[:] = words[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(USAGE, file=sys.stderr)
        return 2
    if not is_module and not os.path.exists(sys.argv[0]):
        print(f"shmtune.accel: there is no file {sys.argv[0]!r}", file=sys.stderr)
        return 2
    stderr, pid = sys.stderr, os.getpid()  # the script may redirect or close it, and may fork
    with swapped() as tally:
        try:
            _run(sys.argv[0], is_module)
        except Exception as error:
            error.with_traceback(_from_script(error.__traceback__))
            sys.excepthook(type(error), error, error.__traceback__)
            return 1
        finally:
            if os.getpid() == pid:
                with suppress(OSError, ValueError):
                    print(tally.take_line() or NOTHING, file=stderr)
    return 0


def _run(name: str, is_module: bool) -> None:
    """Unlike `runpy.run_path`, keep `argv[0]` as typed, and `__main__` for threads and `atexit`."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    run_as_main = vars(runpy)["_run_module_as_main"]  # what Python's own `-m` calls
    if is_module:
        run_as_main(name)
        return
    path = os.path.abspath(name)
    if not sys.flags.safe_path:  # Python has put the working folder there, for `-m`
        del sys.path[0]
    if get_importer(path):  # a folder or a zip file
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(name)))
    vars(module).update(__file__=path, __cached__=None)
    if path.endswith(".pyc"):
        loader = module.__loader__ = SourcelessFileLoader("__main__", path)
        loader.exec_module(module)
    else:
        module.__loader__ = SourceFileLoader("__main__", path)
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))


def _from_script(traceback: TracebackType | None) -> TracebackType | None:
    """Leave out the frames that have started the script."""
    while traceback and (
        traceback.tb_frame.f_globals is globals() or traceback.tb_frame.f_globals is vars(runpy)
    ):
        traceback = traceback.tb_next
    return traceback


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
