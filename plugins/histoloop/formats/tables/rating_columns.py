"""Which columns of a table name the item, and whose ratings of what the others hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from histoloop.core.columns import CHARACTERISTIC, ITEM, RATER, ROUND, VALUE
from histoloop.core.errors import InputError, quoted
from histoloop.formats.tables.headed import Headed
from histoloop.formats.tables.headings import (
    ASIDE,
    PEOPLE,
    STRATUM,
    is_rater_name,
    plain,
    role_of,
    without_name,
    without_round,
)

_HOLDERS = (PEOPLE, "case|biopsy|specimen|sample|accession", "slide|image|file|wsi|scan")
_OFTEN_RATED = {"ti", "ptc", "ci", "ct", "cg", "cv", "ifta", "grade", "stage", "fibrosis"}


@dataclass(frozen=True)
class Hints:
    """What the user has said about a table. All else is found by its headings."""

    characteristics: Sequence[str] = ()
    items: Sequence[str] = ()
    rater: str | None = None
    strata: Sequence[str] = ()
    cluster: str | None = None


@dataclass(frozen=True)
class Columns:
    items: list[str]
    """Together they name an item. With none, each row is one."""
    facts: dict[str, str]
    """The columns that hold a rating's rater, characteristic and round."""
    strata: list[str]
    cluster: str | None
    values: list[str]
    unused: list[str]


def find_columns(table: Headed, hints: Hints, *, is_alone: bool) -> Columns:
    """`is_alone` says that no other sheet has ratings."""
    cells = table.cells
    roles = {heading: role_of(heading) for heading in cells}
    named = {ITEM: hints.items, STRATUM: hints.strata, RATER: [hints.rater] if hints.rater else []}
    for role, wanted in named.items():
        if wanted:
            roles |= {heading: ASIDE for heading, own in roles.items() if own == role}
    roles |= {found: None for name in hints.characteristics if (found := table.column(name))}
    roles |= {table.needed(name): role for role, wanted in named.items() for name in wanted}
    cluster = table.needed(hints.cluster) if hints.cluster else None
    if cluster and roles[cluster] is None:
        roles[cluster] = ITEM

    def having(*wanted: str | None) -> list[str]:
        return [own for own, role in roles.items() if role in wanted and cells[own].ne("").any()]

    if not having(ITEM) and _names_rows(list(roles), roles):
        roles[next(iter(roles))] = ITEM
    facts = {role: own[0] for role in (RATER, CHARACTERISTIC, ROUND) if (own := having(role))}
    items, values = having(ITEM), having(None, VALUE)
    if len(marked := having(VALUE)) == 1 and (CHARACTERISTIC in facts or _is_bare(marked[0])):
        values = marked
    used = [*items, *facts.values(), *having(STRATUM), *values, cluster]
    unused = [own for own in having(*roles.values()) if own not in used]
    if not hints.items:
        # A column that numbers the rows would make each rating an item of its own.
        numbering = [own for own in items if plain(own) in ("id", "no") and cells[own].is_unique]
        items = [own for own in items if not facts or own not in numbering] or items
    count = len(cells[items].drop_duplicates())
    holders = (own for own in sorted(items, key=_size_rank) if cells[own].nunique() < count)
    cluster = cluster or next(holders, None)
    # Where one column tells the items apart, it names them. On another sheet, it might not.
    enough = [own for own in items if is_alone and cells[own].nunique() == count]
    return Columns(
        sorted(enough, key=_size_rank)[:1] or items, facts, having(STRATUM), cluster, values, unused
    )


def _size_rank(heading: str) -> int:
    """A patient holds biopsies, which hold slides, which hold all else."""
    words = plain(heading)
    return next((rank for rank, own in enumerate(_HOLDERS) if re.match(own, words)), len(_HOLDERS))


def _is_bare(heading: str) -> bool:
    """Beside `grade` there may be `stage`, but beside `value` nothing else is a rating."""
    return plain(heading) in (VALUE, "rating", "score")


def _names_rows(headings: list[str], roles: dict[str, str | None]) -> bool:
    """Whether the first column holds the items' names, and is not simply the first rater."""
    return roles[headings[0]] is None and not is_rater_name(headings[0])


def wide_headings(
    place: str, headings: Sequence[str], names: Sequence[str]
) -> dict[str, dict[str, str]]:
    """The rater of each heading, and its characteristic and round where it names them."""
    split = {heading: without_round(heading) for heading in headings}
    bare = list(dict.fromkeys(rest for rest, _ in split.values()))
    stated = [name for name in names if any(without_name(own, [name]) for own in bare)]
    try:
        names = [*stated, *_crossed(place, bare, stated)]
    except InputError:
        if not (names := stated):
            raise
    found = {}
    for heading, (rest, round_) in split.items():
        name, rater = without_name(rest, names) or ("", rest or RATER)
        if rater and role_of(rater) != ASIDE and (name or not names):
            facts = {RATER: rater, CHARACTERISTIC: name, ROUND: round_}
            found[heading] = {role: own for role, own in facts.items() if own}
    return found


def _crossed(place: str, headings: Sequence[str], names: Sequence[str]) -> list[str]:
    """The characteristics in headings such as `ti A`, `ti B`, `ci A` and `ci B`."""
    for form in (r"(.+?): (.+)", r"(.+?)[\W_]+(.+?)\W*", r"(.+)[\W_]+([^\W_]+)\W*"):
        parts = [match for own in headings if (match := re.fullmatch(form, own))]
        left, right = (list(dict.fromkeys(one[side] for one in parts)) for side in (1, 2))
        if min(len(left), len(right)) > 1 and len(parts) > max(len(left), len(right)) + 1:
            return right if are_raters(place, left, right, names) else left
    return []


def are_raters(
    place: str, first: Sequence[str], second: Sequence[str], names: Sequence[str]
) -> bool:
    """Whether the first names are the raters and the second the characteristics, or the reverse."""
    known, sides = set(map(plain, names)), (first, second)
    named, usual = (
        [bool(own & set(map(plain, side))) for side in sides[::-1]] for own in (known, _OFTEN_RATED)
    )
    # In `A 1` and `A 2`, the numbers may well be rounds.
    telling = [all(map(is_rater_name, side)) and not "".join(second).isdecimal() for side in sides]
    for is_first, is_second in (named, telling, usual):
        if is_first != is_second:
            return is_first
    raise InputError(
        f"In {place}, are {quoted(first, most=4)} the raters, or {quoted(second, most=4)}? Name "
        "what was rated with --characteristics. Head a repeat as in 'Anna round 2'."
    )
