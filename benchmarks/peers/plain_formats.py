"""Aperio XML and DSA JSON as a user's own script treats them: plain outlines, and no checks.

plain_formats.py to_dsa XML JSON | upload XML API ITEM | download XML API ITEM
"""

import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree


def _aperio(path: Path) -> dict[str, list]:
    return {
        layer.get("Name"): [
            [[float(v.get("X")), float(v.get("Y")), 0] for v in region.iter("Vertex")]
            for region in layer.iter("Region")
        ]
        for layer in ElementTree.parse(path).getroot().iter("Annotation")
    }


def read_aperio(path: Path) -> dict[str, list]:
    import numpy as np

    return {name: [np.array(r)[:, :2] for r in rings] for name, rings in _aperio(path).items()}


def read_areas(*paths: Path) -> dict:
    """Each layer's outlines in DSA files, as an array of shapely's polygons."""
    import numpy as np
    import shapely

    rings = {}
    for layer in (own for path in paths for own in json.loads(Path(path).read_bytes())):
        own = [element["points"] for element in layer["elements"] if "points" in element]
        rings.setdefault(layer["name"], []).extend(own)
    return {
        name: shapely.make_valid(np.array([shapely.Polygon(ring) for ring in own], object))
        for name, own in rings.items()
    }


def _documents(path: Path) -> list[dict]:
    style = {"type": "polyline", "closed": True, "lineColor": "rgb(0,0,0)", "lineWidth": 2}
    return [
        {"name": name, "elements": [{**style, "points": ring} for ring in rings]}
        for name, rings in _aperio(path).items()
    ]


def _client(api: str):
    from girder_client import GirderClient

    client = GirderClient(apiUrl=api)
    client.authenticate(apiKey=os.environ["GIRDER_API_KEY"])
    return client


def to_dsa(source: str, target: str) -> None:
    Path(target).write_text(json.dumps(_documents(source)))


def upload(source: str, api: str, item: str) -> None:
    client = _client(api)
    for document in _documents(source):
        client.post("annotation", {"itemId": item}, json=document)


def download(target: str, api: str, item: str) -> None:
    root, add = ElementTree.Element("Annotations"), ElementTree.SubElement
    for record in _client(api).get(f"annotation/item/{item}"):
        regions = add(add(root, "Annotation", Name=record["annotation"]["name"]), "Regions")
        for element in record["annotation"]["elements"]:
            vertices = add(add(regions, "Region"), "Vertices")
            for x, y, _ in element["points"]:
                add(vertices, "Vertex", X=str(x), Y=str(y))
    ElementTree.ElementTree(root).write(target)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
