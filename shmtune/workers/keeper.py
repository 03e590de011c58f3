"""The caller's end of a card's keeper. Like a slot, a keeper dies with the caller."""

import uuid

from shmtune.memory import Ticket
from shmtune.workers import keeper_serving
from shmtune.workers.keeper_serving import Charge, Holding
from shmtune.workers.slot import Slot

LIVES = 3


class Keeper:
    def __init__(self, selector: str, room: int) -> None:
        """Start the process, which imports its libraries while the caller shares the data."""
        self.name = uuid.uuid4().hex
        self.ready = False
        self.failure: str | None = None  # why it has given up for good
        self.fold_bytes = 0  # the most that it has held in gathered rows
        self._selector, self._room, self._lives = selector, room, LIVES
        self._matrix: Ticket | None = None
        self._slot = Slot(keeper_serving.__name__)

    @property
    def pid(self) -> int:
        return self._slot.pid

    @property
    def starting(self) -> bool:
        return not self.ready and self.failure is None

    @property
    def dead(self) -> bool:
        """If so, what slots read from it is undefined: end them, and then `replace` it."""
        return self.failure is None and self._slot.broken

    def keep(self, matrix: Ticket) -> None:
        """Have it upload a NumPy array. `look` learns when that is done."""
        self._matrix = matrix
        charge = Charge(self.name, self._selector, matrix, self._room)
        self._slot.submit(keeper_serving.keep, charge)

    def look(self) -> None:
        for message in () if self._slot.closed else list(self._slot.receive()):
            if isinstance(message, Holding):
                self.fold_bytes = max(self.fold_bytes, message.nbytes)
            else:
                self.ready, self.failure = message.failure is None, message.failure
        if self.failure is not None:
            self.close()

    def replace(self) -> None:
        assert self._matrix is not None
        self.close()
        self._lives -= 1
        if not self._lives:
            self.failure = f"it died {LIVES} times"
            return
        self._slot = Slot(keeper_serving.__name__)
        self.keep(self._matrix)

    def close(self) -> None:
        self.ready = False
        self._slot.close()
