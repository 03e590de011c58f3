"""What finished fits have left, so that a survivor goes on from there with more of a resource.

A fit that finds nothing here starts over and gets the same score, so anything may be dropped.
"""

from collections.abc import Hashable, Iterable

from shmtune.engine.options import Resource
from shmtune.records import Params


class Carries:
    def __init__(self, resource: Resource | None, room: int) -> None:
        self._resource, self._room = resource, room
        self._pickles: dict[tuple[Hashable, int], bytes] = {}
        self.nbytes = 0

    def wants(self, params: Params) -> bool:
        resource = self._resource
        return resource is not None and params[resource.name] <= resource.grows_until

    def get(self, params: Params, split: int) -> bytes | None:
        return self._pickles.get((self._lineage(params), split)) if self._pickles else None

    def put(self, params: Params, split: int, pickled: bytes) -> None:
        key = self._lineage(params), split
        self.nbytes -= len(self._pickles.pop(key, b""))
        if self.nbytes + len(pickled) <= self._room:
            self._pickles[key] = pickled
            self.nbytes += len(pickled)

    def keep_only(self, survivors: Iterable[Params]) -> None:
        if self._pickles:
            alive = set(map(self._lineage, survivors))
            self._pickles = {key: kept for key, kept in self._pickles.items() if key[0] in alive}
            self.nbytes = sum(map(len, self._pickles.values()))

    def _lineage(self, params: Params) -> Hashable:
        """A survivor holds the very values that it held before, and the ledger keeps them alive."""
        assert self._resource is not None
        name = self._resource.name
        return frozenset((key, id(value)) for key, value in params.items() if key != name)
