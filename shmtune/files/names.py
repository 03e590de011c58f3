"""Makes columns' names unique, and finds the columns that the user means."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shmtune.files.options import FileOptions, Reference, shown
from shmtune.files.request import Types

UNNAMED = "Unnamed: "


class ColumnChoice(NamedTuple):
    """Says which columns to read, which is the target, and which are read as text."""

    columns: tuple[str, ...]  # with the target
    target: str | None
    as_text: frozenset[str]
    verbatim: frozenset[str]
    numbers: frozenset[str] = frozenset()  # though they have leading zeros


def unique_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the names, with blank and repeated ones changed as pandas changes them."""
    taken, names = set(cells), dict[str, None]()
    for position, cell in enumerate(cells):
        name = stem = cell or f"{UNNAMED}{position}"
        copy = 0
        while name in names or (name != cell and name in taken):
            name = f"{stem}.{(copy := copy + 1)}"
        names[name] = None
    return tuple(names)


def choose(
    names: Sequence[str],
    options: FileOptions,
    like: Types | None,
    path: str,
    index: Sequence[str] = (),
    unused: int = 0,
) -> ColumnChoice:
    """Choose among the columns. The levels of `index` become columns only if they are asked for.

    A position from the end does not count the last `unused` names.
    """
    if like is not None:
        return _choose_like([*names, *index], options, like, path)

    def meant(reference: Reference, option: str) -> str:
        is_from_end = str(reference).startswith("-") and reference not in names
        return find(reference, names[: len(names) - unused * is_from_end], option, options, index)

    target = None if options.target is None else meant(options.target, "target")
    dropped = {meant(one, "drop") for one in options.drop}
    if target in dropped:
        raise ValueError(
            f"{shown(str(target))} is the target, so it cannot be dropped. "
            f"Take it out of {options.name('drop')}."
        )
    text = frozenset(meant(one, "text") for one in options.text)
    number = frozenset(meant(one, "number") for one in options.number)
    asked = [*names, *(name for name in index if name == target)]
    text = text.intersection(asked)
    columns = tuple(name for name in asked if name not in dropped)
    return ColumnChoice(columns, target, text, text, number)


def _choose_like(
    names: Sequence[str], options: FileOptions, like: Types, path: str
) -> ColumnChoice:
    present = set(names)
    if lacking := [name for name in like.kinds if name not in present and name != like.target]:
        hint = _suggestion(lacking[0], [name for name in names if name not in like.kinds])
        raise ValueError(
            f"{path!r} lacks columns that the training data had: {listed(lacking)}. "
            f"Add them under those names.{hint}"
        )
    return ColumnChoice(
        columns=tuple(name for name in like.kinds if name in present),
        target=like.target if like.target in present else None,
        as_text=frozenset(name for name, kind in like.kinds.items() if kind == "text"),
        verbatim=like.verbatim,
    )


def find(
    reference: Reference,
    names: Sequence[str],
    option: str,
    options: FileOptions,
    index: Sequence[str] = (),
) -> str:
    """Return the column that is meant. A name wins over a position, and `index` has only names."""
    if isinstance(reference, str):
        if reference in names or reference in index:
            return reference
        if not re.fullmatch(r"-?[0-9]{1,9}", reference):
            if list(names) == [str(position) for position in range(len(names))]:
                hint = f" The columns have no names: give a position from 0 to {len(names) - 1}."
            else:
                hint = _suggestion(reference, [*names, *index])
                hint = hint or f" The columns are {listed(names)}."
            raise ValueError(
                f"{options.name(option)}: there is no column {shown(reference)}.{hint}"
            )
    if not -len(names) <= int(reference) < len(names):
        raise ValueError(
            f"{options.name(option)}: there is no column {reference}. "
            f"Positions run from 0 to {len(names) - 1}."
        )
    return names[int(reference)]


def _suggestion(name: str, names: Sequence[str]) -> str:
    folded = {other.casefold(): other for other in names}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    close = close or [other for other in folded if name and name.casefold() in other]
    return f" Did you mean {shown(folded[close[0]])}?" if close else ""


def other_columns(path: str, names: Iterable[str], expected: Iterable[str]) -> ValueError:
    """Return the error for a shard whose columns differ, which lists the differences."""
    found, wanted = dict.fromkeys(names), dict.fromkeys(expected)
    faults = {
        "lacks": [name for name in wanted if name not in found],
        "adds": [name for name in found if name not in wanted],
    }
    said = " and ".join(f"{verb} {listed(which)}" for verb, which in faults.items() if which)
    return ValueError(
        f"The shard {path!r} has other columns than the rest: it {said}. "
        "Give all files the same columns, or leave this one out."
    )


def listed(names: Sequence[str], most: int = 12) -> str:
    """Return the first `most` names quoted for a message, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more
