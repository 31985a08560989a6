"""How sure a model must be of an object for it to be kept."""

from collections.abc import Sequence

import numpy as np

from histoloop.analysis.comparison import match
from histoloop.analysis.evaluation import pool
from histoloop.analysis.findings import Findings

# From even odds, this far towards the confidence of a typical true find. A median is steady on a
# few slides, where the threshold that scores best on them is not.
_STRICTNESS = 0.7
# One object more or less moves the scores of a few slides by about this much.
_NOISE = 0.01


def least_confidence(slides: Sequence[Findings], classes: Sequence[str]) -> float:
    """A threshold for the classes of one head; 0 if it would do harm on these slides."""
    true_finds = []
    for slide in slides:
        drawn = [area for name in classes for area in slide.truth.outlines.get(name, ())]
        found = [shape for name in classes for shape in slide.found.get(name, ())]
        pairs = match(np.array(drawn, object), np.array([s.geometry for s in found], object))
        true_finds += [found[index].confidence or 0 for _, index in pairs]
    if not true_finds:
        return 0
    least = round(0.5 + _STRICTNESS * (float(np.median(true_finds)) - 0.5), 2)
    filtered = [slide.confident(dict.fromkeys(classes, least)) for slide in slides]
    return least if _merit(filtered) >= _merit(slides) - _NOISE else 0


def _merit(slides: Sequence[Findings]) -> float:
    merged = pool([slide.tallies for slide in slides]).merged
    return ((merged.dice or 0) + (merged.object_f1 or 0)) / 2
