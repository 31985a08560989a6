"""What the jobs' arguments share: their limits, and how a source becomes cases."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, ParamSpec, TypeAlias, TypeVar

from pydantic import ConfigDict, Field, ValidationError, validate_call

from histoloop.core.errors import InputError, quoted
from histoloop.core.layers import name_key
from histoloop.core.validation import option_error
from histoloop.formats.table import read_column
from histoloop.jobs.asks import Ask
from histoloop.models.file import Model, read_model
from histoloop.slides.slide import Slide
from histoloop.store.case import Case
from histoloop.store.places import Location as Location
from histoloop.store.places import as_file, cases_at, is_address

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Source: TypeAlias = Location | Sequence[Case]
Names: TypeAlias = str | Sequence[str]

Slides: TypeAlias = Annotated[
    Source,
    Ask("Slides", "A folder, with its subfolders.", kind="folder", alias="inputFolder", near=".."),
]
ModelFile: TypeAlias = Annotated[
    Location,
    Ask(
        "Model", "A model made by TrainNetwork.", kind="file", alias="inputModelFile", near="../.."
    ),
]
ReportFolder: TypeAlias = Annotated[
    Location | None, Ask("Save in", "The default is the subfolder Reports.", False, "folder")
]
LayerNames: TypeAlias = Annotated[Names, Ask(None, kind="names")]
Table: TypeAlias = Annotated[Location | None, Ask("Table of slides", None, False, "file")]
Mpp: TypeAlias = Annotated[
    Annotated[float, Field(ge=0.01, le=1000)] | None, Ask("Pixel size", everyday=False)
]
OverrideMpp: TypeAlias = Annotated[bool, Ask("Force the pixel size", everyday=False)]
IgnoreLabel: TypeAlias = Annotated[
    str, Field(pattern=r"\S"), Ask("Layer to ignore", everyday=False)
]
MinArea: TypeAlias = Annotated[
    Annotated[float, Field(ge=0)] | None, Ask("Smallest area, µm²", everyday=False)
]
MinConfidence: TypeAlias = Annotated[
    Annotated[float, Field(ge=0, le=1)] | None, Ask("Lowest confidence", everyday=False)
]
WeightsFolder: TypeAlias = Annotated[Location | None, Ask(None, None, False, "folder")]
Threads: TypeAlias = Annotated[int, Field(ge=1, le=1024)] | None

log = logging.getLogger(__name__)


def job(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Check a job's arguments against its signature, for every kind of caller."""
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    checked = validate_call(config=config)(function)

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return checked(*args, **kwargs)
        except ValidationError as error:
            if error.title != function.__name__:
                raise
            raise option_error(error) from None

    return run


def cases_in(source: Source, results: Location | None = None) -> Sequence[Case]:
    if isinstance(source, Path | str):
        return cases_at(source, results)
    if not source:
        raise InputError("The list of slides is empty.")
    return source


def load_model(location: Location) -> Model:
    with as_file(location) as path:
        model = read_model(path)
    return replace(model, path=Path(model.name)) if is_address(location) else model


def name_list(names: Names, option: str) -> list[str]:
    """Names come as a list, or as one text with commas."""
    parts = (names.split(",") if names.strip() else []) if isinstance(names, str) else names
    listed = [name.strip() for name in parts]
    if not all(listed) or len(set(map(name_key, listed))) < len(listed):
        raise InputError(f"{option} has an empty or repeated name: {quoted(listed)}.")
    return listed


@dataclass(frozen=True)
class Scale:
    """The user's word on pixel sizes."""

    mpp: float | None
    override: bool

    def __post_init__(self) -> None:
        if self.override and self.mpp is None:
            raise InputError("--override-mpp needs --mpp.")

    def open(self, case: Case) -> Slide:
        return case.open_slide(mpp=self.mpp, override_mpp=self.override)

    def warn_if_unused(self, slide: Slide) -> None:
        if self.mpp and abs(slide.pixel_size.mean / self.mpp - 1) > 0.05:
            message = "%s states %.3g µm per pixel, which was used; --override-mpp forces --mpp."
            log.warning(message, slide.name, slide.pixel_size.mean)


def facts(cases: Sequence[Case], key: str, table: Location | None) -> dict[str, str]:
    """Each case's value for a key, from the table or else from the store. Some may have none."""
    stored = {case.name: value for case in cases if (value := case.metadata(key))}
    if not table:
        return stored
    with as_file(table) as path:
        return stored | read_column(path, key, [case.name for case in cases])
