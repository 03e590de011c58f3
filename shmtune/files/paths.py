"""Expands the ways of spelling a data set's path into its shards, in order."""

import difflib
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from shmtune.files.formats import FORMATS, format_by_name
from shmtune.files.partitions import FOLDER, Partitions

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

_SPELT = re.compile(r"(.*)@(\d+|\*)((?:\.\w+)*)", re.DOTALL)  # train@12, train@*.csv.gz
_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})([^/]*)", re.DOTALL)
_NOTES = re.compile(r"readme.*|licen[cs]e.*|.*\.(md|ya?ml|names|crc)", re.IGNORECASE)
_ROLE = re.compile(
    r"(?<![a-z])(train|test|val|dev|eval|holdout)(?:id|idation|ing|set|data)?(?![a-z])"
)


def find_shards(path: Paths, format: str | None) -> tuple[tuple[str, ...], str | None, Partitions]:
    """Return the shards' absolute paths, their format if it is named, and their partitions."""
    if format is not None and format not in FORMATS:
        raise ValueError(f"{format!r} is not a format. Choose from {', '.join(FORMATS)}.")
    shards: list[str] = []
    within: dict[str, str] = {}
    for spelling in _spellings(path):
        prefix, colon, rest = spelling.partition(":")
        if colon and prefix.lower() in FORMATS and not os.path.exists(spelling):
            if format not in (None, prefix.lower()):
                raise ValueError(
                    f"{spelling!r} says {prefix}, but the format is {format}. Name only one format."
                )
            format, spelling = prefix.lower(), rest
        shards += (found := _expand(spelling := os.path.expanduser(spelling), format))
        if os.path.isdir(spelling):
            within |= {os.path.abspath(each): os.path.relpath(each, spelling) for each in found}
    _check_files(shards)
    return tuple(map(os.path.abspath, shards)), format, Partitions.of(within)


def _spellings(path: Paths) -> list[str]:
    several = isinstance(path, Iterable) and not isinstance(path, str | bytes)
    paths = list(path) if several and not hasattr(path, "read") else [path]  # type: ignore[arg-type]
    if not paths or not all(isinstance(one, str | os.PathLike) for one in paths):
        raise ValueError(f"Give a path or a list of paths, not this {type(path).__name__}.")
    return [os.fsdecode(one) for one in paths]  # type: ignore[arg-type]


def _expand(spelling: str, format: str | None) -> list[str]:
    if os.path.isdir(spelling):
        by_folder = groupby(_in_folder(spelling, format), os.path.dirname)
        return [path for _, paths in by_folder for path in _complete(list(paths))]
    if os.path.exists(spelling):
        return [spelling]
    if match := _SPELT.fullmatch(spelling):
        return _numbered(*match.groups())
    found = sorted(filter(_is_data, glob.glob(spelling, recursive=True)), key=_natural)
    if not found:
        raise _not_found(spelling)
    _check_roles(spelling, found)
    return found if re.search(r"[?\[]", spelling) else _complete(found)  # those pick on purpose


def _in_folder(folder: str, format: str | None) -> list[str]:
    """With no format, a file of unknown ending is read too: refusing it beats losing its rows."""
    files = sorted(_files_in(folder), key=_natural)
    if format != "json":  # beside other files, a .json describes them
        files = [path for path in files if not path.lower().endswith(".json")] or files
    named = {path: found for path in files if (found := format_by_name(path))}
    if format is None and len(formats := set(named.values())) > 1:
        raise ValueError(
            f"{folder!r} holds {' and '.join(sorted(formats))} files. "
            f"Choose with a prefix, as in {min(formats) + ':' + folder!r}."
        )
    chosen = [path for path, found in named.items() if found == format] or files
    if not chosen:
        raise FileNotFoundError(
            f"{folder!r} holds no data files. For those in its subfolders, "
            f"give a pattern such as {os.path.join(folder, '**', '*.parquet')!r}."
        )
    _check_roles(folder, chosen)
    return chosen


def _files_in(folder: str) -> Iterator[str]:
    """Its own, and those of subfolders such as year=2024."""
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        if FOLDER.fullmatch(name) and os.path.isdir(path):
            yield from _files_in(path)
        elif _is_data(path) and not _NOTES.fullmatch(name):
            yield path


def _check_roles(spelling: str, files: Sequence[str]) -> None:
    """Rows that were set aside for testing must not be learnt by accident."""
    if apart := sets_apart(files):
        raise ValueError(
            f"{spelling!r} holds {apart}, which look like training and test sets that must stay "
            "apart. Give the one that you mean, or list the files to join them."
        )


def sets_apart(files: Sequence[str]) -> str:
    """Name a file of each set, if names such as train.csv and test/0.csv show several."""
    paths = list(map(os.path.abspath, files))
    top = os.path.commonpath(paths)
    by_name: dict[frozenset[str], str] = {}
    by_folder: dict[frozenset[str], str] = {}
    for path in (os.path.relpath(path, top) for path in paths):
        for roles, part in zip((by_folder, by_name), os.path.split(path), strict=True):
            words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower()
            roles.setdefault(frozenset(_ROLE.findall(words)), path)
    # Folders such as env=dev and env=test are parts of one table.
    roles = by_folder if len(by_name) == 1 and frozenset(["train"]) in by_folder else by_name
    return " and ".join(map(repr, roles.values())) if len(roles) > 1 else ""


def _is_data(path: str) -> bool:
    """Spark leaves _SUCCESS and .crc files, and Excel a lock file."""
    return not os.path.basename(path).startswith((".", "_", "~$")) and not os.path.isdir(path)


def _numbered(stem: str, count: str, suffix: str) -> list[str]:
    sets: dict[tuple[int, str], list[str]] = {}
    for path in sorted(glob.glob(f"{glob.escape(stem)}-*-of-*{suffix}")):
        if (match := _SHARD.fullmatch(path)) and match[1] == stem:
            sets.setdefault((int(match[3]), match[4]), []).append(path)
    wanted = [key for key in sets if count == "*" or key[0] == int(count)]
    wanted = [key for key in wanted if key[1] == suffix] or wanted
    if not wanted:
        there = _spelt((stem, *key) for key in sets)
        first = f"{stem}-00000-of-{count.zfill(5) if count != '*' else count}{suffix}"
        raise FileNotFoundError(f"There is no shard {first!r}." + (there and f" Found {there}."))
    return _complete([path for key in wanted for path in sets[key]])


def _spelt(sets: Iterable[tuple[str, Any, str]]) -> str:
    return ", ".join(sorted(repr(f"{stem}@{int(total)}{suffix}") for stem, total, suffix in sets))


def _complete(paths: list[str]) -> list[str]:
    """The same paths, unless their names show a missing shard, or two copies of the data."""
    sets: dict[tuple[str, str, str], set[int]] = {}
    for match in filter(None, map(_SHARD.fullmatch, paths)):
        sets.setdefault((match[1], match[3], match[4]), set()).add(int(match[2]))
    if len({stem for stem, _, _ in sets}) < len(sets):
        raise ValueError(f"There are several sets of shards. Choose one of {_spelt(sets)}.")
    for (stem, total, suffix), numbers in sets.items():
        start = int(int(total) in numbers and 0 not in numbers)  # some writers count from 1
        absent = min(set(range(start, start + len(numbers) + 1)) - numbers)
        if absent < start + int(total):
            raise FileNotFoundError(
                f"The shard {f'{stem}-{absent:0{len(total)}}-of-{total}{suffix}'!r} is missing: "
                f"{len(numbers)} of {int(total)} are there. To load only those, list them."
            )
    return paths


def _check_files(shards: Sequence[str]) -> None:
    seen = set()
    for path in shards:
        os.stat(path)  # names a broken link
        if not os.path.isfile(path):
            raise ValueError(f"{path!r} is a pipe or a device. Save the data to a file first.")
        if (real := os.path.realpath(path)) in seen:
            raise ValueError(f"{path!r} is given twice, which would repeat its rows. Give it once.")
        seen.add(real)


def _natural(path: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", path))]


def _not_found(spelling: str) -> FileNotFoundError:
    if "://" in spelling:
        return FileNotFoundError(f"{spelling!r} is not a local path. Download or mount it first.")
    folder, name = os.path.split(spelling)
    beside = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    spelt = {f"{match[1]}@{int(match[3])}" for match in map(_SHARD.fullmatch, beside) if match}
    close = difflib.get_close_matches(name, [*beside, *spelt], n=1)
    hint = f" Did you mean {os.path.join(folder, close[0])!r}?" if close else ""
    if not close and not os.path.isabs(spelling):
        hint = f" The current folder is {os.getcwd()!r}."
    return FileNotFoundError(f"No file matches {spelling!r}.{hint}")
