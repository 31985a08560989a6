"""From a label mask to layers. A mask without our legend is judged by its values and its size."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from histoloop.core.arrays import Geometries, Labels
from histoloop.core.colours import Colour
from histoloop.core.geometry import as_area
from histoloop.core.layers import IGNORE, Layer, Shape
from histoloop.formats.context import Context, MaskValues
from histoloop.formats.masks.images import LabelImage, opener_of
from histoloop.formats.masks.legend import Entry, legend_in
from histoloop.formats.naming import value_name
from histoloop.formats.syntax.colours import from_packed, to_hex
from histoloop.outlines.label_tracing import LabelTracer

_MOST_CLASSES = 255
_MOST_GUESSED_CLASSES = 64
_FEW_CLASSES = 12
_WHITE = 0xFFFFFF
_GREY = 0x010101
# QuPath's tile exporter says in a file's name where the tile lies.
_TILE_NAME = re.compile(r"\[(?:d=(\d+(?:\.\d+)?),)?x=(\d+),y=(\d+),w=\d+,h=\d+")


def read(path: Path, context: Context) -> list[Layer]:
    with opener_of(path)(path) as image:
        legend = legend_in(image.description)
        if legend:
            origin, scale = legend.origin, (legend.downsample, legend.downsample)
        else:
            origin, scale = _placement(path, image, context)
        tracer = LabelTracer(image.width, image.height)
        for left, top, sample in image.blocks:
            tracer.add(left, top, _labels(sample))
    areas, labels = tracer.finish(origin, scale)
    is_colour = sample.ndim == 3 and sample.shape[2] > 2
    if is_colour and not (labels % _GREY).any():
        labels, is_colour = labels // _GREY, False
    if legend:
        kind, entries = legend.values, legend.layers
    else:
        kind = context.mask_values or _guess(labels, is_colour, sample.itemsize > 1, context)
        entries = _instances(labels) if kind == "instances" else []
    entries = entries + _classes(labels, entries, is_colour, image.palette, context)
    return _layers(areas, labels, entries, kind, legend.mpp if legend else None)


def _labels(pixels: Any) -> Labels:
    if pixels.ndim == 3 and pixels.shape[2] > 2:
        if pixels.dtype != np.uint8 or pixels.shape[2] > 4:
            raise ValueError(f"it has {pixels.shape[2]} channels of {pixels.dtype}, and is no mask")
        red, green, blue = (pixels[..., channel].astype(np.uint32) for channel in range(3))
        packed: Labels = red << 16 | green << 8 | blue
        return packed * (pixels[..., 3] > 0) if pixels.shape[2] == 4 else packed
    plane = pixels[..., 0] if pixels.ndim == 3 else pixels
    if plane.dtype.kind == "u" and plane.itemsize <= 4:
        return np.asarray(plane)
    with np.errstate(invalid="ignore"):
        whole = plane.astype(np.uint32)
    if (whole != plane).any():
        raise ValueError("it holds negative values or fractions, not class or instance numbers")
    return np.asarray(whole)


def _placement(
    path: Path, image: LabelImage, context: Context
) -> tuple[tuple[float, float], tuple[float, float]]:
    """The origin, and the level-0 pixels per pixel across and down."""
    if tile := _TILE_NAME.search(path.name):
        step = context.downsample or float(tile[1] or 1)
        return (int(tile[2]), int(tile[3])), (step, step)
    if context.downsample:
        return (0, 0), (context.downsample, context.downsample)
    if not (scan := context.scan()):
        context.notes.say(
            "With no slide and no --downsample, the mask's pixels were taken as level 0"
        )
        return (0, 0), (1, 1)
    # A reduced size may have been rounded either way.
    pairs = ((scan.width, image.width), (scan.height, image.height))
    low = max(full / (own + 1) for full, own in pairs)
    high = min(full / (own - 1) if own > 1 else math.inf for full, own in pairs)
    if low >= high:
        raise ValueError(
            f"it has {image.width} by {image.height} pixels and its slide has {scan.width} by "
            f"{scan.height}, so it cannot cover the whole slide. Convert it with --downsample"
        )
    whole = round(scan.width / image.width)
    ratios = scan.width / image.width, scan.height / image.height
    return (0, 0), (whole, whole) if low < whole < high else ratios


def _guess(labels: Labels, is_colour: bool, is_wide: bool, context: Context) -> MaskValues:
    """An instance is one piece, as a rule. A class seldom is, unless there are only a few."""
    _, pieces = np.unique(labels, return_counts=True)
    is_likely = len(pieces) > (1 if is_wide and not is_colour else _FEW_CLASSES)
    if is_likely and (pieces == 1).mean() >= 0.8 and pieces.mean() < 2:
        context.notes.say(
            "Each value was taken as one object; --mask-values classes overrules that"
        )
        return "instances"
    if len(pieces) > _MOST_GUESSED_CLASSES:
        raise ValueError(
            f"it has {len(pieces):,} values in scattered pieces, as a picture or a blurred mask "
            "has. If it is a mask, convert it with --mask-values"
        )
    return "classes"


def _instances(labels: Labels) -> list[Entry]:
    return [Entry(name=value_name(1), colour=None, first=1, last=int(labels.max(initial=1)))]


def _classes(
    labels: Labels,
    known: Sequence[Entry],
    is_colour: bool,
    palette: Sequence[int],
    context: Context,
) -> list[Entry]:
    """An entry for each value that has none."""
    unknown = np.unique(labels)
    for entry in known:
        unknown = unknown[(unknown < entry.first) | (unknown > entry.last)]
    values: list[int] = unknown.tolist() or ([] if known else [1])
    if len(values) > _MOST_CLASSES:
        raise ValueError(f"it has {len(values):,} classes, and the limit is {_MOST_CLASSES}")
    entries = []
    for value in values:
        name, colour = value_name(value), _palette_colour(palette, value)
        if is_colour:
            name, colour = to_hex(from_packed(value)), from_packed(value)
        elif values == [255] and not known:
            name = value_name(1)
        elif value == 255 and max(values[:-1], default=0) <= _MOST_GUESSED_CLASSES / 2:
            name = IGNORE
            context.notes.say(f"The value 255 was taken as {IGNORE!r}")
        if not (is_colour and value == _WHITE):
            entries.append(Entry(name=name, colour=colour, first=value, last=value))
    return entries


def _palette_colour(palette: Sequence[int], value: int) -> Colour | None:
    if len(palette) < 3 * value + 3:
        return None
    return palette[3 * value], palette[3 * value + 1], palette[3 * value + 2]


def _layers(
    areas: Geometries, labels: Labels, entries: Sequence[Entry], kind: MaskValues, mpp: float | None
) -> list[Layer]:
    order = np.argsort(labels, kind="stable")
    areas, labels = areas[order], labels[order].astype(np.int64)
    layers = []
    for entry in entries:
        own = slice(*np.searchsorted(labels, (entry.first, entry.last + 1)))
        if kind == "classes" or entry.name == IGNORE:
            shapes = [Shape(area) for area in areas[own]]
        else:
            values, starts = np.unique(labels[own], return_index=True)
            objects = zip(values.tolist(), np.split(areas[own], starts[1:]), strict=False)
            shapes = [Shape(_one(parts), "", {"instance": value}) for value, parts in objects]
        layers.append(Layer(entry.name, tuple(shapes), entry.colour, mpp=mpp))
    return layers


def _one(parts: Geometries) -> shapely.Geometry:
    return parts[0] if len(parts) == 1 else as_area(shapely.geometrycollections(parts))
