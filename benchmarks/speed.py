"""Time slide file to outline file, as whole processes, against TIAToolbox and Histo-Cloud."""

import argparse
import itertools
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from timing import Run, timed

HERE = Path(__file__).parent
PARTS = ("peer", "histocloud", "memory")
REPEATS = 3
LARGE_SLIDE_MPX = 10_486
PEER_TILES = (1024, 2048)
PEER_WORKERS = (0, 1, 2)


class Bench:
    def __init__(self, work: Path, peer_python: Path | None) -> None:
        self.work, self.peer_python = work, peer_python

    def segment(self, source: Path, model: str, device: str = "cpu") -> Run:
        output = self.work / "ours"
        shutil.rmtree(output, ignore_errors=True)
        options = ("--model", self.work / f"{model}.model", "--output", output, "--device", device)
        return timed(sys.executable, "-m", "histoloop", "segment", source, *options)

    def ours(self, slide: str, model: str) -> Run:
        runs = [self.segment(self.work / f"{slide}.tif", model) for _ in range(REPEATS)]
        return Run(statistics.median(run.seconds for run in runs), max(run.mib for run in runs))

    def peer(self, slide: str, model: str, settings: tuple[str, int, int]) -> Run:
        files = (self.work / f"{slide}.tif", self.work / f"{model}.model", self.work / "peer")
        options = (
            f"--{name}={value}"
            for name, value in zip(("runtime", "tile", "workers"), settings, strict=True)
        )
        return timed(self.peer_python, HERE / "peers/tiatoolbox_segment.py", *files, *options)

    def outline_counts(self, slide: str) -> str:
        ours = json.loads((self.work / f"ours/{slide}.json").read_text())
        peer = json.loads((self.work / f"peer/{slide}.json").read_text())
        return f"{sum(len(layer['elements']) for layer in ours):,} and {len(peer['features']):,}"


def against_peer(bench: Bench, runtimes: list[str], models: list[str]) -> None:
    """The peer's settings are the quickest of a search on the same slide at the model's scale."""
    print("| Network, scale | Histoloop | TIAToolbox | Ratio | Its settings | Outlines |")
    print("|---" * 6 + "|")
    for network, group in itertools.groupby(models, lambda model: model.split("-")[0]):
        for runtime in runtimes if network == "trained" else ["float32"]:
            group = list(group)
            trials = {
                settings: bench.peer("1gpx", f"{network}-own", settings)
                for settings in itertools.product([runtime], PEER_TILES, PEER_WORKERS)
            }
            best = min(trials, key=trials.get)
            for model in group:
                ours, peer = bench.ours("1gpx", model), bench.peer("1gpx", model, best)
                peer = min(peer, trials[best]) if model.endswith("own") else peer
                ratio = f"{peer.seconds / ours.seconds:.1f}x"
                print(
                    "",
                    model,
                    ours,
                    peer,
                    ratio,
                    best,
                    bench.outline_counts("1gpx"),
                    "",
                    sep=" | ",
                    flush=True,
                )


def against_histocloud(bench: Bench) -> None:
    command = [sys.executable, HERE / "peers/histocloud_recipe.py", bench.work / "1gpx.tif"]
    recipe, ours = float(subprocess.check_output(command)), bench.ours("1gpx", "trained-own")
    print(f"Histo-Cloud's recipe: {recipe:,.0f} s; ours: {ours}; {recipe / ours.seconds:.0f}x")


def memory(bench: Bench, biopsies: Path) -> None:
    slides = [bench.work / f"{name}.tif" for name in ("small", "1gpx", "10gpx")]
    for source in (*slides, biopsies):
        print(f"{source.name}: {bench.segment(source, 'trained-own')}", flush=True)


def gpu(bench: Bench) -> None:
    run = bench.segment(bench.work / "10gpx.tif", "trained-fine", device="cuda")
    print(f"GPU at 0.5 µm/px: {run}; {LARGE_SLIDE_MPX / run.seconds:,.0f} level-0 Mpx/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kidney", type=Path, help="the folder with train/ and test/")
    parser.add_argument("model", type=Path, help="a model from accuracy.py")
    parser.add_argument("work", type=Path, help="a folder with 3 GB free")
    parser.add_argument("--peer-python", type=Path, help="the Python that has tiatoolbox 2.1")
    parser.add_argument(
        "--peer-runtimes",
        nargs="+",
        default=["bfloat16"],
        choices=("float32", "bfloat16", "openvino"),
    )
    parser.add_argument(
        "--models", nargs="+", default=["trained-own", "trained-fine", "null-own", "null-fine"]
    )
    parser.add_argument("--parts", nargs="+", choices=(*PARTS, "gpu"), default=PARTS)
    arguments = parser.parse_args()
    if "peer" in arguments.parts and not arguments.peer_python:
        parser.error("the part 'peer' needs --peer-python")

    timed(
        sys.executable,
        HERE / "prepare.py",
        arguments.kidney / "train",
        arguments.model,
        arguments.work,
    )
    bench = Bench(arguments.work, arguments.peer_python)
    if "histocloud" in arguments.parts:
        against_histocloud(bench)
    if "gpu" in arguments.parts:
        gpu(bench)
    if "memory" in arguments.parts:
        memory(bench, arguments.kidney / "train")
    if "peer" in arguments.parts:
        against_peer(bench, arguments.peer_runtimes, arguments.models)


if __name__ == "__main__":
    main()
