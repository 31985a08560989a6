"""The cells of a CSV file or a workbook, as text."""

import csv
import datetime
import io
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.core.files import read_bytes

_LIMIT_MIB = 64
# Left by exports or pasted from web pages, and invisible in a spreadsheet.
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))
_UNREADABLE = (ValueError, KeyError, SyntaxError, OSError, csv.Error, zipfile.BadZipFile)


@dataclass(frozen=True)
class Sheet:
    rows: dict[int, list[str]]
    """The rows that hold anything, by the number that a spreadsheet shows."""
    separator: str = ""
    """Empty for a workbook."""
    open_quote_row: int | None = None
    name: str = ""

    def cell(self, row: int, column: int) -> str:
        cells = self.rows[row]
        return cells[column] if column < len(cells) else ""


def read_sheets(path: Path) -> list[Sheet]:
    """Each visible sheet of a workbook, or a text file under each usual separator."""
    content = read_bytes(path, limit_mib=_LIMIT_MIB)
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return list(_workbook(content))
        text = content.decode("utf-8-sig")
        return [_separated(text, separator) for separator in ",;\t|"]
    except _UNREADABLE as error:
        raise InputError(f"Cannot read {path} ({error}). Save it as CSV UTF-8 or .xlsx.") from error


def _separated(text: str, separator: str) -> Sheet:
    # An unclosed quote swallows the rest of the file, with the empty line that is added here.
    lines = io.StringIO(text + "\n\n", newline="")
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return Sheet(_filled(rows), separator, open_quote_row=len(rows) if rows[-1] else None)


def _workbook(content: bytes) -> Iterator[Sheet]:
    import openpyxl

    # Only the streaming reader copes with formatting down to the last row, and only the other
    # knows merged cells.
    streamed, whole = (
        openpyxl.load_workbook(io.BytesIO(content), read_only, data_only=True)
        for read_only in (True, False)
    )
    for sheet, layout in zip(streamed.worksheets, whole.worksheets, strict=True):
        if layout.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # Some programs state a wrong size.
        rows = _filled(sheet.iter_rows(values_only=True))
        for left, top, _, bottom in (merged.bounds for merged in layout.merged_cells.ranges):
            # A group's name is often merged down the rows of its slides.
            for row in rows.keys() & range(top + 1, bottom + 1):
                rows[row] += [""] * (left - len(rows[row]))
                rows[row][left - 1] = _text(layout.cell(top, left).value)
        yield Sheet(rows, name=sheet.title)


def _filled(rows: Iterable[Iterable[object]]) -> dict[int, list[str]]:
    texts = ([_text(cell) for cell in row] for row in rows)
    return {number: cells for number, cells in enumerate(texts, 1) if any(cells)}


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else str(cell).translate(_INVISIBLE).strip()
