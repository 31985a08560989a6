"""Write seeded, nucleus-like outlines in several formats: drawn_cells.py COUNT SPACING FILE..."""

import math
import re
import sys
from pathlib import Path

import numpy as np
import orjson
import shapely

from histoloop.core.layers import Layer, Shape
from histoloop.formats.annotations import write_layers
from histoloop.formats.context import Context

VERTICES = 24


def cells(count: int, spacing: float) -> list[Layer]:
    random, side = np.random.default_rng(0), math.ceil(math.sqrt(count))
    centres = (np.column_stack(np.divmod(np.arange(count), side))[:, ::-1] + 0.5) * spacing
    turn = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False)
    radii = random.uniform(8, 13, (count, 1)) * random.uniform(0.9, 1.1, (count, VERTICES))
    rings = centres[:, None] + radii[..., None] * np.column_stack([np.cos(turn), np.sin(turn)])
    shapes = list(map(Shape, shapely.polygons(rings.round(2))))
    return [
        Layer(name, tuple(shapes[n::3])) for n, name in enumerate(("tumour", "stroma", "immune"))
    ]


def main(count: str, spacing: str, *files: str) -> None:
    layers = cells(int(count), float(spacing))
    for path in map(Path, files):
        format_ = path.stem.rpartition("-")[2]
        write_layers(path, layers, format_.replace("list", "geojson"), Context())
        if format_ == "list":
            # QuPath's bare list, the only form that wholeslidedata reads.
            path.write_bytes(orjson.dumps(orjson.loads(path.read_bytes())["features"]))
        elif format_ == "asap":
            # With the groups last, as ASAP saves them, wholeslidedata's time grows quadratically.
            start, shapes, groups, end = re.split(
                rb"(?=<Annotations>|<AnnotationGroups>|</ASAP_Annotations>)", path.read_bytes()
            )
            path.write_bytes(start + groups + shapes + end)


if __name__ == "__main__":
    main(*sys.argv[1:])
