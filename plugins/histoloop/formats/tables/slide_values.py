"""A table with a row of measurements for each slide, as `banff` and `features` write it."""

from pathlib import Path

import pandas as pd

from histoloop.core.columns import ELEMENT_ID, FILENAME, ITEM
from histoloop.core.errors import InputError
from histoloop.core.files import check_size
from histoloop.formats.tables.headed import Headed, read_headed
from histoloop.formats.tables.headings import is_individual, role_of
from histoloop.formats.tables.numbers import read_numbers


def read_slide_values(path: Path) -> pd.DataFrame:
    """The cells as text, indexed by slide. An empty one has no value."""
    tables = [_parquet(path)] if path.suffix.lower() == ".parquet" else read_headed(path)
    summaries = [table for table in tables if ELEMENT_ID not in table.cells]
    if not summaries:
        raise InputError(
            f"{path} has a row for each object. Give the table with a row for each slide, which "
            "is beside it and has '.slides' in its name."
        )
    table = next((own for own in summaries if own.sheet == "slides"), summaries[0])
    named = [own for own in table.cells if role_of(own) == ITEM and not is_individual(own)]
    column = table.column(FILENAME) or table.column("slide") or [*named, *table.cells][0]
    cells = table.cells[table.cells[column] != ""]
    if len(twice := cells[cells[column].duplicated()]):
        name, row = twice[column].iloc[0], twice.index[0]
        raise InputError(f"Row {row} of {table.place} repeats the slide {name!r}.")
    return cells.set_index(column)


def numbers_in(values: pd.DataFrame, column: str, where: str) -> "pd.Series[float]":
    cells = values[column]
    numbers = read_numbers(cells, f"the column {column!r} of {where}")
    if len(odd := cells[(cells != "") & ~cells.isin(numbers)]):
        raise InputError(
            f"In {where}, {column!r} of {odd.index[0]} is {odd.iloc[0]!r}, which is not a number."
        )
    return cells.map(numbers).astype(float)


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("str").fillna("").replace(["inf", "-inf"], "")


def _parquet(path: Path) -> Headed:
    check_size(path, limit_mib=64)
    try:
        return Headed(str(path), "", as_text(pd.read_parquet(path)))
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot read {path} ({error}).") from error
