"""How the caller tells of a worker's exception or death."""

import signal


class WorkerTraceback(Exception):
    """The cause shown above an exception that was raised in a worker."""


def death(exit_code: int | None) -> str:
    """What the process did, such as "was killed by SIGKILL"."""
    if exit_code is None:
        return "lost its connection"
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    names = {-number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(exit_code, f'signal {-exit_code}')}"
