"""Train on outlined whole-slide images, segment new slides and score the result."""

from importlib import import_module
from typing import TYPE_CHECKING

from histoloop.core.version import VERSION as __version__

if TYPE_CHECKING:
    from histoloop.core.errors import InputError as InputError
    from histoloop.core.progress import reporting_to as reporting_to
    from histoloop.jobs.agreement import agreement as agreement
    from histoloop.jobs.banff import banff as banff
    from histoloop.jobs.banff_layers import KidneyLayers as KidneyLayers
    from histoloop.jobs.calibrate import calibrate as calibrate
    from histoloop.jobs.convert import convert as convert
    from histoloop.jobs.converting import ConversionFailed as ConversionFailed
    from histoloop.jobs.demo import demo as demo
    from histoloop.jobs.evaluate import evaluate as evaluate
    from histoloop.jobs.export_annotations import export_annotations as export_annotations
    from histoloop.jobs.features import features as features
    from histoloop.jobs.fetch_features import fetch_features as fetch_features
    from histoloop.jobs.glomeruli import glomeruli as glomeruli
    from histoloop.jobs.import_annotations import import_annotations as import_annotations
    from histoloop.jobs.rank import rank as rank
    from histoloop.jobs.raters import raters as raters
    from histoloop.jobs.segment import SlidesFailed as SlidesFailed
    from histoloop.jobs.segment import segment as segment
    from histoloop.jobs.train import train as train
    from histoloop.models.file import read_model as read_model
    from histoloop.server.register import register as register
    from histoloop.server.serve import serve as serve
    from histoloop.training.recipe import Recipe as Recipe

# Loaded on first use, so that one job never pays for the imports of another.
_HOMES = {
    "ConversionFailed": "jobs.converting",
    "InputError": "core.errors",
    "KidneyLayers": "jobs.banff_layers",
    "Recipe": "training.recipe",
    "SlidesFailed": "jobs.segment",
    "agreement": "jobs.agreement",
    "banff": "jobs.banff",
    "calibrate": "jobs.calibrate",
    "convert": "jobs.convert",
    "demo": "jobs.demo",
    "evaluate": "jobs.evaluate",
    "export_annotations": "jobs.export_annotations",
    "features": "jobs.features",
    "fetch_features": "jobs.fetch_features",
    "glomeruli": "jobs.glomeruli",
    "import_annotations": "jobs.import_annotations",
    "rank": "jobs.rank",
    "raters": "jobs.raters",
    "read_model": "models.file",
    "register": "server.register",
    "reporting_to": "core.progress",
    "segment": "jobs.segment",
    "serve": "server.serve",
    "train": "jobs.train",
}
__all__ = ["__version__"]
__all__ += _HOMES


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'histoloop' has no attribute {name!r}")
    return getattr(import_module(f"histoloop.{_HOMES[name]}"), name)
