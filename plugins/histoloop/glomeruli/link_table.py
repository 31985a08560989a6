"""The table in which a person corrects the links: a row for each outline."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from histoloop.core.errors import InputError
from histoloop.formats.tables.labels import column_key
from histoloop.formats.tables.sheets import read_sheets
from histoloop.glomeruli.numbering import Label, label_of, mark_of
from histoloop.glomeruli.records import Biopsy

_HEADINGS = ("biopsy", "glomerulus", "slide", "piece", "x", "y", "set by", "mark")


def link_table(biopsies: Sequence[Biopsy]) -> pd.DataFrame:
    rows = [
        (
            *(biopsy.name, label_of(own), biopsy.slides[own.slide].name, own.piece + 1),
            *(round(own.x), round(own.y), "person" if own.is_set_by_hand else "proposal"),
            mark_of(own),
        )
        for biopsy in biopsies
        for own in sorted(biopsy.outlined(), key=lambda own: own.number or 0)
    ]
    return pd.DataFrame(rows, columns=_HEADINGS)


def read_labels(path: Path, name: str) -> list[Label]:
    for sheet in read_sheets(path):
        for top, cells in sheet.rows.items():
            if {"mark", "glomerulus"} <= set(headings := [column_key(cell) for cell in cells]):
                mark, text = headings.index("mark"), headings.index("glomerulus")
                return [
                    Label(sheet.cell(row, mark), sheet.cell(row, text), f"Row {row} of {name}")
                    for row in sheet.rows
                    if row > top and sheet.rows[row] != cells
                ]
    raise InputError(f"{name} needs the columns 'glomerulus' and 'mark', as links.xlsx had them.")
