"""Words for a fit that never answered."""

import reprlib
import signal

from shmtune.memory.usage import format_bytes
from shmtune.records import Params
from shmtune.workers.endings import death

_NATIVE_FAULT = (
    "That is usually a fault in the estimator's compiled code. "
    "Fit this candidate by itself to see it."
)
_LIKELY = {
    signal.SIGKILL: "That is usually the kernel's out-of-memory killer, and it happened again when "
    "the fit ran alone. Give the search more memory, or leave out such candidates.",
    signal.SIGSEGV: _NATIVE_FAULT,
    signal.SIGABRT: _NATIVE_FAULT,
    signal.SIGBUS: _NATIVE_FAULT,
    signal.SIGFPE: _NATIVE_FAULT,
    signal.SIGILL: _NATIVE_FAULT,
}


def named(candidate: int, params: Params) -> str:
    listed = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in params.items())
    return f"Candidate {candidate} ({listed})"


def crash(who: str, split: int, exit_code: int | None, held: int) -> str:
    if exit_code is not None and exit_code >= 0:
        likely = "Something in the fit or the scorer ended the process, as os._exit does."
    else:
        likely = _LIKELY.get(-(exit_code or 0), "Another program probably ended it.")  # type: ignore[call-overload]
    holding = f" while holding {format_bytes(held)}" if held else ""
    return f"{who} {death(exit_code)} on split {split}{holding}. {likely}"


def timeout(who: str, split: int, limit: float) -> str:
    return (
        f"{who} was stopped on split {split}: it ran past fit_timeout={limit:g} s. "
        "Raise fit_timeout, or leave out such candidates."
    )


def desertion(who: str, split: int, n_workers: int) -> str:
    return (
        f"{who} was given up on split {split}: {n_workers} times, a worker left the cluster while "
        "it ran. It may be using up their hosts' memory; the workers' logs say more."
    )


def no_start(exit_code: int | None) -> str:
    return (
        f"Workers cannot start: the last one {death(exit_code)} before its first fit, as did "
        "others. Their own message, if any, is on stderr. Likely causes are a broken Python "
        "environment, a module that crashes when imported, too little memory, or no /proc. "
        "Pass n_jobs=1 to fit in this process."
    )
