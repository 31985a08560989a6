"""Telling from their outlines which classes are things that have to be kept apart."""

from collections.abc import Sequence

import numpy as np
import shapely

from histoloop.training.example import Example

# Area over that of the convex hull. Real nuclei, tubules and glomeruli have 0.87 to 0.98, and
# tumour and stroma under 0.7.
_SOLID = 0.78
# A glomerulus is at most this wide, and a cortex or a scar drawn in pieces is wider.
_WIDEST_THING_UM = 400
# Pairs of (gap, as a share of the usual width; share of the objects with a neighbour that near).
# People leave a gap between touching things, but 3% of glomeruli lie that close without touching.
_CONTACTS = ((0.01, 0.02), (0.1, 0.1))
_FEWEST_TOUCHING = 2
_MOST_SAMPLED = 2000


def widths_um(examples: Sequence[Example], name: str) -> list[float]:
    """Each outline's width: the diameter of a disc, twice the breadth of a band."""
    return [
        4 * polygon.area / polygon.length * example.pixel_size.mean
        for example in examples
        for polygon in example.objects.get(name, ())
    ]


def is_thing(examples: Sequence[Example], name: str) -> bool:
    """Whether a class is countable objects, rather than regions."""
    objects = [area for example in examples for area in example.objects.get(name, ())]
    sample = objects[:: len(objects) // _MOST_SAMPLED + 1]
    solidity = shapely.area(sample).sum() / shapely.area(shapely.convex_hull(sample)).sum()
    return bool(solidity >= _SOLID and np.median(widths_um(examples, name)) <= _WIDEST_THING_UM)


def outlines_touch(examples: Sequence[Example], name: str) -> bool:
    width = float(np.median(widths_um(examples, name)))
    touching, count = np.zeros(len(_CONTACTS)), 0
    for example in examples:
        objects = np.array(example.objects.get(name, ()), dtype=object)
        tree, step = shapely.STRtree(objects), len(objects) // _MOST_SAMPLED + 1
        count += len(objects[::step])
        for index, (gap, _) in enumerate(_CONTACTS):
            reach = gap * width / example.pixel_size.mean
            own, other = tree.query(objects[::step], "dwithin", distance=reach)
            touching[index] += len(np.unique(own[own * step != other]))
    least = np.maximum([share * count for _, share in _CONTACTS], _FEWEST_TOUCHING)
    return bool((touching >= least).any())
