"""Checks what the user has said about the files, and spells it back for messages."""

import codecs
import shlex
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from shmtune.memory import free_bytes, parse_bytes

Reference = str | int  # a column's name or position

_DELIMITERS = [chr(code) for code in range(1, 128) if chr(code) not in '"\r\n']


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """Holds the checked arguments of `load_dataset`.

    With `flags`, messages spell them as on a command line. With `empty_rows`, a row of
    empty cells above another row is a record.
    """

    target: Reference | None = None
    format: str | None = None
    drop: Any = ()
    text: Any = ()
    missing: Any = ()
    units: Any = ()
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    memory_limit: float | str | None = None
    max_record_size: float | str = "64MB"
    number: Any = ()
    quotes: bool | None = None
    sheet: str | None = None
    flags: bool = False
    empty_rows: bool = False

    def __post_init__(self) -> None:
        for name in ("drop", "text", "number"):
            object.__setattr__(self, name, _several(getattr(self, name)))
        for name in ("missing", "units"):
            words = (str(word).strip() for word in _several(getattr(self, name)))
            object.__setattr__(self, name, tuple(filter(None, words)))
        if self.delimiter in ("\\t", "tab"):  # a shell makes a real tab hard to type
            object.__setattr__(self, "delimiter", "\t")
        self._check_references()
        self._check_spelling()
        _ = self.record_bytes, self.memory_limit is None or self.room()

    def _check_references(self) -> None:
        targets = () if self.target is None else (self.target,)
        references = {
            "target": targets,
            "drop": self.drop,
            "text": self.text,
            "number": self.number,
        }
        for name, given in references.items():
            for one in given:
                if isinstance(one, bool) or not isinstance(one, str | Integral):
                    raise ValueError(f"{self.name(name)} takes names or positions, not {one!r}.")

    def _check_spelling(self) -> None:
        self._among("decimal", ".", ",")
        self._among("thousands", ",", ".", " ", "'")
        self._among("date_order", "dmy", "mdy", "ymd")
        self._among("header", True, False)
        self._among("quotes", True, False)
        if not isinstance(self.sheet, str | None):
            raise ValueError(f"{self.name('sheet')} takes a name, not {self.sheet!r}.")
        if self.thousands == self.point:
            raise ValueError(
                f"{self.point!r} cannot mark both decimals and thousands. "
                f"Set {self.name('decimal')} and {self.name('thousands')} to different marks."
            )
        mark = self.delimiter
        if mark is not None and mark not in _DELIMITERS:
            raise ValueError(f"{self.name('delimiter')} takes one ASCII character, not {mark!r}.")
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError):
            raise ValueError(
                f"{self.encoding!r} is not a text encoding. Try {self.spell('encoding', 'cp1252')}."
            ) from None

    def _among(self, name: str, *allowed: object) -> None:
        value = getattr(self, name)
        # The type counts, since pandas' header=0 means the opposite of False.
        if value is not None and not (isinstance(value, type(allowed[0])) and value in allowed):
            choices = " or ".join(map(repr, allowed))
            raise ValueError(f"{self.name(name)} takes {choices}, not {value!r}.")

    @property
    def point(self) -> str:
        return self.decimal or "."

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def record_bytes(self) -> int:
        return parse_bytes(self.max_record_size)

    def room(self) -> int:
        """The bytes that the loaded data may take."""
        return free_bytes() if self.memory_limit is None else parse_bytes(self.memory_limit)

    def refuse(self, what: str, *names: str) -> None:
        """Raise if any of these options is set, since they would do nothing for `what`."""
        for name in names:
            if getattr(self, name) not in (None, ()):
                raise ValueError(f"{self.name(name)} does not apply to {what}. Leave it out.")

    def name(self, option: str) -> str:
        return f"--{option.replace('_', '-')}" if self.flags else option

    def spell(self, option: str, value: str | bool | list[str]) -> str:
        """The option as the user would type it."""
        if not self.flags:
            return f"{option}={value!r}"
        if isinstance(value, bool):
            return f"--{option}" if value else f"--no-{option}"
        words = [value] if isinstance(value, str) else value
        return " ".join(self.name(option) + _argument(word) for word in words)


def _argument(word: str) -> str:
    quoted = shlex.quote(word) if word.isprintable() else shlex.quote(repr(word)[1:-1])
    quoted = f"'{word}'" if word in (".", ",") else quoted  # or it reads as the sentence's own
    return f"={quoted}" if word.startswith("-") and word != "-" else f" {quoted}"


def _several(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def note(text: str) -> None:
    """Tell the user, as a warning of one line, of a reading that the data has shown to be right."""
    warnings.warn(text, stacklevel=2)


def shown(text: str) -> str:
    """Return a file's text for a message: short, quoted and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
