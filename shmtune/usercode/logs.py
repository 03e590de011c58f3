"""Carries the caller's logging levels to a worker, and the records of fits back to its handlers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import QueueHandler

from shmtune.records import Logged

_PLAIN = (str, int, float, bool, type(None), tuple, list, dict)


def levels() -> dict[str | None, int]:
    """Return the level of each logger that has one. The root logger's name is None."""
    loggers = logging.root.manager.loggerDict.copy()
    found = {name: getattr(each, "level", 0) for name, each in loggers.items()}
    return {None: logging.root.level} | {name: level for name, level in found.items() if level}


@contextmanager
def forwarding(levels: dict[str | None, int], send: Callable[[Logged], None]) -> Iterator[None]:
    """Put the levels into effect, and `send` the records. Without levels, do nothing."""
    with ExitStack() as stack:
        for name, level in levels.items():
            if (logger := logging.getLogger(name)).level != level:
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(level)
        if levels:
            logging.root.addHandler(handler := _Forwarder(send))
            stack.callback(logging.root.removeHandler, handler)
        yield


class _Forwarder(QueueHandler):
    def __init__(self, send: Callable[[Logged], None]) -> None:
        logging.Handler.__init__(self)
        self._send = send

    def enqueue(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger(record.name)
        while logger.parent:  # a library's own handler would show the record in both processes
            if any(type(each) is not logging.NullHandler for each in logger.handlers):
                return
            logger = logger.parent
        extras = {key: str(each) for key, each in vars(record).items() if type(each) not in _PLAIN}
        self._send(Logged(vars(record) | extras))
