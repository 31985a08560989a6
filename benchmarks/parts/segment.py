"""From slide file to outline file, against the ceilings and against peers with the same network."""

import json
from pathlib import Path

from big_slide import MPP
from histoloop import read_model
from histoloop.formats.annotations import read_layers
from parts import ceilings, slides
from parts.bench import Bench
from parts.interfaces import Job, Other, as_command
from parts.slides import Sample
from parts.tables import Row, ratio, seconds
from timing import Run

TIATOOLBOX, LAZYSLIDE, MONAI = PEERS = ("TIAToolbox", "LazySlide", "MONAI")
TRAINED, TRAINED_FINE = ("trained", "own"), ("trained", "fine")
NULL, NULL_FINE = ("null", "own"), ("null", "fine")
_SETTINGS = ((1024, 0), (1024, 2), (2048, 0))


def interfaces(bench: Bench):
    model = slides.model(bench, *TRAINED)
    for sample in (slides.solid(bench, 2), slides.gigapixel(bench)):
        job = Job("segment", "SegmentWSI", sample.path.parent, {"model": model})
        peer = Other.of(MONAI, _theirs(bench, MONAI, sample, model))
        ceiling = Other("network", ceilings.network(bench, model, sample.path, sample.tissue))
        yield job.row(bench, sample.label, peer, ceiling)


def against_ceilings(bench: Bench):
    solid, needle = slides.gigapixel(bench), slides.needle(bench)
    for sample, network in (
        *((solid, own) for own in (TRAINED, TRAINED_FINE, NULL, NULL_FINE)),
        *((needle, own) for own in (TRAINED, TRAINED_FINE)),
    ):
        model = slides.model(bench, *network)
        decoding = ceilings.decoding(sample.path, sample.tissue, read_model(model).card.mpp)
        predicting = ceilings.network(bench, model, sample.path, sample.tissue)
        run = _ours(bench, sample.path, model)
        start = _ours(bench, slides.speck(bench), slides.model(bench, network[0], "own"))
        slower, rest = max(decoding, predicting), run.seconds - start.seconds
        extra = ceilings.pixels_run(model, sample.path, sample.tissue)
        yield _setting(sample, model) | {
            "Histoloop": seconds(run.seconds),
            "Start-up": seconds(start.seconds),
            "Decoding alone": seconds(decoding),
            "Network alone": seconds(predicting),
            "Share": f"{slower / run.seconds:.0%}",
            "Without start-up": f"{slower / rest:.0%}" if rest > 0 else "",
            "Pixels run": f"{extra:.2f}x",
            "Share, on those": f"{max(decoding, predicting * extra) / rest:.0%}"
            if rest > 0
            else "",
        }


def against_peers(bench: Bench):
    solid, model = slides.gigapixel(bench), slides.model(bench, *TRAINED)
    for sample in (solid, slides.needle(bench)):
        yield from (_race(bench, peer, sample, TRAINED) for peer in PEERS)
    yield from (_race(bench, TIATOOLBOX, solid, own) for own in (TRAINED_FINE, NULL, NULL_FINE))
    recipe = bench.peer("timm", "histocloud_recipe", solid.path, bench.size(2, 1))
    estimate, ours = float(recipe.output), _ours(bench, solid.path, model)
    yield _setting(solid, model) | {
        "Histoloop": str(ours),
        "Peer": "Histo-Cloud's recipe, with its own network",
        "Its run": f"{seconds(estimate)}, estimated",
        "Ratio": ratio(estimate / ours.seconds),
    }


def against_more_peers(bench: Bench):
    solid = slides.gigapixel(bench)
    for peer in (LAZYSLIDE, MONAI):
        yield from (_race(bench, peer, solid, own) for own in (TRAINED_FINE, NULL, NULL_FINE))
    yield from (_race(bench, peer, solid, TRAINED, "--runtime=openvino") for peer in PEERS)


def peer_settings(bench: Bench):
    """The search for the defaults in the peers' scripts."""
    for peer, tile, workers in ((peer, *own) for peer in PEERS for own in _SETTINGS):
        options = f"--tile={tile}", f"--workers={workers}"
        yield _race(bench, peer, slides.gigapixel(bench), TRAINED, *options)


def memory(bench: Bench):
    samples = slides.solid(bench, 4), slides.gigapixel(bench), _largest(bench)
    sources = {sample.label: sample.path for sample in samples}
    for label, source in (sources | {"The training biopsies": bench.data / "kidney/train"}).items():
        yield {"Input": label, "Histoloop": str(_ours(bench, source, bench.model))}


def gpu(bench: Bench):
    sample, model = _largest(bench), slides.model(bench, *TRAINED_FINE)
    run = as_command("segment", sample.path, model=model, output=bench.scratch(), device="cuda")
    rate = f"{sample.tissue.area / 1e6 / run.seconds:,.0f}"
    yield _setting(sample, model) | {"Histoloop": str(run), "Level-0 Mpx/s": rate}


def _largest(bench: Bench) -> Sample:
    return slides.solid(bench, bench.size(50, 6), "train", 1)


def _setting(sample: Sample, model: Path) -> Row:
    network = model.stem.partition("-")[0].title()
    return {"Slide": sample.label, "Network": f"{network}, {read_model(model).card.mpp:.2g} µm/px"}


def _race(bench: Bench, peer: str, sample: Sample, network: tuple[str, str], *options: str) -> Row:
    model = slides.model(bench, *network)
    ours, theirs = _ours(bench, sample.path, model), _theirs(bench, peer, sample, model, *options)
    name = " ".join([peer, *options])
    row = _setting(sample, model) | {"Histoloop": str(ours), "Peer": name}
    if not theirs:
        return row | {"Its run": "not installed"}
    return row | {
        "Its run": str(theirs),
        "Ratio": ratio(theirs.seconds / ours.seconds),
        "Outlines, ours and its": f"{int(ours.output):,} and {int(theirs.output):,}",
    }


def _ours(bench: Bench, source: Path, model: Path) -> Run:
    """Its output is the number of outlines."""
    classes = read_model(model).card.class_names

    def run() -> Run:
        ended = as_command("segment", source, model=model, output=(found := bench.scratch()))
        layers = [own for path in found.glob("*.json") for own in json.loads(path.read_bytes())]
        count = sum(len(layer["elements"]) for layer in layers if layer["name"] in classes)
        return ended._replace(output=str(count))

    return bench.once((source, model), lambda: bench.repeated(run))


def _theirs(bench: Bench, peer: str, sample: Sample, model: Path, *options: str) -> Run | None:
    """Its output is the number of outlines that are as large as the model asks for."""

    def run() -> Run | None:
        # On solid tissue a mask would only cost time, and Otsu's threshold would drop some.
        mask = ["--mask"] * (not sample.is_solid)
        files = sample.path, model, (found := bench.scratch())
        if not (
            ended := bench.peer(peer.lower(), f"{peer.lower()}_segment", *files, *mask, *options)
        ):
            return None
        least = min(own.min_area_um2 for own in read_model(model).card.classes) / MPP**2
        layers = read_layers(found / "slide.json")
        count = sum(shape.geometry.area >= least for layer in layers for shape in layer.shapes)
        return ended._replace(output=str(count))

    return bench.once((peer, sample.path, model, options), run)
