"""The tables in a file, found under their headings, whatever their rows are about."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path

import pandas as pd

from histoloop.core.errors import InputError, quoted
from histoloop.core.layers import name_key
from histoloop.formats.tables.headings import ASIDE, role_of
from histoloop.formats.tables.labels import is_placeholder
from histoloop.formats.tables.sheets import Sheet, read_sheets

_TOP_ROWS, _SAMPLED_ROWS = 20, 200
_SUMMARY = re.compile(r"(?i)(mean|average|median|sd|sum|total):?")


@dataclass(frozen=True)
class Headed:
    place: str
    """The file, and the sheet of a workbook, for messages."""
    sheet: str
    cells: pd.DataFrame
    """Text, by the row numbers that a spreadsheet shows. A cell that says `NA` is empty."""

    def column(self, wanted: str) -> str | None:
        return next((own for own in self.cells if name_key(own) == name_key(wanted)), None)

    def needed(self, wanted: str) -> str:
        if (found := self.column(wanted)) is None:
            raise InputError(
                f"{self.place} has no column {wanted!r}. Its columns are {quoted(self.cells)}."
            )
        return found


def read_headed(path: Path) -> list[Headed]:
    """One table for each sheet that has a row of headings and rows below it."""
    found = [(sheet, *header) for sheet in read_sheets(path) if (header := _header(sheet))]
    if not found:
        raise InputError(f"{path} holds no table: it needs a row of headings and rows below it.")
    if found[0][0].separator:
        found = [max(found, key=lambda own: own[2])]
    return [_table(path, sheet, row) for sheet, row, _ in found]


def _header(sheet: Sheet) -> tuple[int, tuple[int, int]] | None:
    """The likeliest row, and how much it looks like headings: words that do not come again."""
    rows = dict(islice(sheet.rows.items(), _SAMPLED_ROWS))
    uses = Counter(
        cell for cells in {tuple(own) for own in rows.values()} for cell in enumerate(cells)
    )
    filled = {row: sum(map(bool, cells)) for row, cells in rows.items()}
    usual = sorted(filled.values())[len(filled) // 2] if filled else 0

    def likeness(row: int) -> tuple[int, int]:
        own = [c for i, c in enumerate(rows[row]) if uses[i, c] == 1 and re.search(r"[^\W\d]", c)]
        return sum(role_of(cell) not in (None, ASIDE) for cell in own), len(own)

    top = [row for row in list(rows)[:-1][:_TOP_ROWS] if filled[row] > max(1, usual / 2)]
    best = max(top, key=lambda row: sum(likeness(row)), default=None)
    return None if best is None else (best, likeness(best))


def _table(path: Path, sheet: Sheet, header: int) -> Headed:
    place = f"{path} (sheet {sheet.name!r})" if sheet.name else str(path)
    if sheet.open_quote_row:
        raise InputError(
            f"Row {sheet.open_quote_row} of {place} opens a quote and never closes it."
        )
    headings, last = _headings(sheet, header)
    body = {
        row: cells
        for row, cells in sheet.rows.items()
        if row > last and cells != sheet.rows[header] and not _SUMMARY.fullmatch(cells[0])
    }
    too_long = (row for row, cells in body.items() if any(cells[len(headings) :]))
    if sheet.separator and (row := next(too_long, None)):
        raise InputError(
            f"Row {row} of {place} has more cells than there are headings. "
            f"Put quotes around values that contain {sheet.separator!r}."
        )
    padded = [(own + [""] * len(headings))[: len(headings)] for own in body.values()]
    cells = pd.DataFrame(padded, list(body), range(len(headings)), dtype="str")
    cells = cells.mask(
        cells.isin([c for c in pd.unique(cells.to_numpy().ravel()) if is_placeholder(c)]), ""
    )
    # The corner above the names of the rows is often empty.
    first = next((index for index in cells if cells[index].ne("").any()), 0)
    headings[first] = headings[first] or ("id" if "id" not in map(name_key, headings) else "no.")
    kept = [index for index, heading in enumerate(headings) if heading]
    uses = Counter(name_key(headings[index]) for index in kept)
    if repeated := [heading for heading in headings if uses[name_key(heading)] > 1]:
        raise InputError(f"{place} has more than one column called {repeated[0]!r}.")
    return Headed(place, sheet.name, cells[kept].set_axis([headings[i] for i in kept], axis=1))


def _headings(sheet: Sheet, header: int) -> tuple[list[str], int]:
    """The headings and their last row. Two rows, as of raters over scores, are joined."""
    for last in (header, header + 1):
        upper, lower = sheet.rows.get(last - 1, []), sheet.rows.get(last, [])
        words = [cell for cell in lower if re.search(r"[^\W\d]", cell)]
        is_spanned = not all(upper[1:]) and sum(map(bool, upper[1:])) > 1
        if is_spanned and len(set(words)) < len(words) >= len(lower) - 1:
            padded = upper + [""] * len(lower)
            spans = list(accumulate(padded, _carried))
            return [_joined(*two) for two in zip(spans, lower, strict=False)], last
    return [" ".join(cell.split()) for cell in sheet.rows[header]], header


def _carried(left: str, own: str) -> str:
    return own or left


def _joined(upper: str, lower: str) -> str:
    return f"{upper}: {lower}" if upper and lower and upper != lower else upper or lower
