"""The caller's end of a card's keeper. Like a slot, a keeper dies with the caller."""

import uuid

from shmtune.memory import Ticket
from shmtune.workers.keeper import serving
from shmtune.workers.keeper.serving import Charge, Holding
from shmtune.workers.lending import LENDER

LIVES = 3


class Keeper:
    def __init__(self, selector: str, room: int) -> None:
        """Start the process, which imports its libraries while the caller shares the data."""
        self.name = uuid.uuid4().hex
        self.ready = False
        self.failure: str | None = None  # why it does not run
        self.fold_bytes = 0  # the most that it has held in gathered rows
        self._selector, self._room, self._lives = selector, room, LIVES
        self._matrix: Ticket | None = None
        self._suspended = False
        self._slot = LENDER.borrow_new(serving.__name__)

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
        if self._matrix is None:
            self._matrix = matrix
            self._submit()

    def look(self) -> None:
        self._slot.resume()  # every fit on the card waits for it
        for message in () if self._slot.closed else list(self._slot.receive()):
            if isinstance(message, Holding):
                self.fold_bytes = max(self.fold_bytes, message.nbytes)
            else:
                self.ready, self.failure = message.failure is None, message.failure
        if self.failure is not None:
            self.close()

    def replace(self) -> None:
        self.close()
        self._lives -= 1
        if self._lives:
            self._restart()
        else:
            self.failure = f"it died {LIVES} times"

    def suspend(self, why: str) -> None:
        """Free its memory until `resume`. No slot may be reading from it."""
        if self.failure is None:
            self.close()
            self.failure, self._suspended = why, True

    def resume(self) -> None:
        if self._suspended:
            self.failure, self._suspended = None, False
            self._restart()

    def close(self) -> None:
        self.ready = False
        LENDER.discard(self._slot)

    def _restart(self) -> None:
        self._slot = LENDER.borrow_new(serving.__name__)
        self._submit()

    def _submit(self) -> None:
        assert self._matrix is not None
        charge = Charge(self.name, self._selector, self._matrix, self._room)
        self._slot.submit(serving.keep, charge)
