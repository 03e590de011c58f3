"""The errors that a map raises, each naming its item."""

import pickle
import reprlib
import signal

from shmtune.memory import format_bytes
from shmtune.workers.endings import WorkerTraceback, death
from shmtune.workers.pool.answers import Failed, unwrap


def named(index: int, item: object) -> str:
    return f"item {index} ({reprlib.repr(item)})"


def blame(error: BaseException, who: str) -> BaseException:
    error.add_note(f"Raised for {who}.")
    return error


def raised(failed: Failed, who: str) -> BaseException:
    try:
        error: BaseException = unwrap(failed.error)
    except Exception:  # such as a class whose arguments are not its `args`
        error = RuntimeError(failed.summary)
    error.__cause__ = WorkerTraceback(f"\n\n{failed.traceback}")
    return blame(error, who)


def died(exit_code: int | None, who: str, held: int) -> RuntimeError:
    if exit_code is None:
        likely = "Its own message, if any, is on stderr."
    elif exit_code >= 0:
        likely = "Something ended it, as os._exit does."
    elif exit_code == -signal.SIGKILL:
        likely = "That is usually the kernel's out-of-memory killer. Lower n_jobs to leave it room."
    else:
        likely = "That is usually a fault in compiled code. Run the item by itself to see it."
    holding = f" while holding {format_bytes(held)}" if held else ""
    return RuntimeError(f"A worker {death(exit_code)} on {who}{holding}. {likely}")


def unsendable(error: Exception) -> pickle.PicklingError:
    return pickle.PicklingError(
        f"Workers cannot be sent the function or an item: {error}. Remove what cannot be pickled, "
        "such as a lock or an open file, or pass n_jobs=1 to work in this process."
    )
