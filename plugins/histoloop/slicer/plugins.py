"""The list of plugins. It imports nothing heavy, because the server asks for it often."""

from pathlib import Path

PLUGINS = {
    "TrainNetwork": ("train.train", "Train a model"),
    "SegmentWSI": ("segment.segment", "Segment a slide"),
    "RankSlides": ("rank.rank", "Find what to correct next"),
    "EvaluateModel": ("evaluate.evaluate", "Evaluate a model"),
    "ImportAnnotations": ("transfer_panels.import_panel", "Import annotations"),
    "ExportAnnotations": ("transfer_panels.export_panel", "Export annotations"),
    "IngestAperioXML": ("transfer_panels.ingest_aperio_xml", "Import ImageScope XML"),
    "ExportAperioXML": ("transfer_panels.export_aperio_xml", "Export ImageScope XML"),
}
"""Each plugin's module and function in `jobs`, and its title."""


def xml_file(plugin: str) -> Path:
    """Written by `python -m histoloop.slicer.specs`."""
    return Path(__file__).with_name("xml") / f"{plugin}.xml"
