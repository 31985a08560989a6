"""What a model found on one slide, beside what was drawn there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from shapely import Geometry

from histoloop.analysis.comparison import Mistake, SharedAreas, compare
from histoloop.analysis.evaluation import SlideTallies
from histoloop.analysis.scores import Tally
from histoloop.core.grid import PixelSize
from histoloop.core.layers import Shape
from histoloop.core.truth import Truth


@dataclass(frozen=True)
class Findings:
    truth: Truth
    found: Mapping[str, Sequence[Shape]]
    """For each class that the truth knows."""
    tissue: Geometry
    pixel_size: PixelSize
    histograms: Mapping[str, NDArray[np.int64]]
    merged_histogram: NDArray[np.int64]
    shared: SharedAreas = field(default_factory=SharedAreas, compare=False, repr=False)

    @property
    def all_found(self) -> list[Geometry]:
        return [shape.geometry for shapes in self.found.values() for shape in shapes]

    @cached_property
    def tallies(self) -> SlideTallies:
        if len(self.truth.outlines) == 1 == len(self.found):
            ((merged, _),) = self._by_class.values()
        else:
            merged, _ = self._compare(self.truth.all_outlines, self.all_found)
        return SlideTallies(
            replace(merged, histogram=self.merged_histogram),
            {
                name: replace(tally, histogram=self.histograms[name])
                for name, (tally, _) in self._by_class.items()
            },
        )

    @property
    def mistakes(self) -> dict[str, list[Mistake]]:
        return {name: mistakes for name, (_, mistakes) in self._by_class.items()}

    def confident(self, least: Mapping[str, float]) -> "Findings":
        """Without the finds whose confidence is below their class's value."""
        found = {
            name: [shape for shape in shapes if (shape.confidence or 0) >= least.get(name, 0)]
            for name, shapes in self.found.items()
        }
        return replace(self, found=found)

    @cached_property
    def _by_class(self) -> dict[str, tuple[Tally, list[Mistake]]]:
        return {
            name: self._compare(self.truth.outlines[name], [shape.geometry for shape in shapes])
            for name, shapes in self.found.items()
        }

    def _compare(
        self, drawn: Sequence[Geometry], found: Sequence[Geometry]
    ) -> tuple[Tally, list[Mistake]]:
        return compare(
            drawn,
            found,
            region=self.truth.region,
            tissue=self.tissue,
            pixel_size=self.pixel_size,
            shared=self.shared,
        )
