"""`python -m shmtune.accel`: runs a script or a module as Python would, with shmtune swapped in."""

import os
import runpy
import sys
from types import TracebackType

from shmtune.accel.swap import swapped

USAGE = """usage: python -m shmtune.accel SCRIPT [ARGUMENT ...]
       python -m shmtune.accel -m MODULE [ARGUMENT ...]

Runs it with shmtune's searches and cross-validation in the place of scikit-learn's."""
NOTHING = "shmtune: there was no search or cross-validation to serve."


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
    with swapped() as tally:
        try:
            _run(sys.argv[0], is_module)
        except Exception as error:
            error.with_traceback(_from_script(error.__traceback__))
            sys.excepthook(type(error), error, error.__traceback__)
            return 1
        finally:
            print(tally.take_line() or NOTHING, file=sys.stderr)
    return 0


def _run(name: str, is_module: bool) -> None:
    if is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:  # Python has put the working folder there, for `-m`
        sys.path[0] = os.path.dirname(os.path.realpath(name))
    runpy.run_path(os.path.abspath(name), run_name="__main__")


def _from_script(traceback: TracebackType | None) -> TracebackType | None:
    """Leave out the frames that have started the script."""
    while traceback and (
        traceback.tb_frame.f_globals is globals() or traceback.tb_frame.f_globals is vars(runpy)
    ):
        traceback = traceback.tb_next
    return traceback


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
