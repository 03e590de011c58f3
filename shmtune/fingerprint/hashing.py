"""Hashes values so that the hash is the same in every run, and differs if a score could.

Pickle's bytes will not do: they vary with object identity, hash seeds and caches, and hold only
the names of functions. Each value is reduced to simpler ones instead, down to tagged bytes.
"""

import struct
from collections.abc import Callable, Collection, Mapping
from types import CodeType
from typing import Any

import numpy as np
import xxhash

from shmtune.fingerprint.code import Attributes, definition_parts, is_definition, is_own
from shmtune.fingerprint.data import array_blocks, data_parts
from shmtune.fingerprint.objects import object_parts

_TEXTS_AT_ONCE = 4096
_FIX = (
    "Create it inside the function that uses it, give its class a __getstate__ that returns "
    "plain values, or search without a checkpoint."
)


def fingerprint(*objects: object, visit: Callable[[Any], None] | None = None) -> str:
    """Return a hash of the objects as 32 hexadecimal digits.

    It raises TypeError if something has no readable state.

    `visit` is called with each container, object, class, function and module on the way.
    """
    walk = _Walk(visit)
    try:
        for value in objects:
            walk.add(value)
    except _Opaque as opaque:
        raise NoFingerprint(opaque.explain()) from opaque.__cause__
    except RecursionError:
        message = f"Cannot fingerprint a value that is nested too deeply. {_FIX}"
        raise NoFingerprint(message) from None
    return walk.hash.hexdigest()


class NoFingerprint(TypeError):
    """A value has no readable state, so no checkpoint can tell when it changes."""


class _Opaque(Exception):
    """Collects the way to a value that cannot be read, innermost first."""

    def __init__(self) -> None:
        self.trail: list[str] = []

    def explain(self) -> str:
        culprit, *holders = self.trail
        way = "".join(f" in {holder}" for holder in holders[:6])
        return (
            f"Cannot fingerprint {culprit}{way} ({self.__cause__}), so a checkpoint could not "
            f"tell when it changes. {_FIX}"
        )


class _Walk:
    """Feeds values to one hash, each with a tag and a length so that none run together."""

    def __init__(self, visit: Callable[[Any], None] | None) -> None:
        self.hash, self._visit = xxhash.xxh3_128(), visit
        self._enclosing: dict[int, int] = {}  # id to depth, of the values being walked
        self._definitions: dict[int, tuple[int, object]] = {}  # held, so that ids stay unique
        # Libraries look dicts up by key; the user's own code may well iterate over them.
        self._in_own_code = False

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._add_bytes(b"s", value.encode(errors="surrogatepass"))
        elif kind is float:
            self.hash.update(struct.pack("<cd", b"f", value))
        elif kind is int:
            self.hash.update(b"i%x;" % value)
        elif kind is bool or value is None:
            self.hash.update(b"N" if value is None else b"T" if value else b"F")
        elif kind is bytes or kind is bytearray:
            self._add_bytes(b"b" if kind is bytes else b"B", value)
        elif kind is np.float64 or kind is np.int64:  # as distributions draw them
            self._add_bytes(b"n" if kind is np.float64 else b"m", value.tobytes())
        elif id(value) in self._definitions:
            self.hash.update(b"@%x;" % self._definitions[id(value)][0])
        elif id(value) in self._enclosing:
            self.hash.update(b"^%x;" % (len(self._enclosing) - self._enclosing[id(value)]))
        else:
            self._enclosing[id(value)] = len(self._enclosing)
            self._add_compound(value)
            del self._enclosing[id(value)]

    def _add_bytes(self, tag: bytes, content: bytes) -> None:
        self.hash.update(b"%b%x;" % (tag, len(content)))
        self.hash.update(content)

    def _add_compound(self, value: Any) -> None:
        kind = type(value)
        if self._visit:
            self._visit(value)
        if kind is list or kind is tuple:
            self._add_sequence(b"[" if kind is list else b"(", value)
        elif kind is dict or kind is Attributes:
            self._add_mapping(value, in_order=self._in_own_code and kind is dict)
        elif kind is set or kind is frozenset:
            self._add_bytes(b"<", b"".join(sorted(map(self._digest, value))))
        elif kind is np.ndarray or kind is np.memmap:
            self._add_array(value)
        else:
            self._add_object(value)

    def _add_sequence(self, tag: bytes, items: Any) -> None:
        self.hash.update(b"%b%x;" % (tag, len(items)))
        kinds = set(map(type, items)) if len(items) > 8 else None
        if kinds == {float}:
            self._add_bytes(b"D", struct.pack(f"<{len(items)}d", *items))
        elif kinds == {str}:
            for start in range(0, len(items), _TEXTS_AT_ONCE):
                self._add_texts(items[start : start + _TEXTS_AT_ONCE])
        else:
            for item in items:
                self.add(item)

    def _add_texts(self, texts: Collection[str]) -> None:
        self._add_bytes(b"L", struct.pack(f"<{len(texts)}q", *map(len, texts)))
        self.add("".join(texts))

    def _add_mapping(self, mapping: Mapping[Any, Any], in_order: bool) -> None:
        self.hash.update(b"{%x;" % len(mapping))
        keys = list(mapping)
        if not in_order:
            keys.sort(key=None if set(map(type, keys)) == {str} else self._digest)
        for key in keys:
            self.add(key)
            try:
                self.add(mapping[key])
            except _Opaque as opaque:
                opaque.trail.append(repr(key))
                raise

    def _add_array(self, array: np.ndarray[Any, Any]) -> None:
        self._add_bytes(b"a", f"{array.dtype.str}{array.shape}".encode())
        if array.dtype.names is not None:  # field by field, as the padding between is arbitrary
            self.add([(name, array[name]) for name in array.dtype.names])
            return
        for block in array_blocks(array):
            if array.dtype.kind in "OT":
                self._add_sequence(b"[", block.tolist())
            else:
                self.hash.update(block.view(np.uint8).data)

    def _add_object(self, value: Any) -> None:
        was_in_own_code, visit = self._in_own_code, self._visit
        if type(value) is CodeType:
            self._visit = None  # its lists of names are no values
        try:
            if is_definition(value):
                # Functions call each other, so walking each of them anew would never end.
                self._definitions[id(value)] = len(self._definitions), value
                parts, self._in_own_code = definition_parts(value), True
            else:
                parts = data_parts(value) or object_parts(value, was_in_own_code)
                self._in_own_code = was_in_own_code or is_own(type(value))
            self.hash.update(b"o")
            for part in parts:
                self.add(part)
            self.hash.update(b".")
        except _Opaque as opaque:
            opaque.trail.append(_name(value))
            raise
        except (MemoryError, RecursionError):
            raise
        except Exception as error:  # from the object's own __reduce__, so of any type
            failure = _Opaque()
            failure.trail.append(_name(value))
            raise failure from error
        self._in_own_code, self._visit = was_in_own_code, visit

    def _digest(self, value: object) -> bytes:
        """The hash of one member of a set, whichever members were walked before it."""
        walk = _Walk(self._visit)
        walk._enclosing, walk._definitions = self._enclosing, dict(self._definitions)
        walk._in_own_code = self._in_own_code
        walk.add(value)
        return walk.hash.digest()


def _name(value: Any) -> str:
    if is_definition(value):
        return getattr(value, "__qualname__", value.__name__)
    return f"a {type(value).__qualname__}"
