"""Records how a stored score came about, and tells whether it would be the same now."""

import json
import zlib
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import xxhash

from shmtune.checkpoint import sources
from shmtune.checkpoint.conditions import Conditions
from shmtune.checkpoint.sources import Reads


@dataclass(frozen=True, eq=False)
class Provenance:
    """Records the conditions and reads behind the scores that one run made alike."""

    digest: str
    variables: dict[str, str]
    files: dict[str, str]
    present: list[str]
    cached: dict[str, str]
    reads: Reads | None  # None if the fits ran where nothing records them
    run: str  # of which one fit must be repeated. Empty if only libraries ran

    @classmethod
    def of(cls, conditions: Conditions, reads: Reads | None, run: str) -> Self:
        return cls(
            conditions.digest,
            conditions.variables,
            conditions.files,
            sorted(conditions.present),
            conditions.cached,
            None if reads is None else dict(reads),
            run if conditions.own_code else "",
        )

    @classmethod
    def decode(cls, value: bytes) -> Self:
        fields = json.loads(zlib.decompress(value))
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__})

    @cached_property
    def encoded(self) -> bytes:
        return zlib.compress(json.dumps(asdict(self), sort_keys=True).encode())

    @cached_property
    def name(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.encoded)

    @cached_property
    def inputs(self) -> Reads:
        """The sources that fits read, with their stamps."""
        reads = (self.reads or {}).items()
        return {source: stamp for source, stamp in reads if not source.startswith(sources.WRITTEN)}

    def objection(self, now: Conditions) -> str | None:
        """Return why the scores do not hold under these conditions, apart from changed inputs."""
        shared = self.variables.keys() & now.variables.keys()  # others were not imported
        if self.digest != now.digest or any(self.variables[m] != now.variables[m] for m in shared):
            return "a library, a setting, a callback or a value that they use has changed"
        if not self.cached.items() <= now.cached.items():
            return "a cached function that they call now has other results"
        for path in sorted(self.files.keys() | now.files.keys()):
            if self.files.get(path) != now.files.get(path) and not self._is_output(path):
                return f"the file {path} has changed"
        for kind, _, name in (source.partition(":") for source in self.inputs):
            if kind == sources.UNKNOWABLE:
                return f"they used {name}, whose answers may have changed"
        if now.reads_unseen and not self._names_an_input():
            return "they read files through compiled code, so shmtune cannot tell what changed"
        return None

    def sees_other_paths(self, now: Conditions) -> bool:
        """Whether a path has come or gone that the user's code may ask about."""
        return not all(map(self._is_output, now.present.symmetric_difference(self.present)))

    def _is_output(self, path: str) -> bool:
        return sources.WRITTEN + path in (self.reads or ())

    def _names_an_input(self) -> bool:
        kinds = {source.partition(":")[0] for source in self.inputs}
        return not all(map(self._is_output, self.files)) or bool(kinds - {sources.VARIABLE})
