"""Measurements as data frames, with the user's labels beside them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from histoloop.core.columns import FILENAME
from histoloop.core.layers import name_key
from histoloop.formats.tables.labels import Labels, is_placeholder

# Zeros in front, or more digits than a float keeps, make an identifier.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+([eE][-+]?\d\d?)?)?", re.ASCII)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def slide_table(summaries: Mapping[str, Mapping[str, object]]) -> pd.DataFrame:
    """One row for each slide's summary."""
    return pd.DataFrame([{FILENAME: slide, **summary} for slide, summary in summaries.items()])


def records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain values, with None for what is missing."""
    return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))


def with_labels(frame: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    """Add the labels of each row's slide."""
    own = label_table(labels, taken=frame.columns)
    return frame.join(own, on=FILENAME) if len(own.columns) and FILENAME in frame else frame


def label_table(labels: Labels, *, taken: Iterable[str]) -> pd.DataFrame:
    """The labels, indexed by slide. A heading that is taken gets the ending ` (label)`."""
    used = set(map(name_key, taken))
    cells = [cell for column in labels.columns.values() for cell in column.values()]
    has_decimal_commas = any(map(_has_decimal_comma, cells))
    columns = {}
    for heading, values in labels.columns.items():
        while name_key(heading) in used:
            heading += " (label)"
        used.add(name_key(heading))
        numbers = _numbers(values, has_decimal_commas)
        own = pd.Series(numbers) if numbers else pd.Series(values, dtype="str")
        columns[heading] = own.convert_dtypes() if numbers else own
    return pd.DataFrame(columns)


def _has_decimal_comma(cell: str) -> bool:
    return "," in cell and bool(_NUMBER.fullmatch(cell)) and not _THOUSANDS.fullmatch(cell)


def _numbers(values: Mapping[str, str], has_decimal_commas: bool) -> dict[str, float]:
    """A column as numbers, or nothing if that would take a guess or lose a difference."""
    cells = {
        s: c.replace("\N{MINUS SIGN}", "-") for s, c in values.items() if not is_placeholder(c)
    }
    other_mark = "." if has_decimal_commas else ","
    for cell in cells.values():
        if not _NUMBER.fullmatch(cell) or (other_mark in cell and _THOUSANDS.fullmatch(cell)):
            return {}
    numbers = {slide: float(cell.replace(",", ".")) for slide, cell in cells.items()}
    # The animals 1.1 and 1.10 are two.
    return numbers if len(set(numbers.values())) == len(set(cells.values())) else {}
