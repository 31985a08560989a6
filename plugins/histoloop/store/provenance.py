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


def stamped(
    layers: Sequence[Layer], *, model: str, model_name: str, job: str, settings: Mapping[str, Any]
) -> list[Layer]:
    """Mark layers as a model's output, and each outline with a digest of how it was drawn."""
    stamp = {
        "format": _FORMAT,
        "model": model,
        "model_name": model_name,
        "job": job,
        "settings": settings,
    }
    return [
        replace(layer, attributes={**layer.attributes, STAMP: stamp}, shapes=_stamped_shapes(layer))
        for layer in layers
    ]


def stamp_in(attributes: object) -> Mapping[str, Any]:
    """The stamp in a layer's attributes; empty for a layer that a person made."""
    stamp = attributes.get(STAMP) if isinstance(attributes, Mapping) else None
    return stamp if isinstance(stamp, Mapping) else {}


def is_model_output(layer: Layer) -> bool:
    """Also true of a copy that lost its attributes but is mostly the model's outlines."""
    stamped_shapes = sum(STAMP in shape.properties for shape in layer.shapes)
    return bool(stamp_in(layer.attributes)) or stamped_shapes > len(layer.shapes) / 2


def are_untouched(shapes: Sequence[Shape]) -> list[bool]:
    marks = zip(shapes, shape_digests(shapes), strict=True)
    return [shape.properties.get(STAMP) == mark for shape, mark in marks]


def shape_digests(shapes: Sequence[Shape]) -> list[str]:
    """Viewers move a ring's start and respell its numbers on saving; neither changes a digest."""
    geometries = shapely.normalize(np.array([shape.geometry for shape in shapes], dtype=object))
    tenths = np.rint(shapely.get_coordinates(geometries) * 10).astype("<i8")
    points = np.split(tenths, shapely.get_num_coordinates(geometries).cumsum())[:-1]
    return [
        hashlib.sha256(own.tobytes() + name_key(shape.group).encode()).hexdigest()[:16]
        for own, shape in zip(points, shapes, strict=True)
    ]


def _stamped_shapes(layer: Layer) -> tuple[Shape, ...]:
    return tuple(
        Shape(shape.geometry, shape.group, {**shape.properties, STAMP: mark})
        for shape, mark in zip(layer.shapes, shape_digests(layer.shapes), strict=True)
    )
