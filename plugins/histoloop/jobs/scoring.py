"""Scoring a model on one slide, through the same flow that `segment` runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from shapely import Geometry

from histoloop.analysis.comparison import Mistake, compare
from histoloop.analysis.evaluation import SlideTallies
from histoloop.analysis.roc import RocCounter
from histoloop.core.grid import Window
from histoloop.core.layers import name_key
from histoloop.core.truth import Truth
from histoloop.inference.finds import Filters
from histoloop.inference.flow import find_layers
from histoloop.inference.tiles import Engine, Tile, sample_windows
from histoloop.outlines.rasterise import Stencil
from histoloop.slides.slide import Slide
from histoloop.slides.tissue import TissueMap

# Objects at the edge of a reviewed region are found whole, as `segment` would find them.
_MARGIN_PX = 128


@dataclass(frozen=True)
class Scored:
    tallies: SlideTallies
    mistakes: Mapping[str, Sequence[Mistake]]
    found: Sequence[Geometry]


def score_slide(
    slide: Slide, truth: Truth, tissue: TissueMap, engine: Engine, filters: Filters
) -> Scored:
    keys = [name_key(name) for name in engine.card.class_names]
    indices = {name: keys.index(name_key(name)) for name in truth.outlines}
    # Each class alone, then all of them as one.
    selections = [*([name] for name in indices), list(indices)]
    drawn = [[area for name in names for area in truth.outlines[name]] for names in selections]
    span, region = slide.pixel_size.span(engine.sample_um), Stencil([truth.region])
    counters = [RocCounter(areas, region, span) for areas in drawn]
    margin = round(_MARGIN_PX * engine.card.mpp / slide.pixel_size.mean)
    area = Window.around(*truth.region.bounds).grown(margin).within(slide.extent())
    skipped = set(sample_windows(slide, engine, area))

    def count(tile: Tile) -> None:
        skipped.discard(tile.window)
        is_tissue = tissue.sample(tissue.certain, tile.window, span)
        for counter, names in zip(counters, selections, strict=True):
            chance = tile.probabilities[[indices[name] for name in names]].sum(axis=0)
            counter.add(tile.window, chance, is_tissue)

    layers = find_layers(slide, engine, tissue, area, filters, [count])
    # What was drawn on skipped glass was missed, and the curve must show it.
    for window in list(skipped):
        nothing = np.zeros((len(keys), window.height, window.width), np.float32)
        count(Tile(window, nothing, nothing))

    outline = tissue.outline()
    tallies, mistakes = [], []
    for names, areas, counter in zip(selections, drawn, counters, strict=True):
        found = [shape.geometry for name in names for shape in layers[indices[name]].shapes]
        tally, worst = compare(
            areas, found, region=truth.region, tissue=outline, pixel_size=slide.pixel_size
        )
        tallies.append(replace(tally, histogram=counter.histogram))
        mistakes.append(worst)
    by_class = dict(zip(indices, tallies, strict=False))
    return Scored(
        SlideTallies(tallies[-1], by_class), dict(zip(indices, mistakes, strict=False)), found
    )
