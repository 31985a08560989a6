"""Time `segment` through each interface, from the call until the outlines are stored."""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import histoloop
from archive import SUCCESS, Person, serving
from support import run

REPEATS = 3


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ways(person: Person, slide: Path, model: Path, output: Path) -> dict:
    """Each takes a smallest area. A new one keeps the slide from counting as already done."""
    file, model_id = person.upload(slide), person.upload(model)["_id"]

    def command(source, *options):
        def segment(area):
            result = run("segment", source, "--model", model, "--min-area-um2", area, *options)
            result.check_returncode()

        return segment

    def job(area):
        settings = {"inputImageFile": file["_id"], "inputModelFile": model_id, "min_area_um2": area}
        assert person.outcome(person.submit("SegmentWSI", **settings))["status"] == SUCCESS

    return {
        "Python, warm": lambda area: histoloop.segment(
            slide, model=model, output=output, min_area_um2=area
        ),
        "Command": command(slide, "--output", output),
        "Command, slide on the server": command(person.address("item", file["itemId"])),
        "Job on the server": job,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model from accuracy.py")
    parser.add_argument("slides", type=Path, nargs="+")
    given = parser.parse_args()

    areas = itertools.count(2000)
    with tempfile.TemporaryDirectory() as work, serving(Path(work) / "home") as archive:
        person = Person(archive)
        os.environ["GIRDER_API_KEY"] = person.key
        for slide in given.slides:
            for name, way in ways(person, slide, given.model, Path(work) / "found").items():
                times = [seconds(lambda way=way: way(next(areas))) for _ in range(REPEATS)]
                print(f"{slide.name}, {name}: {statistics.median(times):.1f} s", flush=True)
    for arguments in (["--list_cli"], ["SegmentWSI", "--xml"]):
        print(*arguments, f"{min(seconds(lambda a=arguments: run(*a)) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
