"""The numbers by which progress and `trials_` know a cluster's slots."""

from shmtune.workers.cluster.roster import Member


class Seats:
    def __init__(self) -> None:
        self._numbers: dict[Member, range] = {}
        self._n_given = 0

    def of(self, member: Member) -> range:
        if member not in self._numbers:
            self._numbers[member] = range(self._n_given, self._n_given + member.n_slots)
            self._n_given += member.n_slots
        return self._numbers[member]
