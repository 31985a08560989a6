"""Time `convert` as whole processes: against its peers, up to a million outlines, and on a mask."""

import argparse
import statistics
import sys
from pathlib import Path

from timing import Run, timed

HERE = Path(__file__).parent
PARTS = ("peers", "scaling", "slide")
ENDINGS = {"geojson": ".geojson", "list": ".json", "dsa": ".json", "mask": ".tif"}
COUNT, SPACING_PX, REPEATS = 100_000, 32, 3
PEER_LIMIT_S = 60
# From, to, and the peer's way.
RACES = (
    ("list", "asap", "wholeslidedata_to_asap"),
    ("asap", "geojson", "wholeslidedata_from_asap"),
    ("geojson", "geojson", "tiatoolbox_geojson"),
    ("mask", "geojson", "tiatoolbox_mask"),
    ("mask", "dsa", "histomicstk_mask"),
)


def drawn(work: Path, format_: str, count: int, spacing: float = SPACING_PX) -> Path:
    path = work / f"{count}-{spacing}-{format_}{ENDINGS.get(format_, '.xml')}"
    if not path.exists():
        timed(sys.executable, HERE / "drawn_cells.py", count, spacing, path)
    return path


def ours(source: Path, to: str, repeats: int = 1) -> Run:
    command = (sys.executable, "-m", "histoloop", "convert", source, source.with_name("ours"))
    runs = [timed(*command, "--to", to, "--overwrite") for _ in range(repeats)]
    return Run(statistics.median(run.seconds for run in runs), max(run.mib for run in runs))


def peers(work: Path, pythons: dict[str, Path]) -> None:
    for source_format, to, way in RACES:
        source = drawn(work, source_format, COUNT)
        line = f"{source_format} to {to}: {(own := ours(source, to, REPEATS))}"
        if python := pythons[way.partition("_")[0]]:
            files = (source, work / "peer.json")
            peer = timed(python, HERE / "peers/convert.py", way, *files, limit_s=PEER_LIMIT_S)
            line += "; stopped" * (peer.seconds >= PEER_LIMIT_S)
            line += f"; {way}: {peer}; {peer.seconds / own.seconds:.1f}x"
        print(line, flush=True)


def scaling(work: Path) -> None:
    for source_format, to in (
        ("aperio", "dsa"),
        ("dsa", "aperio"),
        ("geojson", "mask"),
        ("mask", "dsa"),
    ):
        runs = [ours(drawn(work, source_format, count), to) for count in (100, COUNT, 10 * COUNT)]
        print(
            f"{source_format} to {to}, 100, {COUNT:,} and {10 * COUNT:,}:",
            *runs,
            sep="  ",
            flush=True,
        )


def slide(work: Path) -> None:
    """The same outlines, spread over ever more pixels."""
    for spacing in (32, 100, 316):
        painting = ours(drawn(work, "geojson", COUNT, spacing), "mask")
        tracing = ours((work / "ours").replace(work / "spread.tif"), "geojson")
        print(
            f"{COUNT * spacing**2 / 1e9:.1f} Gpx: painted in {painting}; traced in {tracing}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--wholeslidedata", type=Path, help="a Python that has it")
    parser.add_argument("--tiatoolbox", type=Path, help="a Python that has it")
    parser.add_argument("--histomicstk", type=Path, help="a Python that has it")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    if "peers" in given.parts:
        peers(given.work, vars(given))
    if "scaling" in given.parts:
        scaling(given.work)
    if "slide" in given.parts:
        slide(given.work)


if __name__ == "__main__":
    main()
