"""Which columns of a table name the item, and whose ratings of what the others hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from histoloop.core.columns import CHARACTERISTIC, ITEM, RATER, ROUND, VALUE
from histoloop.core.errors import InputError, quoted
from histoloop.formats.tables.headed import Headed
from histoloop.formats.tables.headings import (
    ASIDE,
    STRATUM,
    is_rater_name,
    plain,
    role_of,
    without_name,
    without_round,
)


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


def find_columns(table: Headed, hints: Hints) -> Columns:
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
    if len(facts) and len(items) > 1 and not hints.items:
        # A column that numbers the rows would make each rating an item of its own.
        items = [own for own in items if cells[own].duplicated().any()] or items
    if not cluster and len(items) > 1:
        coarsest = min(items, key=lambda own: cells[own].nunique())
        is_nested = cells[coarsest].nunique() < len(cells[items].drop_duplicates())
        # Glomerulus 1 is in every biopsy, so where names are reused, the first column holds.
        is_reused = all(cells[own].nunique() < len(cells[items].drop_duplicates()) for own in items)
        cluster = items[0] if is_reused else coarsest if is_nested else None
    used = [*items, *facts.values(), *having(STRATUM), *values, cluster]
    unused = [own for own in having(*roles.values()) if own not in used]
    return Columns(items, facts, having(STRATUM), cluster, values, unused)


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
    if not any(without_name(own, names) for own in bare):
        names = _crossed(place, bare)
    found = {}
    for heading, (rest, round_) in split.items():
        name, rater = without_name(rest, names) or ("", rest or RATER)
        if rater and role_of(rater) != ASIDE and (name or not names):
            facts = {RATER: rater, CHARACTERISTIC: name, ROUND: round_}
            found[heading] = {role: own for role, own in facts.items() if own}
    return found


def _crossed(place: str, headings: Sequence[str]) -> list[str]:
    """The characteristics in headings such as `ti A`, `ti B`, `ci A` and `ci B`."""
    for form in (r"(.+?): (.+)", r"(.+?)[\W_]+(.+?)\W*", r"(.+)[\W_]+([^\W_]+)\W*"):
        parts = [match for own in headings if (match := re.fullmatch(form, own))]
        left, right = (list(dict.fromkeys(one[side] for one in parts)) for side in (1, 2))
        if min(len(left), len(right)) > 1 and len(parts) > max(len(left), len(right)) + 1:
            return right if are_raters(place, left, right, ()) else left
    return []


def are_raters(
    place: str, first: Sequence[str], second: Sequence[str], names: Sequence[str]
) -> bool:
    """Whether the first names are the raters and the second the characteristics, or the reverse."""
    known = set(map(plain, names))
    named = [bool(known.intersection(map(plain, own))) for own in (second, first)]
    telling = [all(map(is_rater_name, own)) for own in (first, second)]
    for signs in (named, telling):
        is_numbered = all(map(str.isdecimal, second)) and signs is telling
        if signs[0] != signs[1] and not is_numbered:
            return signs[0]
    raise InputError(
        f"In {place}, are {quoted(first, most=4)} the raters, or {quoted(second, most=4)}? Name "
        "what was rated with --characteristics. Head a repeat as in 'Anna round 2'."
    )
