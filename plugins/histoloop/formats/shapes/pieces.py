"""From shapes to the nearest things that a format can hold, with a note of each change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import shapely

from histoloop.core.arrays import Coordinates
from histoloop.core.geometry import rings_of
from histoloop.core.layers import Figure, Layer, Shape
from histoloop.formats.context import Notes
from histoloop.formats.shapes.holes import hole_owners, keyhole

Kind: TypeAlias = Literal[
    "area", "rectangle", "ellipse", "circle", "line", "ruler", "arrow", "point"
]

BATCH = 10_000


@dataclass(frozen=True)
class Abilities:
    """What a format holds beyond plain outlines, rulers and points."""

    kinds: tuple[Kind, ...] = ()
    rotation: bool = False
    holes: Literal["own", "negative", "none"] = "none"
    """Negative ones stand beside the outlines, with nothing to say whose they are."""
    own_colours: bool = False
    properties: bool = False
    own_keys: tuple[str, ...] = ()
    """The properties that it holds even so."""


class Piece(NamedTuple):
    """Rings are closed. A figure's points are the ring of its upright box, or its outline."""

    kind: Kind
    points: Coordinates
    holes: Sequence[Coordinates]
    shape: Shape


def pieces(layer: Layer, able: Abilities, notes: Notes) -> Iterator[Piece]:
    """Shapes in order, each as one piece or as several."""
    unclear = _with_unclear_holes(layer.shapes) if able.holes == "negative" else set()
    for start in range(0, len(layer.shapes), BATCH):
        batch = layer.shapes[start : start + BATCH]
        outlines = rings_of([shape.geometry for shape in batch])
        for index, (shape, parts) in enumerate(zip(batch, outlines, strict=True), start):
            own = _areas(shape, parts, able) if parts else _lines(shape, able)
            if (able.holes == "none" or index in unclear) and any(p.holes for p in own):
                own = [Piece("area", _one_ring(p), (), shape) for p in own]
                notes.count("Joined holes to their outlines by cuts of no width", layer, shape)
            if len(own) > 1:
                notes.count("Split shapes of several parts", layer, shape)
            if shape.figure and own[0].kind == "area":
                notes.count(f"Made polygons of {figure_name(shape.figure)}", layer, shape)
            if shape.is_arrow and "arrow" not in able.kinds:
                notes.count("Made rulers of arrows", layer, shape)
            if not parts and own[0].kind == "area":
                notes.count("Made open lines run out and back, to enclose nothing", layer, shape)
            if shape.colour and not able.own_colours:
                notes.count("Gave shapes their layer's colour", layer, shape)
            if not able.properties and any(key not in able.own_keys for key in shape.properties):
                notes.count("Dropped the measurements and properties of shapes", layer, shape)
            yield from own


def figure_name(figure: Figure) -> str:
    return f"{'rotated ' * (upright(figure) is None)}{figure.kind}s"


def upright(figure: Figure) -> Figure | None:
    """The same figure without a rotation, if there is one."""
    turns = figure.angle / (np.pi / 2)
    is_round = figure.kind != "rectangle" and figure.width == figure.height
    if not is_round and abs(turns - round(turns)) > 1e-9:
        return None
    sides = (figure.height, figure.width) if round(turns) % 2 else (figure.width, figure.height)
    return Figure(figure.kind, figure.centre, *sides)


def _areas(shape: Shape, parts: list[list[Coordinates]], able: Abilities) -> list[Piece]:
    if shape.figure and (piece := _figure(shape, shape.figure, able)):
        return [piece]
    if shape.drawn is not None:
        return [Piece("area", shape.drawn, (), shape)]
    return [Piece("area", rings[0], rings[1:], shape) for rings in parts]


def _figure(shape: Shape, figure: Figure, able: Abilities) -> Piece | None:
    kind = figure.kind
    if kind != "rectangle" and kind not in able.kinds:
        kind = "circle" if figure.width == figure.height and "circle" in able.kinds else "ellipse"
    level = figure if able.rotation else upright(figure)
    if not level or kind not in able.kinds:
        return None
    box = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) / 2
    return Piece(kind, box * (level.width, level.height) + level.centre, (), shape)


def _lines(shape: Shape, able: Abilities) -> list[Piece]:
    own = []
    for part in shapely.get_parts(shape.geometry):
        points = shapely.get_coordinates(part)
        kind: Kind = "point" if len(points) == 1 else "ruler" if len(points) == 2 else "line"
        if kind == "ruler" and shape.is_arrow and "arrow" in able.kinds:
            kind = "arrow"
        elif kind == "line" and "line" not in able.kinds:
            kind, points = "area", np.concatenate([points, points[-2::-1]])
        own.append(Piece(kind, points, (), shape))
    return own


def _one_ring(piece: Piece) -> Coordinates:
    return keyhole([piece.points, *piece.holes]) if piece.holes else piece.points


def _with_unclear_holes(shapes: Sequence[Shape]) -> set[int]:
    """The shapes with a hole that, as a negative region, would be cut from another one."""
    geometries = np.array([shape.geometry for shape in shapes], dtype=object)
    is_several = shapely.get_type_id(geometries) == shapely.GeometryType.MULTIPOLYGON
    if not is_several.any() and not shapely.get_num_interior_rings(geometries).any():
        return set()
    areas = np.flatnonzero(shapely.area(geometries))
    parts, shape_of = shapely.get_parts(geometries[areas], return_index=True)
    shape_of = areas[shape_of]
    rings, part_of = shapely.get_rings(parts, return_index=True)
    is_outer = np.diff(part_of, prepend=-1) > 0
    is_hole = ~is_outer & np.array([shapes[index].drawn is None for index in shape_of])[part_of]
    # A neighbour may in the end be written with its holes or without them, so both have to do.
    pierced = parts[shapely.get_num_interior_rings(parts) > 0]
    outlines = np.concatenate([shapely.polygons(rings[is_outer]), pierced])
    hole, part = hole_owners(shapely.polygons(rings[is_hole]), outlines)
    is_clear = np.zeros(is_hole.sum(), bool)
    is_clear[hole] = True
    is_clear[hole[part != part_of[is_hole][hole]]] = False
    return set(shape_of[part_of[is_hole][~is_clear]].tolist())
