"""Stores what a search remembers between runs: its seed, its splits and its finished trials."""

import json
import os
import secrets
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from shmtune.checkpoint.file import LARGEST_VALUE, CheckpointFile, Record
from shmtune.checkpoint.values import (
    Split,
    decode_held_out,
    decode_split,
    decode_trial,
    encode_held_out,
    encode_split,
    encode_trial,
)
from shmtune.records import HeldOut, Trial

T = TypeVar("T")


class Checkpoint:
    """Reads and writes one checkpoint from one thread. Any number may be open on a file.

    A file that is no sound checkpoint raises ValueError; a place that cannot be written, OSError.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.file = CheckpointFile(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    def seed(self, key: str) -> int:
        """Return a 31-bit seed, drawn the first time that `key` is asked for."""
        drawn = str(secrets.randbits(31)).encode()
        return self._remember("seed", key, lambda: [drawn], int)[0]

    def splits(self, key: str, make: Callable[[], list[Split]]) -> list[Split]:
        """Return the splits stored under `key`, from `make` if there are none yet."""
        return self._remember(
            "split", key, lambda: [encode_split(split) for split in make()], decode_split
        )

    def load(self, fold_key: str) -> dict[str, Trial]:
        """Return one fold's trials by candidate key, with candidate and split set to -1."""
        return self.file.read("trial", fold_key, decode_trial)

    def held_out(self, fold_key: str, key: str) -> HeldOut | None:
        """Return the predictions that were stored with one trial, if there are any."""
        return self.file.read_one("predictions", fold_key, key, decode_held_out)

    def save(self, entries: Iterable[tuple[str, str, Trial]]) -> None:
        """Store all of the (fold key, candidate key, trial) entries, or none of them."""
        records = [record for entry in entries for record in _records(*entry)]
        if records:
            self.file.add(records)

    def record(self, kind: str, scope: str, key: str, value: bytes) -> None:
        """Store one record of any kind."""
        self.file.add([(kind, scope, key, value)])

    def _remember(
        self, kind: str, scope: str, make: Callable[[], list[bytes]], decode: Callable[[bytes], T]
    ) -> list[T]:
        stored = self.file.read(kind, scope, decode)
        if not stored:
            # Read back, not returned as made: another search may have stored its own meanwhile.
            self.file.add_first(kind, scope, {str(i): value for i, value in enumerate(make())})
            stored = self.file.read(kind, scope, decode)
        return list(stored.values())


def _records(fold: str, key: str, trial: Trial) -> list[Record]:
    """A trial whose predictions cannot be stored is left out, so that the next run makes them."""
    scores = ("trial", fold, key, encode_trial(trial))
    if trial.held_out is None:
        return [scores]
    try:
        value = encode_held_out(trial.held_out)
    except ValueError:
        return []
    return [scores, ("predictions", fold, key, value)] if len(value) <= LARGEST_VALUE else []


class Proposals:
    """Stores the points that one search has proposed, in order, so that a rerun replays them."""

    def __init__(self, checkpoint: Checkpoint, scope: str) -> None:
        self._file, self._scope = checkpoint.file, scope
        self.stored: list[dict[str, Any]] = list(
            self._file.read("proposal", scope, json.loads).values()
        )

    def save(self, number: int, point: dict[str, Any]) -> None:
        self._file.add([("proposal", self._scope, str(number), json.dumps(point).encode())])
