"""Reading a rater's sheet back. Cells are found by their headings, never by their places."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from openpyxl.utils import get_column_letter

from histoloop.core.errors import InputError, quoted
from histoloop.core.layers import name_key
from histoloop.formats.tables.sheets import Sheet, read_sheets
from histoloop.glomeruli import descriptors as rows
from histoloop.glomeruli.descriptors import DAMAGE_STEPS, STEPS, Question
from histoloop.glomeruli.records import SheetRecord
from histoloop.glomeruli.sheet_writing import CANNOT

_SHEET_ID = re.compile(r"\bsheet ([0-9a-f]{12})\b")
_WORDS = dict.fromkeys(("yes", "y", "x", "present", "true", "✓", "✔"), 1.0)
_WORDS |= dict.fromkeys(("no", "n", "absent", "false"), 0.0)
_NUMBER = re.compile(r"\d*[.,]?\d+")


@dataclass(frozen=True)
class Entry:
    """One column."""

    values: dict[str, float]
    """By the question's title. What is missing is not there."""
    is_finished: bool
    is_unscorable: bool
    is_poor: bool
    notes: str

    @property
    def is_blank(self) -> bool:
        return not (self.values or self.is_finished or self.is_poor or self.notes)


@dataclass(frozen=True)
class Filled:
    id: str
    entries: dict[str, Entry]
    """By the column's heading."""
    damage: float | None


def sheet_title(code: str, rater: str, round_: int, identifier: str) -> str:
    return f"{code}, {rater}{f', round {round_}' * (round_ > 1)}, sheet {identifier}"


def read_filled(
    path: Path, name: str, issued: Mapping[str, SheetRecord], asked: Sequence[Question]
) -> Filled | None:
    """None for a file that is no scoring sheet."""
    for sheet in read_sheets(path):
        places: dict[str, list[int]] = {}
        for row, cells in sheet.rows.items():
            places.setdefault(name_key(cells[0]), []).append(row)
        if name_key(rows.GLOMERULUS) in places and name_key(rows.FINISHED) in places:
            found = [match[1] for title in places if (match := _SHEET_ID.search(title))]
            if not found or found[0] not in issued:
                raise InputError(
                    f"{name} is not a sheet of this study, or has lost the title in its first row."
                )
            return _Reading(sheet, name, places).filled(found[0], issued[found[0]], asked)
    return None


@dataclass(frozen=True)
class _Reading:
    sheet: Sheet
    name: str
    places: Mapping[str, list[int]]

    def filled(self, identifier: str, record: SheetRecord, asked: Sequence[Question]) -> Filled:
        headings = [name_key(cell) for cell in self.sheet.rows[self._row(rows.GLOMERULUS)]]
        if sorted(filter(None, headings[1:])) != sorted(record.columns):
            raise InputError(
                f"The row {rows.GLOMERULUS!r} of {self.name} was changed. It must have "
                f"{quoted(record.columns)}, each once."
            )
        columns = {place: heading for place, heading in enumerate(headings) if place and heading}
        for row in (self._row(title) for title in (rows.FINISHED, *(q.title for q in asked))):
            for place, cell in enumerate(self.sheet.rows[row]):
                if place and cell and place not in columns:
                    raise InputError(f"{self._cell(row, place)} is under no glomerulus's number.")
        damage = None
        if name_key(rows.DAMAGE) in self.places:
            damage = self._value(rows.DAMAGE, 1, DAMAGE_STEPS)
        entries = {heading: self._entry(place, asked) for place, heading in columns.items()}
        return Filled(identifier, entries, damage)

    def _entry(self, column: int, asked: Sequence[Question]) -> Entry:
        is_unscorable = name_key(self.sheet.cell(self._row(rows.FINISHED), column)) == CANNOT
        is_finished = is_unscorable or bool(self._value(rows.FINISHED, column, STEPS["binary"]))
        values = {q.title: self._value(q.title, column, STEPS[q.answer]) for q in asked}
        given = {t: value or 0.0 for t, value in values.items() if is_finished or value is not None}
        return Entry(
            {} if is_unscorable else given,
            is_finished,
            is_unscorable,
            bool(self._value(rows.POOR_IMAGE, column, STEPS["binary"])),
            self.sheet.cell(self._row(rows.NOTES), column),
        )

    def _value(self, title: str, column: int, steps: Sequence[float]) -> float | None:
        if not (text := name_key(self.sheet.cell(row := self._row(title), column))):
            return None
        is_binary = steps == STEPS["binary"]
        digits = text.removesuffix("%").strip() if steps == STEPS["percent"] else text
        value = float(digits.replace(",", ".")) if _NUMBER.fullmatch(digits) else None
        if (value := _WORDS.get(text, value) if is_binary else value) not in steps:
            choices = "yes or no" if is_binary else "; ".join(f"{step:g}" for step in steps)
            raise InputError(f"{self._cell(row, column)} ({title}) must be empty, or {choices}.")
        return value

    def _row(self, title: str) -> int:
        if len(found := self.places.get(name_key(title), ())) != 1:
            raise InputError(f"{self.name} needs exactly one row {title!r}.")
        return found[0]

    def _cell(self, row: int, column: int) -> str:
        return f"Cell {get_column_letter(column + 1)}{row} of {self.name}"
