"""The list of plugins. It imports nothing heavy, because the server asks for it often."""

from pathlib import Path

PLUGINS = {
    "TrainNetwork": ("train", "Train a model"),
    "SegmentWSI": ("segment", "Segment a slide"),
    "RankSlides": ("rank", "Find what to correct next"),
    "EvaluateModel": ("evaluate", "Evaluate a model"),
}
"""Each plugin's job, which has a module of its name in `jobs`, and its title."""


def xml_file(plugin: str) -> Path:
    """Written by `python -m histoloop.slicer.specs`."""
    return Path(__file__).with_name("xml") / f"{plugin}.xml"
