"""What the jobs' arguments share: their limits, and how a source becomes cases."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, ParamSpec, TypeAlias, TypeVar

from pydantic import ConfigDict, Field, ValidationError, validate_call

from histoloop.core.errors import InputError, quoted
from histoloop.core.layers import name_key
from histoloop.core.validation import option_error
from histoloop.formats.table import read_column
from histoloop.slides.slide import Slide
from histoloop.store.case import Case
from histoloop.store.local import local_cases

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Location: TypeAlias = Path | str
Source: TypeAlias = Path | str | Sequence[Case]
Names: TypeAlias = str | Sequence[str]
Mpp: TypeAlias = Annotated[float, Field(ge=0.01, le=1000)]
Threads: TypeAlias = Annotated[int, Field(ge=1, le=1024)]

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
        return local_cases(Path(source), None if results is None else Path(results))
    if not source:
        raise InputError("The list of slides is empty.")
    return source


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
    listed = read_column(Path(table), key, [case.name for case in cases]) if table else {}
    return stored | listed
