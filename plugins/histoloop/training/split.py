"""Choosing the slides to hold out."""

from collections.abc import Sequence

import numpy as np

from histoloop.core.geometry import connected_groups
from histoloop.models.card import ModelCard, SlideRecord
from histoloop.training.example import Example

_TRIES = 100


def hold_out(
    examples: Sequence[Example],
    classes: Sequence[str],
    share: float,
    seed: int,
    parent: ModelCard | None,
) -> tuple[list[Example], list[Example]]:
    """Split into training and held-out slides, keeping each patient and each copy together.

    Of some seeded draws, take the one whose held-out share of each class is nearest to `share`.
    Every class stays in training, and a slide that an earlier model saw is not held out. Where
    that leaves no choice, nothing is held out.
    """
    groups = _groups(examples)
    counts = np.array(
        [[sum(len(e.objects.get(name, ())) for e in group) for name in classes] for group in groups]
    )
    unseen = [
        index
        for index, group in enumerate(groups)
        if counts[index].any()
        and not (parent and any(parent.has_trained_on(e.fingerprint) for e in group))
    ]
    size = min(len(unseen), max(1, round(share * len(groups)))) if share else 0
    generator = np.random.default_rng(seed)
    best, least = [], np.inf
    for _ in range(_TRIES if size else 0):
        draw = generator.choice(unseen, size, replace=False)
        shares = counts[draw].sum(axis=0) / counts.sum(axis=0)
        if shares.max() < 1 and (distance := np.abs(shares - share).sum()) < least:
            best, least = draw.tolist(), distance
    held = {example for index in best for example in groups[index]}
    return [e for e in examples if e not in held], [e for e in examples if e in held]


def slide_records(
    training: Sequence[Example], held_out: Sequence[Example], parent: ModelCard | None
) -> tuple[SlideRecord, ...]:
    """The card's list of slides, with those that the model knows through its parent."""
    records = [
        SlideRecord(
            name=example.name,
            fingerprint=example.fingerprint,
            role="held out" if example in held_out else "training",
            outlines={name: len(polygons) for name, polygons in example.objects.items()},
        )
        for example in (*training, *held_out)
    ]
    current = {example.fingerprint for example in training}
    for slide in parent.training.slides if parent and parent.training else ():
        if slide.role != "held out" and slide.fingerprint not in current:
            records.append(slide.model_copy(update={"role": "earlier training"}))
    return tuple(records)


def _groups(examples: Sequence[Example]) -> list[list[Example]]:
    first: dict[tuple[str, str], int] = {}
    links = [
        (index, first.setdefault(key, index))
        for index, example in enumerate(examples)
        for key in (("patient", example.patient), ("pixels", example.fingerprint))
    ]
    return [[examples[i] for i in group] for group in connected_groups(len(examples), links)]
