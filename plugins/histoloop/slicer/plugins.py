"""The list of plugins. It imports nothing heavy, because the server asks for it often."""

from pathlib import Path

PLUGINS = {
    "TrainNetwork": ("train.train", "Train a model"),
    "SegmentWSI": ("segment.segment", "Segment a slide"),
    "RankSlides": ("rank.rank", "Find what to correct next"),
    "EvaluateModel": ("evaluate.evaluate", "Evaluate a model"),
    "ExtractFeaturesFromAnnotations": ("features.features", "Measure and compare"),
    "ScoreBanff": ("banff.banff", "Score a kidney biopsy (Banff)"),
    "CompareRaters": ("raters.raters", "Compare raters"),
    "RaterAgreement": ("agreement.agreement", "Measure agreement of ratings"),
    "CalibrateGrades": ("calibrate.calibrate", "Fit cut-offs to pathologists' grades"),
    "ScoreGlomeruli": ("glomeruli.glomeruli", "Score glomeruli"),
    "ImportAnnotations": ("import_annotations.import_annotations", "Import annotations"),
    "ExportAnnotations": ("export_annotations.export_annotations", "Export annotations"),
    "IngestAperioXML": ("presets.ingest_aperio_xml", "Import ImageScope XML"),
    "ExportAperioXML": ("presets.export_aperio_xml", "Export ImageScope XML"),
}
"""Each plugin's module and function in `jobs`, and its title."""


def xml_file(plugin: str) -> Path:
    """Written by `python -m histoloop.slicer.specs`."""
    return Path(__file__).with_name("xml") / f"{plugin}.xml"
