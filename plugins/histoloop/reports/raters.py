"""The report on raters, and its pictures, which are chosen while the slides go by."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle

import numpy as np
import shapely
from shapely import Geometry

from histoloop.analysis.raters.results import RaterComparison, SlideResult
from histoloop.core.colours import Colour
from histoloop.core.readings import Reading, Verdict, Voted
from histoloop.reports.gallery import Worst
from histoloop.reports.pages import render
from histoloop.reports.pictures import Picture, picture, surroundings
from histoloop.slides.slide import Slide
from histoloop.store.case import Case
from histoloop.store.raters.consensus_layers import colour_of

_INKS: tuple[Colour, ...] = (
    *((0, 200, 255), (255, 200, 0), (0, 220, 60), (255, 50, 50), (60, 80, 255)),
    *((255, 0, 255), (255, 130, 0), (0, 130, 110), (150, 100, 40), (190, 255, 150)),
)
_MODEL_INK: Colour = (255, 255, 255)
_PLACES, _PER_SLIDE, _OVERVIEWS = 12, 4, 6


@dataclass
class RaterGallery:
    """One class's most disputed places, and the slides with the least agreement."""

    people: Collection[str]
    places: Worst = field(default_factory=partial(Worst, _PLACES))
    overviews: Worst = field(default_factory=partial(Worst, _OVERVIEWS))
    links: dict[Picture, str | None] = field(default_factory=dict)

    def ink(self, rater: str) -> Colour:
        return dict(zip(sorted(self.people, key=str.casefold), cycle(_INKS))).get(rater, _MODEL_INK)

    def consider(
        self,
        case: Case,
        slide: Slide,
        readings: Sequence[Reading],
        verdict: Verdict,
        result: SlideResult,
    ) -> None:
        voted = [*verdict.agreed, *verdict.disputed]
        if not voted:
            return
        split = (entry for entry in voted if entry.votes < entry.readers)
        for entry in heapq.nlargest(_PER_SLIDE, split, key=_discord):
            self.places.offer(_discord(entry), partial(self._place, case, slide, readings, entry))
        share = result.agreed / (result.agreed + result.disputed or 1)
        # One stray mark on an empty slide is no reason to show it.
        badness = (1 - share) * len(voted) / (len(voted) + 10)
        self.overviews.offer(badness, partial(self._overview, case, slide, voted, share))

    def _place(
        self, case: Case, slide: Slide, readings: Sequence[Reading], entry: Voted
    ) -> Picture:
        bounds = surroundings(
            entry.geometry.buffer(0 if entry.geometry.area else 15 / slide.pixel_size.mean)
        )
        view, spot = shapely.box(*bounds), entry.geometry.representative_point()
        near = [own.marks[shapely.STRtree(own.marks).query(view)] for own in readings]
        outlines = [
            (_visible(marks, bounds), self.ink(own.rater))
            for own, marks in zip(readings, near, strict=True)
        ]
        caption = f"{entry.votes} of {entry.readers} people, at x {spot.x:.0f}, y {spot.y:.0f}"
        show = picture(
            slide, bounds, drawn=[], found=[], caption=caption, side_px=285, others=outlines
        )
        self.links[show] = case.viewer_link(bounds)
        return show

    def _overview(self, case: Case, slide: Slide, voted: Sequence[Voted], share: float) -> Picture:
        shapes = np.array([entry.geometry for entry in voted], object)
        box = shapely.box(*shapely.total_bounds(shapes))
        bounds = (box.envelope.buffer(40 + box.length / 80) & shapely.box(*slide.extent())).bounds
        by_colour: dict[tuple[int, int], list[Geometry]] = {}
        for entry, shape in zip(voted, _visible(shapes, bounds, 120), strict=True):
            by_colour.setdefault((entry.votes, entry.readers), []).append(shape)
        outlines = [(own, colour_of(*votes)) for votes, own in sorted(by_colour.items())]
        caption = f"{share:.0%} of what anyone marked is in the consensus"
        show = picture(
            slide, bounds, drawn=[], found=[], caption=caption, side_px=600, others=outlines
        )
        self.links[show] = case.viewer_link(bounds)
        return show


def raters_page(result: RaterComparison, galleries: Mapping[str, RaterGallery]) -> bytes:
    return render("raters.html", result=result, galleries=galleries, colour_of=colour_of)


def _discord(entry: Voted) -> float:
    """An even split is the most disputed, and of those the largest."""
    share, area = entry.votes / entry.readers, entry.geometry.area
    return float(round(share * (1 - share), 3) + 1e-5 * np.log1p(area))


def _visible(marks: np.ndarray, bounds: Sequence[float], dots_across: int = 40) -> list[Geometry]:
    """Points as small rings."""
    radius, marks = max(bounds[2] - bounds[0], bounds[3] - bounds[1]) / dots_across, marks.copy()
    is_point = shapely.area(marks) == 0
    marks[is_point] = shapely.buffer(marks[is_point], radius, quad_segs=3)
    return list(marks)
