"""The panels of `import_annotations` and `export_annotations`, and Histo-Cloud's presets of them.

The viewer fills in the open slide by itself, so a folder is asked for separately and outranks it.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, TypeAlias

from histoloop.core.errors import InputError
from histoloop.formats.annotations import Format
from histoloop.jobs.arguments import Names, job
from histoloop.jobs.asks import Ask
from histoloop.jobs.converting import (
    ClassesFrom,
    Converted,
    Downsample,
    HolesLayer,
    NewNames,
    OnlyLayers,
    Values,
)
from histoloop.jobs.export_annotations import export_annotations
from histoloop.jobs.import_annotations import import_annotations
from histoloop.store.locations import Location

OneSlide: TypeAlias = Annotated[
    str | None,
    Ask("Slide", "The slide, unless a folder is chosen.", True, "slide", "inputImageFile"),
]
WholeFolder: TypeAlias = Annotated[
    str | None,
    Ask(
        "Or a whole folder", "Every slide in it and its subfolders.", True, "folder", "inputFolder"
    ),
]
Files: TypeAlias = Annotated[
    Location | None,
    Ask(
        "File or zip",
        "Leave this empty to use the files that lie among the slides and have their names.",
        kind="file",
    ),
]
ZipFolder: TypeAlias = Annotated[
    Location | None,
    Ask(
        "Save in", "The default is the subfolder Exports.", False, "folder", "output_folder_folder"
    ),
]


@job
def import_panel(
    *,
    slide: OneSlide = None,
    folder: WholeFolder = None,
    files: Files = None,
    layers: OnlyLayers = "",
    names: NewNames = "",
    classes_from: ClassesFrom = "layer",
    holes_layer: HolesLayer = None,
    downsample: Downsample = None,
    mask_values: Values = None,
) -> list[Converted]:
    """Add outlines from ImageScope, QuPath, ASAP, HALO, NDP.view or masks to their slides."""
    return import_annotations(
        _chosen(slide, folder),
        files=files,
        layers=layers,
        names=names,
        classes_from=classes_from,
        holes_layer=holes_layer,
        downsample=downsample,
        mask_values=mask_values,
    )


@job
def ingest_aperio_xml(
    *,
    slide: OneSlide = None,
    folder: WholeFolder = None,
    files: Files = None,
    names: Annotated[Names, Ask("Names for nameless layers", kind="names", alias="classes")] = "",
) -> list[Converted]:
    """Add the outlines in ImageScope XML files to the slides of the same names."""
    return import_annotations(_chosen(slide, folder), files=files, names=names, only_xml=True)


@job
def export_panel(
    *,
    slide: OneSlide = None,
    folder: WholeFolder = None,
    to: Annotated[
        Format, Ask("Format", "QuPath reads geojson, and ImageScope aperio.")
    ] = "geojson",
    layers: OnlyLayers = "",
    output: ZipFolder = None,
    downsample: Downsample = None,
    mask_values: Values = None,
) -> list[Converted]:
    """Save layers as a zip of files for QuPath, ImageScope, ASAP, HALO or NDP.view, or as masks."""
    return export_annotations(
        _chosen(slide, folder),
        output=output,
        to=to,
        layers=layers,
        downsample=downsample,
        mask_values=mask_values,
    )


@job
def export_aperio_xml(
    *,
    slide: OneSlide = None,
    folder: WholeFolder = None,
    layers: Annotated[Names, Ask("Only these layers", kind="names", alias="classes")] = "",
    output: ZipFolder = None,
) -> list[Converted]:
    """Save layers as a zip of XML files for ImageScope."""
    return export_annotations(_chosen(slide, folder), output=output, to="aperio", layers=layers)


def _chosen(slide: str | None, folder: str | None) -> str:
    if not (address := folder or slide):
        raise InputError("Choose a slide or a folder.")
    return address


def _explain_as(job: Callable[..., object], *panels: Callable[..., object]) -> None:
    """A panel's settings are explained in the words of the job that it calls."""
    _, heading, arguments = (inspect.getdoc(job) or "").partition("Args:")
    for panel in panels:
        panel.__doc__ = f"{panel.__doc__}\n\n{heading}{arguments}"


_explain_as(import_annotations, import_panel, ingest_aperio_xml)
_explain_as(export_annotations, export_panel, export_aperio_xml)
