"""Files of seeded, nucleus-like outlines of 16 to 32 vertices, in three layers."""

import math
import re
from pathlib import Path

import numpy as np
import orjson

from histoloop.core.geometry import polygons_from
from histoloop.core.layers import Layer, Shape
from histoloop.formats.annotations import ending_of, write_layers
from histoloop.formats.context import Context
from histoloop.outlines.rasterise import ranges
from parts.bench import Bench


def cells(count: int, spacing: float) -> list[Layer]:
    random, side = np.random.default_rng(84), math.ceil(math.sqrt(count))
    centres = (np.column_stack(np.divmod(np.arange(count), side))[:, ::-1] + 0.5) * spacing
    sizes = random.integers(16, 33, count)
    cell, vertex = ranges(0 * sizes, sizes)
    turn = 2 * np.pi * vertex / sizes[cell]
    radii = random.uniform(8, 13, count)[cell] * random.uniform(0.9, 1.1, len(cell))
    points = centres[cell] + radii[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
    shapes = list(map(Shape, polygons_from(points.round(2), sizes, np.arange(count))))
    return [
        Layer(name, tuple(shapes[n::3])) for n, name in enumerate(("tumour", "stroma", "immune"))
    ]


def drawn(bench: Bench, format_: str, count: int, spacing: float = 32) -> Path:
    """The format "list" is QuPath's bare list, the only form that wholeslidedata reads."""
    written = format_.replace("list", "geojson")

    def make(path: Path) -> None:
        write_layers(path, cells(count, spacing), written, Context())
        if format_ == "list":
            path.write_bytes(orjson.dumps(orjson.loads(path.read_bytes())["features"]))
        elif format_ == "asap":
            # With the groups last, as ASAP saves them, wholeslidedata's time grows quadratically.
            start, shapes, groups, end = re.split(
                rb"(?=<Annotations>|<AnnotationGroups>|</ASAP_Annotations>)", path.read_bytes()
            )
            path.write_bytes(start + groups + shapes + end)

    ending = ".json" if format_ == "list" else ending_of(written)
    return bench.kept(f"cells-{count}-{spacing}-{format_}{ending}", make)
