"""The files that make up a slide on the server."""

from functools import cached_property
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.slides.companions import (
    DICOM_HEADER_BYTES,
    SLIDE_SUFFIXES,
    DicomPart,
    companion_folder,
    dicom_part,
    suffix_of,
)
from histoloop.store.girder.connection import Record
from histoloop.store.girder.resources import Resource
from histoloop.store.girder.transfer import download, read_range, safe_name

FEATURES_FILE = "histoloop-features.parquet"
"""Kept in a slide's item, so that it is shared, moved and copied with the slide."""


class Neighbours:
    """A folder's contents, listed once for all the slides in it."""

    def __init__(self, folder: Resource) -> None:
        self.folder = folder

    @cached_property
    def items(self) -> dict[str, Resource]:
        return {item.id: item for item in self.folder.children("item")}

    @cached_property
    def dicom(self) -> list[tuple[Resource, DicomPart]]:
        """Each DICOM file, with its place in its series."""
        items = [item for item in self.items.values() if is_dicom(item)]
        files = [file for item in items for file in item.children("file") if is_dicom(file)]
        parts = [dicom_part(read_range(file, 0, DICOM_HEADER_BYTES)) for file in files]
        return [(file, part) for file, part in zip(files, parts, strict=True) if part]


class SlideFiles:
    def __init__(self, item: Resource, neighbours: Neighbours) -> None:
        self._item = item
        self._neighbours = neighbours

    @cached_property
    def tiles(self) -> Record | None:
        """What the server's large_image says of the slide."""
        if not self._item.record.get("largeImage", {}).get("fileId"):
            return None
        doing = f"open {self._item.name!r}"
        return dict(self._item.connection.get(f"item/{self._item.id}/tiles", doing))

    @property
    def shown_size(self) -> tuple[int, int] | None:
        """The size in the viewer, whose coordinates annotations are in."""
        return (self.tiles["sizeX"], self.tiles["sizeY"]) if self.tiles else None

    @cached_property
    def main(self) -> Resource:
        """The file to open. Of a DICOM slide, that is its finest level."""
        return self._levels[0] if self._levels else self._chosen

    def fetch(self, folder: Path) -> Path:
        """Download the slide, laid out as its scanner wrote it."""
        path = download(self.main, folder)
        for number, level in enumerate(self._levels[1:]):
            # Readers find the levels by their series, and two items may share a file name.
            download(level, folder / "level").rename(folder / f"{path.name}-{number}.dcm")
        others = [file for file in self._own if file.id != self.main.id]
        if name := companion_folder(self.main.name):
            beside = self._neighbours.folder.children("folder", name=name)
            if not beside and not others:
                raise InputError(
                    f"{self._item.name} keeps its pixels in a folder called {name!r}, "
                    "which is not beside it on the server."
                )
            for source in beside[:1] or [self._item]:
                _fetch_tree(source, folder / safe_name(name), but=self.main)
        elif suffix_of(self.main.name) in (".vms", ".vmu"):
            stem = Path(self.main.name).stem
            for item in self._neighbours.items.values():
                if item.name.startswith(stem) or item.id == self._item.id:
                    _fetch_tree(item, folder, but=self.main)
        return path

    @cached_property
    def _own(self) -> list[Resource]:
        return [file for file in self._item.children("file") if file.name != FEATURES_FILE]

    @cached_property
    def _chosen(self) -> Resource:
        shown = self._item.record.get("largeImage", {}).get("fileId")
        files = [file for file in self._own if file.id == shown]
        files += [file for file in self._own if suffix_of(file.name) in SLIDE_SUFFIXES]
        if not (files := files or self._own) or not files[0].record.get("size"):
            raise InputError(f"{self._item.name} holds no slide file.")
        return files[0]

    @cached_property
    def _levels(self) -> list[Resource]:
        """A DICOM slide's files, the finest first. The viewer may be showing a coarse one alone."""
        parts = self._neighbours.dicom if is_dicom(self._chosen) else []
        series = {part.series for file, part in parts if file.id == self._chosen.id}
        widest = self.shown_size[0] if series and self.shown_size else float("inf")
        levels = [(f, part) for f, part in parts if part.series in series and part.width <= widest]
        return [file for file, _ in sorted(levels, key=lambda level: -level[1].width)]


def is_dicom(resource: Resource) -> bool:
    source = resource.record.get("largeImage", {})
    return suffix_of(resource.name) == ".dcm" or "dicomSeriesUID" in source


def _fetch_tree(source: Resource, folder: Path, *, but: Resource) -> None:
    is_item = source.kind == "item"
    for item in [source] if is_item else source.children("item"):
        for file in item.children("file"):
            if file.id != but.id and file.name != FEATURES_FILE:
                download(file, folder)
    for child in [] if is_item else source.children("folder"):
        _fetch_tree(child, folder / safe_name(child.name), but=but)
