"""From outlined slides to what training takes, refusing what it could not learn from."""

from collections.abc import Sequence
from functools import partial

from histoloop.core.errors import InputError, quoted
from histoloop.core.layers import name_key
from histoloop.jobs.options import (
    Location,
    Scale,
    facts,
)
from histoloop.jobs.outlined import Outlined
from histoloop.store.trust import HOW_TO_REVIEW
from histoloop.training.example import Example


def examples_of(
    outlined: Outlined, scale: Scale, key: str, table: Location | None
) -> list[Example]:
    cases = [slide.case for slide in outlined.slides]
    patients = facts(cases, key, table)
    # An unlisted slide could put one patient on both sides of the split.
    if (table or patients) and (unlisted := [c.name for c in cases if c.name not in patients]):
        listing = "The table" if table else "The metadata"
        raise InputError(f"{listing} gives no {key!r} for {quoted(unlisted)}.")
    return [
        Example(
            slide.case.name,
            slide.case.fingerprint(),
            name_key(patients.get(slide.case.name, slide.case.name)),
            slide.pixel_size,
            slide.truth,
            partial(scale.open, slide.case),
            slide.case.release,
        )
        for slide in outlined.slides
    ]


def learnable(classes: Sequence[str], examples: Sequence[Example], *, every: bool) -> list[str]:
    """The classes that have outlines and background to learn from."""
    taught = [name for name in classes if any(e.objects.get(name) for e in examples)]
    complete = [name for name in taught if any(name in e.truth.outlines for e in examples)]
    is_anywhere_complete = any(example.truth.region.area for example in examples)
    if complete and not is_anywhere_complete:
        raise InputError(f"No place is reviewed for all of {quoted(complete)}; {HOW_TO_REVIEW}.")
    if taught != complete or not is_anywhere_complete:
        raise InputError(
            f"For {quoted([n for n in classes if n not in complete])} there are only single "
            f"corrections, which show too little background to train on; {HOW_TO_REVIEW}."
        )
    if not taught or (every and len(taught) < len(classes)):
        raise InputError(
            f"The layer {quoted(n for n in classes if n not in taught)} has no outlined area to "
            "learn from. Points, lines, and outlines that are ignored or outside the reviewed "
            "regions do not count."
        )
    return taught
