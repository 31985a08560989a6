"""A table whose columns are known by name."""

from collections.abc import Collection
from pathlib import Path

from histoloop.core.errors import InputError, quoted
from histoloop.formats.tables.labels import column_key
from histoloop.formats.tables.sheets import read_sheets


def read_keyed(path: Path, needed: Collection[str]) -> dict[int, dict[str, str]]:
    """The rows below the needed headings, by their numbers, each by its `column_key`s."""
    wanted = set(map(column_key, needed))
    for sheet in read_sheets(path):
        for top, cells in sheet.rows.items():
            if wanted <= set(keys := [column_key(cell) for cell in cells]):
                if row := sheet.open_quote_row:
                    raise InputError(f"Row {row} of {path} opens a quote and never closes it.")
                if twice := [key for key in sorted(wanted) if keys.count(key) > 1]:
                    raise InputError(f"{path} has more than one column called {twice[0]!r}.")
                return {
                    row: {key: sheet.cell(row, place) for place, key in enumerate(keys)}
                    for row, own in sheet.rows.items()
                    if row > top and own != cells
                }
    raise InputError(f"{path} needs the columns {quoted(needed)}.")
