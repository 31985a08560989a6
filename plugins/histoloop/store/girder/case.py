"""A slide on a Girder server."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.core.layers import DOUBTS, Layer
from histoloop.formats.table import column_key
from histoloop.slides.opening import fingerprint, open_slide
from histoloop.slides.slide import Slide
from histoloop.store.girder.annotations import ItemAnnotations
from histoloop.store.girder.palette import offer_classes
from histoloop.store.girder.resources import Resource
from histoloop.store.girder.runs import SortedLayers
from histoloop.store.girder.slide_files import Neighbours, SlideFiles
from histoloop.store.girder.transfer import read_range


class GirderCase:
    """Its pixels are fetched once, when they are first needed."""

    def __init__(self, name: str, item: Resource, neighbours: Neighbours) -> None:
        self.name = name
        self._item = item
        self._folder = neighbours.folder
        self._files = SlideFiles(item, neighbours)
        self._annotations = ItemAnnotations(item)
        self._copy: tuple[tempfile.TemporaryDirectory[str], Path] | None = None
        self._lock = threading.Lock()

    def fingerprint(self) -> str:
        return self._fingerprint

    def open_slide(self, *, mpp: float | None, override_mpp: bool) -> Slide:
        with self._lock:
            if not self._copy:
                folder = tempfile.TemporaryDirectory(prefix="histoloop-")
                self._copy = folder, self._files.fetch(Path(folder.name))
            _, path = self._copy
        try:
            slide = open_slide(path, mpp=mpp, override_mpp=override_mpp)
        except InputError as error:
            raise InputError(str(error).replace(str(path), self.name)) from error
        if self._files.shown_size not in (None, slide.extent()[2:]):
            raise InputError(
                f"{self.name} has {slide.extent()[2:]} pixels here and {self._files.shown_size} "
                "in the viewer, so outlines would not fit. Convert it to a pyramidal TIFF."
            )
        return replace(slide, name=self.name)

    def release(self) -> None:
        with self._lock:
            if self._copy:
                self._copy[0].cleanup()
            self._copy = None

    def annotation_sets(self) -> dict[str, list[Layer]]:
        return SortedLayers(self._annotations.read()).annotation_sets(self.name)

    def metadata(self, key: str) -> str | None:
        for name, value in self._item.record.get("meta", {}).items():
            if column_key(name) == column_key(key) and isinstance(value, str | int | float):
                return str(value).strip() or None
        return None

    def viewer_link(self, bounds: Sequence[float]) -> str:
        box = ",".join(str(round(edge)) for edge in bounds)
        return f"{self._item.connection.viewer}#?image={self._item.id}&bounds={box},0"

    def finished(self, job: str) -> str | None:
        if self._annotations.has_run_of(job):
            return self._item.address
        self._annotations.check_writable()
        return None

    def save_results(self, layers: Sequence[Layer]) -> str:
        self._annotations.add_run(layers)
        classes = [layer for layer in layers if not layer.heatmap and layer.name != DOUBTS]
        offer_classes(self._folder, {c.name: c.colour for c in classes if c.colour})
        return self._item.address

    @cached_property
    def _fingerprint(self) -> str:
        main = self._files.main
        return fingerprint(main.record["size"], partial(read_range, main))
