"""Sorting a slide's layers into models' runs and people's drawings.

A file keeps a run together with its corrections and its review. On a server each layer stands
alone, so what belongs to a run follows from what was there when the run was stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from shapely import Geometry

from histoloop.core.layers import DOUBTS, REVIEWED, Layer, Shape, name_key
from histoloop.store.drawing import EVERYWHERE, class_of, take_reviews
from histoloop.store.provenance import (
    are_untouched,
    is_model_output,
    removed_finds,
    shape_digests,
    stamp_in,
)

EARLIER_REVIEWS = "earlier_reviews"
"""The key, in a run's stamp, of the reviews that were there before it and do not vouch for it."""


@dataclass(frozen=True)
class Stored:
    """One annotation on the server."""

    id: str
    version: int
    created: datetime
    updated: datetime
    layer: Layer
    has_labels: bool

    def reviews(self) -> dict[str, Geometry]:
        """Its reviewed areas, by a name that changes when a region is redrawn."""
        areas = take_reviews([self.layer])[0] or []
        names = shape_digests([Shape(area) for area in areas])
        return {
            self.created.isoformat() if area is EVERYWHERE else name: area
            for name, area in zip(names, areas, strict=True)
        }

    def class_keys(self) -> set[str]:
        names = {class_of(shape, self.layer) for shape in self.layer.shapes}
        return set(map(name_key, names | {self.layer.name})) - {DOUBTS, REVIEWED}

    def is_as_made(self) -> bool:
        """A copy of an edited layer has never been updated, so the content must agree too."""
        if self.created != self.updated or self.has_labels:
            return False
        finds = stamp_in(self.layer.attributes).get("finds")
        if not isinstance(finds, dict) or finds.get("class") != self.layer.name:
            return False
        try:
            return all(are_untouched(self.layer.shapes)) and not removed_finds(self.layer)
        except ValueError:
            return False


@dataclass
class StoredRun:
    own: list[Stored]
    added: list[Stored] = field(default_factory=list)
    """Layers that people made afterwards for the same classes: its misses, not a whole drawing."""
    reviews: list[Geometry] = field(default_factory=list)

    @property
    def created(self) -> datetime:
        return min(entry.created for entry in self.own)

    @property
    def last_worked_on(self) -> datetime:
        return max(entry.updated for entry in self.own + self.added)

    def holds_work(self) -> bool:
        return bool(self.added or self.reviews) or not all(e.is_as_made() for e in self.own)


def sort_into_runs(entries: Sequence[Stored]) -> tuple[list[Stored], list[StoredRun]]:
    """People's own drawings, and the runs, of which the one last worked on comes first."""
    by_id: dict[str, StoredRun] = {}
    for entry in entries:
        if is_model_output(entry.layer):
            name = str(stamp_in(entry.layer.attributes).get("run", entry.id))
            by_id.setdefault(name, StoredRun([])).own.append(entry)
    runs = sorted(by_id.values(), key=lambda run: run.created, reverse=True)
    classes = [set().union(*(entry.class_keys() for entry in run.own)) for run in runs]

    drawn: list[Stored] = []
    for entry in entries:
        if not is_model_output(entry.layer):
            keys = entry.class_keys()
            homes = (
                run.added
                for run, own in zip(runs, classes, strict=True)
                if run.created < entry.created and keys & own
            )
            next(homes, drawn).append(entry)

    reviews = all_reviews(entries)
    for run in runs:
        # Without this list, the layer was made elsewhere, and any review may be older than it.
        earlier = stamp_in(run.own[0].layer.attributes).get(EARLIER_REVIEWS)
        if not isinstance(earlier, list):
            earlier = list(all_reviews([e for e in entries if e.updated < run.created]))
        run.reviews = [area for name, area in reviews.items() if name not in earlier]
    return drawn, sorted(runs, key=lambda run: run.last_worked_on, reverse=True)


def all_reviews(entries: Sequence[Stored]) -> dict[str, Geometry]:
    return {name: area for entry in entries for name, area in entry.reviews().items()}


def annotation_sets(slide: str, entries: Sequence[Stored]) -> dict[str, list[Layer]]:
    """A review applies to the runs that were there to be seen, and to people's own drawings."""
    drawn, runs = sort_into_runs(entries)
    sets = {slide: _layers(drawn, list(all_reviews(entries).values()))}
    for run in runs:
        name = stamp_in(run.own[0].layer.attributes).get("run", run.own[0].id)
        sets[f"{slide} (run {name})"] = _layers(run.own + run.added, run.reviews)
    return sets


def _layers(entries: Sequence[Stored], reviews: Sequence[Geometry]) -> list[Layer]:
    _, layers = take_reviews([entry.layer for entry in entries])
    return [*layers, Layer(REVIEWED, tuple(map(Shape, reviews)))] if reviews else layers
