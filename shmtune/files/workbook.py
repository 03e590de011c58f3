"""Reads one sheet of a workbook with calamine, and gives it as CSV to be read like any other."""

import csv
import datetime
import io
import os
import re
import zipfile
from contextlib import suppress
from functools import lru_cache
from typing import Any

from xopen import xopen

from shmtune.files.options import FileOptions, note, shown

# A formula whose result is the empty text has the type "str".
_NO_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def as_csv(path: str, options: FileOptions) -> bytes:
    """Return the sheet that holds the table as UTF-8 CSV, with a line for each of its rows."""
    status = os.stat(path)
    needed = FileOptions(sheet=options.sheet, decimal=options.decimal, flags=options.flags)
    return _converted(path, (status.st_mtime_ns, status.st_size), needed)


def forget() -> None:
    """Free the last sheet, which is kept because loading opens a file several times."""
    _converted.cache_clear()


@lru_cache(maxsize=1)
def _converted(path: str, version: tuple[int, int], options: FileOptions) -> bytes:
    content, sheets = _sheets(path, options.sheet)
    sheet = _chosen(path, sheets, options)
    if sheet is None or sheet.start is None:
        return b""
    _check_formulas(path, content, 1 + list(sheets).index(sheet.name))
    text = io.StringIO()
    text.write("\n" * sheet.start[0])
    rows = ([_text(cell, options.point) for cell in row] for row in sheet.to_python())
    csv.writer(text, lineterminator="\r\n").writerows(rows)
    return text.getvalue().encode()


def _sheets(path: str, asked: str | None) -> tuple[bytes, dict[str, Any]]:
    """The file, and each worksheet by name: read if it is asked for, or else if it is visible."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with open(path, "rb") as raw, xopen(raw, "rb", threads=0) as file:
            book = CalamineWorkbook.from_filelike(io.BytesIO(content := file.read()))
        return content, {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            if sheet.name == asked or (asked is None and sheet.visible == SheetVisibleEnum.Visible)
            else None
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }
    except (MemoryError, KeyboardInterrupt, FileNotFoundError):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        raise ValueError(
            f"{path!r} cannot be opened as a workbook: {str(error)[:200]!r}. Save it again, "
            "without any password. If it is a zip archive, unpack it first."
        ) from None


def _chosen(path: str, sheets: dict[str, Any], options: FileOptions) -> Any:
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise ValueError(
                f"{path!r} has no sheet {shown(options.sheet)}. "
                f"Its sheets are {', '.join(map(shown, sheets))}."
            )
        return sheets[options.sheet]
    filled = [name for name, sheet in sheets.items() if sheet is not None and sheet.height]
    tables = [name for name in filled if min(sheets[name].height, sheets[name].width) > 1] or filled
    if len(tables) > 1:
        raise ValueError(
            f"{path!r} has tables on the sheets {', '.join(map(shown, tables))}. "
            f"Choose one, as with {options.spell('sheet', tables[0])}."
        )
    if len(filled) > 1:
        note(f"Reading the sheet {shown(tables[0])} of {path!r}, since no other holds a table.")
    return sheets[tables[0]] if tables else None


def _check_formulas(path: str, content: bytes, number: int) -> None:
    """A program such as openpyxl stores a formula without its result, which would be missing."""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if found := _NO_RESULT.search(archive.read(f"xl/worksheets/sheet{number}.xml")):
            raise ValueError(
                f"In {path!r}, the formula in cell {found[1].decode()} has no stored result. Open "
                "the workbook in a spreadsheet program and save it, which stores the results."
            )


def _text(cell: Any, point: str) -> Any:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):  # a sheet has no integers
        is_whole = cell.is_integer() and abs(cell) < 2**63
        return int(cell) if is_whole else repr(cell).replace(".", point)
    return cell
