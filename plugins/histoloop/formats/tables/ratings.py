"""Ratings as people keep them, long or wide, turned into a row for each rating."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from histoloop.core.columns import CHARACTERISTIC, CLUSTER, ITEM, RATER, ROUND, UNNAMED, VALUE
from histoloop.core.errors import InputError, quoted
from histoloop.core.layers import name_key
from histoloop.formats.tables.headed import Headed, read_headed
from histoloop.formats.tables.headings import plain, role_of, without_round
from histoloop.formats.tables.rating_columns import (
    Columns,
    Hints,
    are_raters,
    find_columns,
    wide_headings,
)

PLACE, ROW = "\tplace", "\trow"
"""Where a rating stands, for messages. No heading has a tab, so no stratum has these names."""
MOST_RATINGS = 2_000_000

_MOST_UNNAMED_ROUNDS, _MOST_COUNTED = 3, 200


@dataclass
class Ratings:
    rows: pd.DataFrame
    """A row for each rating, all as text."""
    strata: list[str] = field(default_factory=list)
    anonymous: bool = False
    """Whether raters are only numbered within each item."""
    notes: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    """The headings of a table of counts."""


def read_ratings(path: Path, hints: Hints, *, counts: bool | None = None) -> Ratings:
    """`counts` says whether the cells are numbers of raters. By default, rows of one sum are."""
    tables, skipped = _with_ratings(read_headed(path))
    layouts = [(table, find_columns(table, hints, is_alone=len(tables) == 1)) for table in tables]
    if counts or (counts is None and len(tables) == 1 and _look_like_counts(*layouts[0])):
        return _counted(*layouts[0])
    sheets = [table.sheet for table in tables] if len(tables) > 1 else []
    parts = [_melted(table, columns, hints, sheets) for table, columns in layouts]
    rows = pd.concat(parts, ignore_index=True)
    if not len(rows) or len(rows) > MOST_RATINGS:
        raise InputError(f"{path} holds {len(rows):,} ratings. It needs 1 to {MOST_RATINGS:,}.")
    raters = [columns.facts.get(RATER, "") for _, columns in layouts]
    found = Ratings(
        rows,
        strata=list(
            dict.fromkeys(_stratum(own) for _, columns in layouts for own in columns.strata)
        ),
        anonymous=RATER not in rows or any(plain(own).endswith("slot") for own in raters),
    )
    unused = list(dict.fromkeys(own for _, columns in layouts for own in columns.unused))
    for kind, names in (("sheets", skipped), ("columns", unused)):
        found.notes += [f"These {kind} were not taken for ratings: {quoted(names)}."] * bool(names)
    return tidied(found)


def tidied(found: Ratings) -> Ratings:
    """One spelling for each name, and one rating for each item, rater and round."""
    rows = found.rows
    for column, default in {CHARACTERISTIC: UNNAMED, RATER: "", ROUND: ""}.items():
        rows[column] = rows[column].fillna(default) if column in rows else default
    for column in {ITEM, RATER, CHARACTERISTIC, ROUND, CLUSTER, *found.strata} & set(rows):
        first: dict[str, str] = {}
        names = {n: first.setdefault(name_key(n), n) for n in rows[column].dropna().unique() if n}
        rows[column] = rows[column].map(names).astype("str")
    needed = [ITEM] if found.anonymous else [ITEM, RATER]
    for column in needed:
        if len(nameless := rows[rows[column].isna()]):
            raise InputError(f"{place_of(nameless.iloc[0])} has a rating but names no {column}.")
    rows[CHARACTERISTIC] = rows[CHARACTERISTIC].fillna(UNNAMED)
    has_rounds, rows[ROUND] = rows[ROUND].notna().any(), rows[ROUND].fillna("1")
    if found.anonymous:
        rows[RATER] = (rows.groupby([ITEM, CHARACTERISTIC, ROUND]).cumcount() + 1).astype("str")
    else:
        _settle_repeats(found, has_rounds=has_rounds)
    return found


def place_of(row: "pd.Series[str]") -> str:
    return f"Row {row[ROW]} of {row[PLACE]}" if row[ROW] else str(row[PLACE])


def _settle_repeats(found: Ratings, *, has_rounds: bool) -> None:
    keys = [ITEM, RATER, CHARACTERISTIC, ROUND]
    rows = found.rows = found.rows.drop_duplicates([*keys, VALUE]) if has_rounds else found.rows
    earlier = rows.groupby(keys).cumcount()
    if not earlier.any():
        return
    row = rows[earlier > 0].iloc[0]
    fact = f"{place_of(row)} has {row[RATER]} rate {row[ITEM]!r} again"
    if has_rounds or earlier.max() >= _MOST_UNNAMED_ROUNDS or not row[ROW]:
        raise InputError(
            f"{fact}. Give each repeat a round of its own, or name all the columns that tell the "
            "items apart with --item-columns."
        )
    found.rows = rows.assign(**{ROUND: (earlier + 1).astype("str")})
    found.notes.append(f"{fact}. Such repeats ({(earlier > 0).sum()}) count as later rounds.")


def _with_ratings(tables: list[Headed]) -> tuple[list[Headed], list[str]]:
    """A sheet of ratings starts as the fullest does. Instructions and keys do not."""
    if len(tables) == 1:
        return tables, []
    fullest = max(tables, key=lambda table: int(table.cells.map(len).isin((1, 2)).sum().sum()))
    first = plain(next(iter(fullest.cells)))
    kept = [table for table in tables if first in map(plain, table.cells)]
    return kept, [table.sheet for table in tables if first not in map(plain, table.cells)]


def _stratum(heading: str) -> str:
    key = name_key(heading)
    return f"{key} " if key in (ITEM, RATER, VALUE, CHARACTERISTIC, ROUND, CLUSTER) else key


def _row_facts(table: Headed, columns: Columns) -> pd.DataFrame:
    cells = table.cells
    facts = pd.DataFrame({role: cells[own] for role, own in columns.facts.items()}, cells.index)
    facts[PLACE], facts[ROW] = table.place, cells.index
    names = [cells[own] for own in columns.items] or ["row " + facts[ROW].astype("str")]
    facts[ITEM] = names[0].str.cat(names[1:], " / ") if len(names) > 1 else names[0]
    facts[ITEM] = facts[ITEM].where(np.all([name != "" for name in names], axis=0), "")
    if columns.cluster:
        facts[CLUSTER] = cells[columns.cluster]
    return facts.assign(**{_stratum(own): cells[own] for own in columns.strata})


def _melted(table: Headed, columns: Columns, hints: Hints, sheets: Sequence[str]) -> pd.DataFrame:
    if not columns.values:
        raise InputError(f"{table.place} has no ratings beside {quoted(table.cells)}.")
    if not any(map(role_of, table.cells)) and all(own[0].isdecimal() for own in columns.values):
        raise InputError(f"{table.place} needs a row of headings, such as 'slide, Anna, Ben'.")
    facts = _row_facts(table, columns)
    parts = [
        facts.assign(**stated, **{VALUE: table.cells[heading]})
        for heading, stated in _meanings(table, columns, hints, sheets).items()
    ]
    if not parts:
        raise InputError(f"No heading of {table.place} names a rater: {quoted(table.cells)}.")
    rows = pd.concat(parts)
    return rows[rows[VALUE] != ""]


def _meanings(
    table: Headed, columns: Columns, hints: Hints, sheets: Sequence[str]
) -> dict[str, dict[str, str]]:
    """What each column of values, and its sheet, says about its ratings."""
    values, names = columns.values, hints.characteristics
    sheet, round_ = without_round(table.sheet) if sheets else ("", "")
    stated = {ROUND: round_} if round_ else {}
    is_single = len(values) == 1 and role_of(values[0]) == VALUE
    if RATER in columns.facts and not columns.items:
        return {own: {ITEM: own, **stated} for own in values}
    if sheet and RATER not in columns.facts:
        others = [without_round(own)[0] for own in sheets]
        if is_single or are_raters(table.place, others, values, names):
            stated[RATER] = sheet
        else:
            stated[CHARACTERISTIC] = sheet
    elif sheet and is_single and CHARACTERISTIC not in columns.facts:
        is_rater = table.cells[columns.facts[RATER]].nunique() == 1
        stated |= {} if is_rater else {CHARACTERISTIC: sheet}
    if is_single and (CHARACTERISTIC in {*columns.facts, *stated} or not names):
        return {values[0]: stated}
    if is_single or RATER in {*columns.facts, *stated}:
        return {own: {CHARACTERISTIC: own, **stated} for own in values}
    own_names = () if CHARACTERISTIC in {*columns.facts, *stated} else names
    found = wide_headings(table.place, values, own_names)
    columns.unused.extend(own for own in values if own not in found)
    return {own: stated | facts for own, facts in found.items()}


def _look_like_counts(table: Headed, columns: Columns) -> bool:
    cells = table.cells[columns.values]
    if columns.facts or len(cells) < 8 or not cells.stack().str.fullmatch("[0-9]{1,3}").all():
        return False
    numbers = cells.astype(int)
    sums = numbers.sum(axis=1)
    is_varied = len(numbers.drop_duplicates()) > 2 and (numbers == 0).any(axis=None)
    return bool(sums.nunique() == 1 and is_varied and len(columns.values) > 1)


def _counted(table: Headed, columns: Columns) -> Ratings:
    cells = table.cells[columns.values].replace("", "0")
    if len(columns.values) < 2 or not cells.stack().str.fullmatch("[0-9]{1,3}").all():
        raise InputError(f"{table.place} needs a column for each category, of numbers of raters.")
    numbers, facts = cells.astype(int), _row_facts(table, columns)
    if (sums := numbers.sum(axis=1)).max() > _MOST_COUNTED or not 0 < sums.sum() <= MOST_RATINGS:
        raise InputError(f"{table.place} needs 1 to {_MOST_COUNTED} raters for an item.")
    parts = [facts.loc[facts.index.repeat(numbers[own])].assign(**{VALUE: own}) for own in cells]
    note = (
        f"The columns {quoted(cells)} were read as categories, and their cells as counts of raters."
    )
    rows = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    strata = [_stratum(own) for own in columns.strata]
    return tidied(Ratings(rows, strata, True, [note], columns.values))
