"""A slide in a local folder, with annotation files of the same stem beside it."""

import hashlib
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from histoloop.core.errors import InputError, quoted
from histoloop.core.files import check_writable, read_bytes, write_whole
from histoloop.core.grid import Scan
from histoloop.core.layers import IGNORE, MARKS, Layer, name_key
from histoloop.formats.annotations import LIMIT_MIB, read_layers
from histoloop.formats.context import Context
from histoloop.formats.dsa import documents_in, dump_layers
from histoloop.formats.syntax import json_text
from histoloop.slides.opening import file_fingerprint, open_slide, scan_of
from histoloop.slides.slide import Slide
from histoloop.store.drawing import as_outlines
from histoloop.store.provenance import STAMP, is_model_output, stamp_in

_SEAL, _BLANK_SEAL = "seal", "not-yet-computed"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalCase:
    name: str
    slide: Path
    annotation_files: tuple[Path, ...]
    """The latest run first."""
    results: Path
    """The folder for results."""
    namesakes: tuple[str, ...] = ()
    """Other slides with the same stem, with which it would share annotations and results."""
    masks: tuple[Path, ...] = ()

    def fingerprint(self) -> str:
        return file_fingerprint(self.slide)

    def open_slide(self, *, mpp: float | None, override_mpp: bool) -> Slide:
        return replace(open_slide(self.slide, mpp=mpp, override_mpp=override_mpp), name=self.name)

    def scan(self) -> Scan:
        return scan_of(self.slide)

    def release(self) -> None:
        """Nothing was copied."""

    def annotation_sets(self) -> dict[str, list[Layer]]:
        if self.annotation_files or self.masks:
            self._check_alone()
        sets = {str(path): self._read(path) for path in self.annotation_files}
        drawn = [
            layer for own in sets.values() if not any(map(is_model_output, own)) for layer in own
        ]
        # Beside people's outlines, a mask is only a coarser copy of them, or shows the tissue.
        if all(name_key(layer.name) in (*MARKS, IGNORE) for layer in drawn):
            sets |= {str(path): self._read(path) for path in self.masks}
        return sets

    def _read(self, path: Path) -> list[Layer]:
        layers = read_layers(path, context := Context(self.scan))
        for line in context.notes.lines():
            log.warning("%s: %s", path, line)
        return [as_outlines(layer) for layer in layers]

    def metadata(self, key: str) -> str | None:
        return None

    def viewer_link(self, bounds: Sequence[float]) -> str | None:
        return None

    def finished(self, job: str) -> str | None:
        self._check_alone()
        stamps = self._result_files()
        check_writable(list(stamps)[-1])
        return next((str(path) for path, stamp in stamps.items() if stamp.get("job") == job), None)

    def save_results(self, layers: Sequence[Layer]) -> str:
        stamp = {_SEAL: _BLANK_SEAL, **stamp_in(layers[0].attributes)}
        content = _sealed(dump_layers([replace(layers[0], attributes={STAMP: stamp}), *layers[1:]]))
        # Looked up only now: someone may have started editing while the slide was being segmented.
        *kept, path = self._result_files()
        write_whole(path, content)
        if kept:
            log.info("%s holds a person's work, so the result is %s.", kept[-1], path.name)
        return str(path)

    def save_features(self, objects: object, summary: object, settings: object) -> None:
        """Only the job's table holds them."""

    def _result_files(self) -> dict[Path, Mapping[str, Any]]:
        """Each run's file and stamp, up to the first that is free or that nobody has changed."""
        stamps: dict[Path, Mapping[str, Any]] = {}
        for number in itertools.count(1):
            path = self.results / f"{self.slide.stem}{f'.run-{number}' * (number > 1)}.json"
            stamps[path], is_intact = _inspect(path) if path.is_file() else ({}, True)
            if is_intact:
                break
        return stamps

    def _check_alone(self) -> None:
        if self.namesakes:
            raise InputError(
                f"{self.slide} has the same stem as {quoted(self.namesakes)}, so they would share "
                "one annotation file. Rename one."
            )


def _inspect(path: Path) -> tuple[Mapping[str, Any], bool]:
    """A file's stamp, and whether it is byte for byte as a run wrote it."""
    content = read_bytes(path, limit_mib=LIMIT_MIB)
    try:
        stamp = stamp_in(documents_in(json_text.load(path))[0].get("attributes"))
    except (ValueError, IndexError):
        stamp = {}
    unsealed = content.replace(str(stamp.get(_SEAL)).encode(), _BLANK_SEAL.encode(), 1)
    return stamp, _SEAL in stamp and _sealed(unsealed) == content


def _sealed(content: bytes) -> bytes:
    """Fill in a digest of the whole file, so that any edit shows, even a label or a colour."""
    seal = hashlib.sha256(content).hexdigest()[: len(_BLANK_SEAL)]
    return content.replace(_BLANK_SEAL.encode(), seal.encode(), 1)
