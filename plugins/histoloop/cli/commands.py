"""The commands. Their options and help come from the jobs' signatures."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any

from cyclopts import App, Group, Parameter

import histoloop
from histoloop.cli.listening import INTERRUPTED
from histoloop.cli.terminal import showing_progress
from histoloop.core.errors import InputError
from histoloop.core.version import VERSION
from histoloop.jobs.asks import ask_of

JOBS = (
    *("train", "segment", "rank", "evaluate", "features", "fetch-features"),
    *("banff", "calibrate", "raters", "agreement", "glomeruli"),
    *("convert", "import-annotations", "export-annotations"),
    *("demo", "serve", "register"),
)

_ADVANCED = Group("Advanced", sort_key=1)


def run_command(arguments: Sequence[str]) -> None:
    app = App(
        name="histoloop",
        help=histoloop.__doc__,
        version=VERSION,
        result_action="return_value",
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
    )
    # Load only the job that was asked for.
    for name in [name for name in JOBS if name in arguments[:1]] or JOBS:
        app.command(_as_command(getattr(histoloop, name.replace("-", "_"))), name=name)
    try:
        with showing_progress():
            app(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)


def _as_command(job: Callable[..., object]) -> Callable[..., None]:
    """The job, with the narrower types that a command line can express."""

    @wraps(job)
    def command(*args: object, **kwargs: object) -> None:
        job(*args, **kwargs)

    signature = inspect.signature(job)
    parameters = [
        parameter.replace(annotation=_annotation(parameter))
        for parameter in signature.parameters.values()
    ]
    del command.__wrapped__
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _annotation(parameter: inspect.Parameter) -> Any:
    ask, kind = ask_of(parameter), parameter.annotation
    # A Path would lose one of the two slashes of an address.
    if ask.is_place:
        kind = str | None if parameter.default is None else str
    elif ask.kind == "names":
        kind = Annotated[str, Parameter(show_default=False)]
    elif dataclasses.is_dataclass(kind):
        kind = Annotated[kind, Parameter(name="*")]
    is_everyday = ask.everyday or parameter.name == "output"
    return kind if is_everyday else Annotated[kind, Parameter(group=_ADVANCED)]
