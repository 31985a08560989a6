"""Sorting a slide's layers into models' runs and people's drawings.

A file keeps a run together with its corrections and its review. On a server each layer stands
alone, so what belongs to a run follows from what was there when the run was stored.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from shapely import Geometry

from histoloop.core.layers import REVIEWED, Layer, Shape
from histoloop.store.drawing import EVERYWHERE, as_outlines, class_keys, take_reviews
from histoloop.store.provenance import (
    are_untouched,
    is_model_output,
    removed_finds,
    shape_digests,
    stamp_in,
)
from histoloop.store.strays import split_strays

# Keys of a run's stamp. The first lists the regions that were there before it, and so do not vouch
# for it. The second lists the layers and reviews that say nothing without some run.
_EARLIER_REVIEWS, _RUN_BOUND = "earlier_reviews", "run_bound"


@dataclass(frozen=True)
class Stored:
    """One annotation on the server."""

    id: str
    version: int
    created: datetime
    updated: datetime
    creator: str
    editor: str
    layer: Layer
    has_labels: bool
    fetch: "Callable[[], Stored] | None" = None
    """Set if the layer is raw output whose outlines were left on the server."""

    def whole(self) -> "Stored":
        return self.fetch() if self.fetch else self

    @property
    def name(self) -> str:
        """Unlike the id, this survives copying the slide's item."""
        return self.created.isoformat()

    def stamp_list(self, key: str) -> list[str]:
        names = stamp_in(self.layer.attributes).get(key)
        return list(map(str, names)) if isinstance(names, list) else []

    def is_as_made(self) -> bool:
        """A copy of an edited layer has never been updated, so the content must agree too."""
        if self.fetch:
            return True
        if self.created != self.updated or self.has_labels:
            return False
        finds = stamp_in(self.layer.attributes).get("finds")
        if not isinstance(finds, dict) or finds.get("class") != self.layer.name:
            return False
        try:
            return all(are_untouched(self.layer.shapes)) and not removed_finds(self.layer)
        except ValueError:
            return False


@dataclass(frozen=True)
class Review:
    name: str
    """It changes when a region is redrawn."""
    area: Geometry
    entry: Stored


@dataclass
class StoredRun:
    own: list[Stored]
    added: list[Stored] = field(default_factory=list)
    """Layers that people made afterwards for the same classes: its misses, not a whole drawing."""
    reviews: list[Review] = field(default_factory=list)

    @property
    def created(self) -> datetime:
        return min(entry.created for entry in self.own)

    @cached_property
    def classes(self) -> set[str]:
        return {key for entry in self.own for key in class_keys(entry.layer)}

    def is_edited(self) -> bool:
        return bool(self.added) or not all(entry.is_as_made() for entry in self.own)

    def was_there_for(self, review: Review) -> bool:
        if review.area is EVERYWHERE:
            return review.entry.created >= self.created
        # The list lacks a layer that the run's user could not see; the time, an added region.
        earlier = self.own[0].stamp_list(_EARLIER_REVIEWS)
        return review.entry.updated >= self.created and review.name not in earlier


class SortedLayers:
    """`drawn` holds people's own drawings. Of the `runs`, the one that people mean comes first."""

    def __init__(self, entries: Sequence[Stored]) -> None:
        entries = list(
            _with_strays_apart([replace(e, layer=as_outlines(e.layer)) for e in entries])
        )
        self._reviews = [review for entry in entries for review in _reviews_in(entry)]
        self._bound = {name for entry in entries for name in entry.stamp_list(_RUN_BOUND)}
        by_id: dict[str, StoredRun] = {}
        people = []
        for entry in entries:
            if is_model_output(entry.layer):
                by_id.setdefault(_run_id(entry), StoredRun([])).own.append(entry)
            else:
                people.append(entry)
        runs = sorted(by_id.values(), key=lambda run: run.created, reverse=True)

        self.drawn: list[Stored] = []
        for entry in people:
            self._home(entry, runs).append(entry)
        for run in runs:
            run.reviews = list(filter(run.was_there_for, self._reviews))

        # A colleague's run does not show in an open viewer, so people may never have seen it.
        workers = {e.editor for e in entries if e.created != e.updated}
        workers |= {entry.creator for entry in people}
        self.runs = sorted(
            runs,
            key=lambda run: (
                run.own[0].creator in workers or run.is_edited(),
                max(entry.updated for entry in run.own + run.added),
            ),
            reverse=True,
        )

    def facts_for_a_new_run(self) -> dict[str, list[str]]:
        """With these, old runs can be deleted without their corrections passing for a drawing."""
        bound = {part.name for run in self.runs for part in run.added}
        bound |= {review.name for run in self.runs for review in run.reviews}
        bound |= {e.name for e in self.drawn if not e.layer.shapes and class_keys(e.layer)}
        return {
            _EARLIER_REVIEWS: sorted({review.name for review in self._reviews}),
            _RUN_BOUND: sorted(bound | self._bound),
        }

    def annotation_sets(self, slide: str) -> dict[str, list[Layer]]:
        sets = {slide: _layers(self.drawn, list(filter(self._is_of_drawing, self._reviews)))}
        for run in self.runs:
            sets[f"{slide} (run {_run_id(run.own[0])})"] = _layers(run.own + run.added, run.reviews)
        return sets

    def _home(self, entry: Stored, newest_first: Sequence[StoredRun]) -> list[Stored]:
        keys = class_keys(entry.layer)
        runs = [run for run in newest_first if keys & run.classes]
        earlier = [run for run in runs if run.created < entry.created]
        if not earlier and entry.layer.shapes and entry.name in self._bound:
            earlier = runs[-1:]
        return earlier[0].added if earlier else self.drawn

    def _is_of_drawing(self, review: Review) -> bool:
        """A region drawn to check a run does not cut an earlier drawing of its classes down."""
        runs = [run for run in self.runs if run.was_there_for(review)]
        if not runs:
            return review.name not in self._bound
        drawn = {key for entry in self.drawn for key in class_keys(entry.layer)}
        return review.area is EVERYWHERE or not any(drawn & run.classes for run in runs)


def _with_strays_apart(entries: Sequence[Stored]) -> Iterator[Stored]:
    for entry, (layer, strays) in zip(
        entries, split_strays([e.layer for e in entries]), strict=True
    ):
        yield replace(entry, layer=layer)
        if strays:
            yield replace(entry, layer=strays, created=entry.updated)


def _reviews_in(entry: Stored) -> list[Review]:
    areas = take_reviews([entry.layer])[0] or []
    names = shape_digests([Shape(area) for area in areas])
    return [
        Review(entry.name if area is EVERYWHERE else name, area, entry)
        for name, area in zip(names, areas, strict=True)
    ]


def _run_id(entry: Stored) -> str:
    return str(stamp_in(entry.layer.attributes).get("run", entry.id))


def _layers(entries: Sequence[Stored], reviews: Sequence[Review]) -> list[Layer]:
    _, layers = take_reviews([entry.layer for entry in entries])
    regions = Layer(REVIEWED, tuple(Shape(review.area) for review in reviews))
    return [*layers, regions] if reviews else layers
