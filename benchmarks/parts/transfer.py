"""Importing outlines to a server and exporting them, beside the server's own time."""

import sys
import uuid
from pathlib import Path

from histoloop.formats.annotations import read_layers
from histoloop.formats.context import Notes
from histoloop.formats.dsa import dump_layer
from parts import slides
from parts.bench import PEERS, Bench, clocked
from parts.drawn_cells import drawn
from parts.interfaces import Other, as_command, as_job, in_python, job_row
from timing import Run, timed

_SCRIPT = "a plain script"


def rows(bench: Bench):
    return _rows(bench, bench.size((100, 15_000), (100,)))


def largest(bench: Bench):
    return _rows(bench, bench.size((100_000,), (1000,)))


def _rows(bench: Bench, counts: tuple[int, ...]):
    for count in counts if bench.has_server else ():
        transfer = _Transfer(bench, drawn(bench, "aperio", count, 25))
        yield transfer.importing(f"`import-annotations`, {count:,} outlines from Aperio")
        yield transfer.exporting(f"`export-annotations`, {count:,} outlines to Aperio")


class _Transfer:
    """Each import gets a new slide, since a second one would add nothing."""

    def __init__(self, bench: Bench, file: Path) -> None:
        self._bench, self._file, self._person = bench, file, bench.person
        self._api = f"{self._person.site}/api/v1"
        self._slide: dict = {}

    def importing(self, label: str):
        bench, file = self._bench, self._file
        stored = self._person.upload(file, self._folder())["_id"]
        bodies = [b"".join(dump_layer(layer, Notes())) for layer in read_layers(file)]

        def on_a_new_slide(way) -> Run:
            self._slide = self._person.upload(slides.speck(bench), self._folder())
            return way()

        def post() -> None:
            for body in bodies:
                self._request("POST", "annotation", {"itemId": self._slide["itemId"]}, body)

        def script() -> Run:
            return self._script("upload", file)

        peer, ceiling, *runs = (
            bench.repeated(lambda way=way: on_a_new_slide(way))
            for way in (
                script,
                lambda: clocked(post),
                lambda: in_python("import_annotations", self._address, files=file),
                lambda: as_command("import_annotations", self._address, files=file),
                lambda: self._job("ImportAnnotations", files=stored),
            )
        )
        return job_row(label, runs, Other.of(_SCRIPT, peer), Other.of("the server", ceiling))

    def exporting(self, label: str):
        bench = self._bench
        layers = self._person.client.get("annotation", {"itemId": self._slide["itemId"]})

        def export(way) -> Run:
            output = bench.scratch() / "all.zip"
            return way("export_annotations", self._address, output=output, to="aperio")

        peer, ceiling, *runs = map(
            bench.repeated,
            (
                lambda: self._script("download", bench.scratch() / "a.xml"),
                lambda: clocked(
                    lambda: [self._request("GET", f"annotation/{r['_id']}") for r in layers]
                ),
                lambda: export(in_python),
                lambda: export(as_command),
                lambda: self._job("ExportAnnotations", to="aperio"),
            ),
        )
        return job_row(label, runs, Other.of(_SCRIPT, peer), Other.of("the server", ceiling))

    @property
    def _address(self) -> str:
        return self._person.address("item", self._slide["itemId"])

    def _folder(self) -> str:
        return self._person.subfolder(uuid.uuid4().hex)

    def _request(self, method: str, path: str, query=None, body: bytes | None = None) -> None:
        self._person.client.sendRestRequest(method, path, query, data=body, jsonResp=False)

    def _job(self, plugin: str, **settings) -> Run:
        return as_job(self._bench, plugin, inputImageFile=self._slide["_id"], **settings)

    def _script(self, way: str, file: Path) -> Run:
        script = PEERS / "plain_formats.py"
        return timed(sys.executable, script, way, file, self._api, self._slide["itemId"])
