"""A slide on a Girder server."""

import logging
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from histoloop.core.errors import InputError
from histoloop.core.grid import Scan
from histoloop.core.layers import DOUBTS, Layer
from histoloop.formats.context import Notes
from histoloop.formats.tables.labels import column_key
from histoloop.slides.opening import fingerprint, open_slide
from histoloop.slides.scan import scan_in
from histoloop.slides.slide import Slide
from histoloop.store.girder import imports
from histoloop.store.girder.annotations import ItemAnnotations
from histoloop.store.girder.metadata import save_summary, stored_summary
from histoloop.store.girder.numbers import NumberLayer, blind_copy
from histoloop.store.girder.palette import offer_classes
from histoloop.store.girder.raters import GirderDesk, with_changes_noted
from histoloop.store.girder.resources import Resource
from histoloop.store.girder.runs import SortedLayers
from histoloop.store.girder.slide_files import Neighbours, SlideFiles
from histoloop.store.girder.transfer import read_range
from histoloop.store.pairing import Trail

if TYPE_CHECKING:
    import pandas as pd

    from histoloop.store.girder.features import StoredFeatures

log = logging.getLogger(__name__)


class GirderCase:
    """Its pixels are fetched once, when they are first needed."""

    def __init__(self, trail: Trail, item: Resource, neighbours: Neighbours) -> None:
        self.trail = trail
        self.name = "/".join(trail)
        self._item = item
        self._folder = neighbours.folder
        self._files = SlideFiles(item, neighbours)
        self._annotations = ItemAnnotations(item)
        self._copy: tuple[tempfile.TemporaryDirectory[str], Path] | None = None
        self._lock = threading.Lock()
        self._read_as_of = ""

    @property
    def item(self) -> Resource:
        return self._item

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

    def scan(self) -> Scan:
        """From the server, without fetching the slide."""
        if not (tiles := self._files.tiles):
            raise InputError(f"The server cannot show {self.name}, so its size is unknown.")
        path, doing = f"item/{self._item.id}/tiles/internal_metadata", f"open {self.name!r}"
        return scan_in(tiles, self._item.connection.get(path, doing))._replace(name=self.trail[-1])

    def release(self) -> None:
        with self._lock:
            if self._copy:
                self._copy[0].cleanup()
            self._copy = None

    def annotation_sets(self) -> dict[str, list[Layer]]:
        self._read_as_of = self.outlines_as_of()
        entries = with_changes_noted(self._annotations.read())
        return SortedLayers(entries).annotation_sets(self.name)

    def desk(self) -> GirderDesk:
        return GirderDesk(self, self._item, self._folder)

    def metadata(self, key: str) -> str | None:
        for name, value in self._item.record.get("meta", {}).items():
            if column_key(name) == column_key(key) and isinstance(value, str | int | float):
                return str(value).strip() or None
        return None

    def all_metadata(self) -> Mapping[str, object]:
        return dict(self._item.record.get("meta", {}))

    def viewer_link(self, bounds: Sequence[float]) -> str:
        box = ",".join(str(round(edge)) for edge in bounds)
        return f"{self._item.connection.viewer}#?image={self._item.id}&bounds={box},0"

    def number_layer(self, study: str) -> NumberLayer | None:
        return NumberLayer(self._item, study) if self._folder.is_writable else None

    def blind_copy(
        self, name: str, numbers: Layer, workshop: Resource, home: Resource
    ) -> "GirderCase | None":
        copy = blind_copy(self._item, name, numbers, workshop, home)
        return GirderCase((name,), copy, Neighbours(home)) if copy else None

    def finished(self, job: str) -> str | None:
        if self._annotations.has_run_of(job):
            return self._item.address
        self._annotations.check_writable()
        return None

    def save_results(self, layers: Sequence[Layer]) -> str:
        self._annotations.add_run(layers)
        self._offer([layer for layer in layers if not layer.heatmap])
        return self._item.address

    def check_writable(self) -> None:
        self._annotations.check_writable()

    def add_layers(self, drawings: Sequence[Sequence[Layer]], notes: Notes) -> bool:
        """Import what the slide lacks of each file's layers, and say whether there was any."""
        if added := imports.add_layers(self._annotations, drawings, notes):
            self._offer([layer for layer in added if any(not s.element for s in layer.shapes)])
        return bool(added)

    def whole_layers(self) -> list[Layer]:
        return imports.whole_layers(self._annotations)

    def outlines_as_of(self) -> str:
        return self._annotations.as_of()

    def save_features(
        self, objects: "pd.DataFrame", summary: Mapping[str, object], settings: Mapping[str, object]
    ) -> None:
        # pandas is slow to load, and most jobs do without it.
        from histoloop.store.girder import features

        if not self._folder.is_writable:
            log.info("You may only view %s, so its metadata stays as it is.", self.name)
        else:
            stored = features.StoredFeatures(objects, summary, settings, self._read_as_of)
            features.save_features(self._item, stored)

    def save_summary(self, name: str, values: Mapping[str, object]) -> None:
        if self._folder.is_writable:
            save_summary(self._item, name, values)
        else:
            log.info("You may only view %s, so its metadata stays as it is.", self.name)

    def stored_summary(self, name: str) -> Mapping[str, object]:
        return stored_summary(self._item, name)

    def stored_features(self, *, with_objects: bool) -> "StoredFeatures | None":
        from histoloop.store.girder.features import stored_features

        return stored_features(self._item, with_objects=with_objects)

    def _offer(self, layers: Sequence[Layer]) -> None:
        if colours := {la.name: la.colour for la in layers if la.colour and la.name != DOUBTS}:
            offer_classes(self._folder, colours)

    @cached_property
    def _fingerprint(self) -> str:
        main = self._files.main
        return fingerprint(main.record["size"], partial(read_range, main))
