"""Time converting, importing, exporting and measuring through each interface."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import histoloop
from archive import SUCCESS, Person, serving
from drawn_cells import cells
from histoloop.formats.annotations import write_layers
from histoloop.formats.context import Context
from interfaces import seconds
from support import run

COUNTS, SPACING_PX = (100, 100_000), 50


def ways(person: Person, slide: Path, count: int, work: Path) -> dict:
    """Each import gets a slide of its own, since a second one would add nothing."""
    (work / "a.tif").symlink_to(slide.absolute())
    write_layers(drawn := work / "a.xml", cells(count, SPACING_PX), "aperio", Context())
    file = person.upload(drawn)["_id"]
    slides = [person.upload(slide, name=f"{count}-{number}.tif") for number in range(3)]
    first, second, _ = (person.address("item", own["itemId"]) for own in slides)

    def command(*arguments):
        return lambda: run(*arguments).check_returncode()

    def job(plugin, **settings):
        def work():
            identifier = person.submit(plugin, inputImageFile=slides[2]["_id"], **settings)
            assert person.outcome(identifier)["status"] == SUCCESS

        return work

    table = work / "table.parquet"
    return {
        "convert, Python": lambda: histoloop.convert(drawn, work / "1/a.geojson"),
        "convert, command": command("convert", drawn, work / "2/a.geojson"),
        "import, Python": lambda: histoloop.import_annotations(first, files=drawn),
        "import, command": command("import-annotations", second, "--files", drawn),
        "import, job": job("ImportAnnotations", files=file),
        "export, Python": lambda: histoloop.export_annotations(first, output=work / "1.zip"),
        "export, command": command("export-annotations", first, "--output", work / "2.zip"),
        "export, job": job("ExportAnnotations"),
        "features, Python": lambda: histoloop.features(work / "a.tif", output=table),
        "features, command": command("features", work / "a.tif", "--output", table),
        "features, job": job("ExtractFeaturesFromAnnotations", output_filename=table.name),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path, help="of at least 16,000 pixels a side")
    slide = parser.parse_args().slide
    for name in ("convert", "import_annotations", "export_annotations", "features"):
        getattr(histoloop, name)
    with tempfile.TemporaryDirectory() as work, serving(Path(work) / "home") as archive:
        person = Person(archive)
        os.environ["GIRDER_API_KEY"] = person.key
        for count in COUNTS:
            (folder := Path(work) / str(count)).mkdir()
            for name, way in ways(person, slide, count, folder).items():
                print(f"{count:,} outlines, {name}: {seconds(way):.1f} s", flush=True)


if __name__ == "__main__":
    main()
