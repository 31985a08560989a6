"""Slides in a local folder, with annotation files of the same stem beside them."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histoloop.core.errors import InputError, quoted
from histoloop.core.files import check_writable, explaining, printable_name, read_bytes, write_whole
from histoloop.core.layers import Layer, name_key
from histoloop.formats.annotations import LIMIT_MIB, PARSERS, read_layers
from histoloop.formats.dsa import dump_documents, parse_documents, to_document
from histoloop.slides.opening import fingerprint, open_slide
from histoloop.slides.slide import Slide
from histoloop.store.case import Earlier
from histoloop.store.provenance import STAMP, stamp_in

_SLIDE_SUFFIXES = {
    *(".svs", ".tif", ".tiff", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"),
    *(".dcm", ".czi", ".qptiff", ".ptif", ".btf", ".vsi", ".nd2", ".jp2"),
}
_PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
_SEAL, _BLANK_SEAL = "seal", "not-yet-computed"


@dataclass(frozen=True)
class LocalCase:
    slide: Path
    annotation_files: tuple[Path, ...]
    results: Path
    namesakes: tuple[str, ...] = ()
    """Other slides with the same stem, with which it would share annotations and results."""

    @property
    def name(self) -> str:
        return printable_name(self.slide)

    def fingerprint(self) -> str:
        return fingerprint(self.slide)

    def open_slide(self, *, mpp: float | None, override_mpp: bool) -> Slide:
        return open_slide(self.slide, mpp=mpp, override_mpp=override_mpp)

    def annotation_sets(self) -> dict[str, list[Layer]]:
        if self.annotation_files:
            self._check_alone()
        return {str(path): read_layers(path) for path in self.annotation_files}

    def metadata(self, key: str) -> str | None:
        return None

    def earlier_results(self) -> Earlier | None:
        self._check_alone()
        check_writable(self.results)
        if not self.results.exists():
            return None
        content = read_bytes(self.results, limit_mib=LIMIT_MIB)
        try:
            stamp = stamp_in(parse_documents(content)[0].get("attributes"))
        except (ValueError, IndexError):
            stamp = {}
        unsealed = content.replace(str(stamp.get(_SEAL)).encode(), _BLANK_SEAL.encode(), 1)
        is_intact = _SEAL in stamp and _sealed(unsealed) == content
        return Earlier(str(self.results), stamp.get("job"), holds_work=not is_intact)

    def save_results(self, layers: Sequence[Layer]) -> str:
        documents = [to_document(layer) for layer in layers]
        first = documents[0]["attributes"]
        first[STAMP] = {_SEAL: _BLANK_SEAL, **first[STAMP]}
        content = _sealed(dump_documents(documents))
        # Someone may have started editing while the slide was being segmented.
        if (earlier := self.earlier_results()) and earlier.holds_work:
            raise InputError(f"{self.results} was changed during the run, so it was not replaced.")
        write_whole(self.results, content)
        return str(self.results)

    def _check_alone(self) -> None:
        if self.namesakes:
            raise InputError(
                f"{self.slide} has the same stem as {quoted(self.namesakes)}, so they would share "
                "one annotation file. Rename one."
            )


def _sealed(content: bytes) -> bytes:
    """Fill in a digest of the whole file, so that any edit shows, even a label or a colour."""
    seal = hashlib.sha256(content).hexdigest()[: len(_BLANK_SEAL)]
    return content.replace(_BLANK_SEAL.encode(), seal.encode(), 1)


def local_cases(source: Path, results: Path | None = None) -> list[LocalCase]:
    """One slide, or the slides in a folder by name. Results go in `results`, or beside them."""
    with explaining(source, "read"):
        source.stat()
        folder = source if source.is_dir() else source.parent
        # Hidden files include the "._slide.svs" that macOS leaves on shared drives.
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    annotations = defaultdict(list)
    for path in files:
        if path.suffix.lower() in PARSERS and path.is_file():
            annotations[name_key(path.stem)].append(path)

    def annotations_of(slide: Path) -> tuple[Path, ...]:
        forms = dict.fromkeys((slide.stem, slide.name, slide.stem.removesuffix(".ome")))
        return tuple(path for form in forms for path in annotations.get(name_key(form), ()))

    slides = [path for path in files if path.suffix.lower() in _SLIDE_SUFFIXES]
    stems = defaultdict(list)
    for slide in slides:
        stems[name_key(slide.stem)].append(slide)
    # Beside real slides, a picture without annotations of its own is a thumbnail or a mask.
    pictures = [path for path in files if path.suffix.lower() in _PICTURE_SUFFIXES]
    pictures = [path for path in pictures if name_key(path.stem) not in stems]
    pictures = [path for path in pictures if not slides or annotations_of(path)]
    for picture in pictures:
        stems[name_key(picture.stem)].append(picture)

    chosen = sorted(slides + pictures) if source.is_dir() else [source]
    if not chosen:
        raise InputError(f"{source} holds no slides (subfolders are not searched).")
    return [
        LocalCase(
            slide,
            annotations_of(slide),
            (results or folder) / f"{slide.stem}.json",
            tuple(other.name for other in stems[name_key(slide.stem)] if other != slide),
        )
        for slide in chosen
    ]
