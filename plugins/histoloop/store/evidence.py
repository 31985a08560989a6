"""What all of a slide's drawings together say about one class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.geometry import as_area, merged, middles, overlaps, shared_areas
from histoloop.core.layers import Shape
from histoloop.core.truth import Fate, Lesson
from histoloop.store.provenance import STAMP

# Whoever corrects an outline has looked this far around it, as a share of its radius.
_SEEN_AROUND = 0.3
_SAME_OBJECT_IOU = 0.5
# A careful person overlooks up to this share of the objects.
_MOST_MISSED = 0.25


@dataclass
class Evidence:
    """People's outlines go in first, the latest first. Then the models' own."""

    drawn: list[Shape] = field(default_factory=list)
    edits: list[Geometry] = field(default_factory=list)
    """The drawn outlines that correct a run, or add to it."""
    samples: list[Geometry] = field(default_factory=list)
    """The outlines of a drawing that has proved incomplete. Each still counts by itself."""
    removed: list[Geometry] = field(default_factory=list)
    accepted: list[Geometry] = field(default_factory=list)
    unreviewed: list[Geometry] = field(default_factory=list)
    reviewed: Geometry = field(default_factory=shapely.Polygon)
    is_assumed_complete: bool = False

    @property
    def outlines(self) -> list[Geometry]:
        return [shape.geometry for shape in self.drawn] + self.accepted

    def add_drawn(self, shapes: Sequence[Shape], *, are_edits: bool) -> None:
        again = repeats([shape.geometry for shape in shapes], self.outlines)
        fresh = [shape for index, shape in enumerate(shapes) if index not in again]
        self.drawn += fresh
        if are_edits:
            self.edits += [shape.geometry for shape in fresh]

    def add_found(
        self, finds: Sequence[Geometry], reviewed: Geometry, drawn_otherwise: Sequence[Geometry]
    ) -> None:
        """Accept the finds in a run's reviewed area, unless a person drew or deleted the same."""
        fresh = shapely.difference(reviewed, self.reviewed)
        shapely.prepare(fresh)
        again = replaced(finds, self.outlines) | matches(finds, [*drawn_otherwise, *self.removed])
        for index, find in enumerate(finds):
            if index not in again:
                (self.accepted if overlaps(fresh, find) else self.unreviewed).append(find)
        self.add_review(reviewed)

    def add_review(self, area: Geometry) -> None:
        self.reviewed = as_area(shapely.union(self.reviewed, area))

    def assume_complete(self, by_hand: Sequence[Shape]) -> None:
        """Take a drawing for the whole slide's, unless later work shows that it lacked much."""
        lacking = len(self.outlines) - len(by_hand)
        self.is_assumed_complete = lacking <= max(1, _MOST_MISSED * len(by_hand))
        if not self.is_assumed_complete:
            self.samples = [shape.geometry for shape in by_hand]

    def complete(self, usable: Geometry) -> Geometry:
        """Where every object of the class is outlined."""
        return usable if self.is_assumed_complete else as_area(self.reviewed & usable)

    def lesson(self, usable: Geometry) -> Lesson:
        edits = np.array(self.edits + self.samples, dtype=object)
        margins = _SEEN_AROUND * 2 * shapely.area(edits) / shapely.length(edits)
        seen = merged([*shapely.buffer(edits, margins, quad_segs=2), *self.removed])
        # A find that stands beside a correction has not been judged by it.
        near = shapely.STRtree(self.unreviewed).query(seen, "intersects")
        unjudged = merged([self.unreviewed[index] for index in near]) - merged(list(edits))
        spots = as_area(as_area(seen - unjudged) & usable)
        complete = self.complete(usable)
        assumed = usable - self.reviewed - spots if self.is_assumed_complete else shapely.Polygon()
        return Lesson(
            tuple(self.outlines),
            complete if self.is_assumed_complete else as_area(complete | spots),
            as_area(assumed),
            tuple(area for area in (*self.edits, *self.removed) if overlaps(usable, area)),
            spots,
        )

    def fates(self, lesson: Lesson, outlined: Sequence[Geometry]) -> Counter[Fate]:
        """A removed find was corrected if any class now has an outline in its place."""
        shapely.prepare(lesson.area)
        used = [shape for shape in self.drawn if overlaps(lesson.area, shape.geometry)]
        redrawn = repeats([shape.geometry for shape in used], self.removed)
        # The viewer's brush and cut tools make a new element, without the model's stamp.
        corrected = sum(STAMP in s.properties or i in redrawn for i, s in enumerate(used))
        accepted = sum(overlaps(lesson.area, area) for area in self.accepted)
        removed = [area for area in self.removed if overlaps(lesson.area, area)]
        unused = len(self.outlines) - len(used) - accepted + len(self.unreviewed)
        return Counter(
            {
                "drawn": len(used) - corrected,
                "corrected": corrected,
                "accepted": accepted,
                "deleted": len(removed) - len(repeats(removed, outlined)),
                "not used": unused,
            }
        )


def repeats(areas: Sequence[Geometry], others: Sequence[Geometry]) -> set[int]:
    """The indices of the areas whose middle lies in one of the others."""
    if not areas or not others:
        return set()
    tree = shapely.STRtree(middles(areas))
    return set(tree.query(others, "contains")[1].tolist())


def replaced(finds: Sequence[Geometry], outlines: Sequence[Geometry]) -> set[int]:
    """The indices of the finds that repeat an outline, or that several mostly cover."""
    again = repeats(finds, outlines)
    rest = np.array([index for index in range(len(finds)) if index not in again], np.intp)
    if not outlines or not len(rest):
        return again
    areas = np.array(finds, dtype=object)[rest]
    own, _, shared = shared_areas(areas, np.array(outlines, dtype=object))
    return again | set(rest[np.bincount(own, shared, len(rest)) > shapely.area(areas) / 2].tolist())


def matches(areas: Sequence[Geometry], others: Sequence[Geometry]) -> set[int]:
    """The indices of the areas that are much the same as one of the others, not merely in it."""
    if not areas or not others:
        return set()
    ours, theirs = np.array(areas, dtype=object), np.array(others, dtype=object)
    own, other = shapely.STRtree(theirs).query(ours)
    sizes = np.array([shapely.area(ours)[own], shapely.area(theirs)[other]])
    # Their sizes settle most pairs: overlaying every cell with a whole cortex would take hours.
    alike = sizes.min(axis=0) > _SAME_OBJECT_IOU * sizes.max(axis=0)
    shared = shapely.area(shapely.intersection(ours[own[alike]], theirs[other[alike]]))
    union = sizes.sum(axis=0)[alike] - shared
    return set(own[alike][shared > _SAME_OBJECT_IOU * union].tolist())
