"""Stamps that tell a model's outlines from a person's, without anyone setting a flag."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from histoloop.core.layers import Layer, Shape, name_key

STAMP = "histoloop"
_FORMAT = 1


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stamped(layers: Sequence[Layer], *, model: str, model_name: str, job: str) -> list[Layer]:
    """Mark layers as a model's output, and each outline with a digest of how it was drawn."""
    stamp = {"format": _FORMAT, "model": model, "model_name": model_name, "job": job}
    return [
        replace(
            layer,
            attributes={**layer.attributes, STAMP: stamp},
            shapes=tuple(
                _stamped_shape(replace(shape, group=layer.name)) for shape in layer.shapes
            ),
        )
        for layer in layers
    ]


def stamp_in(attributes: object) -> Mapping[str, Any]:
    """The stamp in a layer's attributes; empty for a layer that a person made."""
    stamp = attributes.get(STAMP) if isinstance(attributes, Mapping) else None
    return stamp if isinstance(stamp, Mapping) else {}


def is_model_output(layer: Layer) -> bool:
    """Also true of a copy that lost its attributes but kept some untouched outlines."""
    return bool(stamp_in(layer.attributes)) or any(map(is_untouched, layer.shapes))


def is_untouched(shape: Shape) -> bool:
    return STAMP in shape.properties and shape.properties[STAMP] == shape_digest(shape)


def shape_digest(shape: Shape) -> str:
    """Viewers move a ring's start and respell its numbers on saving; neither changes this."""
    points = shapely.get_coordinates(shapely.normalize(shape.geometry))
    tenths = np.rint(points * 10).astype("<i8")
    return hashlib.sha256(tenths.tobytes() + name_key(shape.group).encode()).hexdigest()[:16]


def _stamped_shape(shape: Shape) -> Shape:
    return replace(shape, properties={**shape.properties, STAMP: shape_digest(shape)})
