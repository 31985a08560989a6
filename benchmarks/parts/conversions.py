"""Converting files of outlines."""

from pathlib import Path

from histoloop.formats.annotations import ending_of
from parts import ceilings
from parts.bench import Bench
from parts.drawn_cells import drawn
from parts.interfaces import Other, as_command, in_python, job_row
from parts.tables import ratio
from timing import Run

_PEER_LIMIT_S = 60
# From, to, and the peer's way.
_RACES = (
    ("list", "asap", "wholeslidedata_to_asap"),
    ("asap", "geojson", "wholeslidedata_from_asap"),
    ("geojson", "geojson", "tiatoolbox_geojson"),
    ("mask", "geojson", "tiatoolbox_mask"),
    ("mask", "dsa", "histomicstk_mask"),
)


def interfaces(bench: Bench):
    for count in (100, _many(bench)):
        source = drawn(bench, "aperio", count)
        runs = [_ours(bench, source, "dsa", way) for way in (in_python, as_command)]
        script = bench.peer("json", "plain_formats", "to_dsa", source, bench.scratch() / "a.json")
        label = f"`convert`, {count:,} outlines from Aperio to DSA"
        peer = Other.of("a plain script", script)
        yield job_row(label, [*runs, None], peer, ceilings.parsing(bench, source))


def against_peers(bench: Bench):
    for format_, to, way in _RACES:
        source, peer = drawn(bench, format_, _many(bench)), way.partition("_")[0]
        ours, target = _ours(bench, source, to), bench.scratch() / "peer.json"
        row = {"Conversion": f"{format_} to {to}", "Histoloop": str(ours), "Peer": peer}
        if theirs := bench.peer(peer, "convert", way, source, target, limit_s=_PEER_LIMIT_S):
            over = "over " * (theirs.seconds >= _PEER_LIMIT_S)
            row |= {
                "Its run": f"{over}{theirs}",
                "Ratio": over + ratio(theirs.seconds / ours.seconds),
            }
        yield row | {"Its run": row.get("Its run", "not installed")}


def sizes(bench: Bench):
    for format_, to in (("aperio", "dsa"), ("dsa", "aperio"), ("geojson", "mask"), ("mask", "dsa")):
        yield {"Conversion": f"{format_} to {to}"} | {
            f"{count:,} outlines": str(_ours(bench, drawn(bench, format_, count), to))
            for count in (100, _many(bench), 10 * _many(bench))
        }


def masks(bench: Bench):
    """The same outlines, spread ever further."""
    count = _many(bench)
    for spacing in (32, 100, 316):
        source, mask = drawn(bench, "geojson", count, spacing), bench.scratch() / "mask.tif"
        yield {
            f"{count:,} outlines on": f"{count * spacing**2 / 1e9:.2g} Gpx",
            "Painting": str(as_command("convert", source, mask)),
            "Tracing": str(_ours(bench, mask, "geojson")),
        }


def _many(bench: Bench) -> int:
    return bench.size(100_000, 500)


def _ours(bench: Bench, source: Path, to: str, way=as_command) -> Run:
    name = f"converted{ending_of(to)}"
    return bench.repeated(lambda: way("convert", source, bench.scratch() / name, to=to))
