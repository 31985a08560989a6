"""The `histoloop` command. Its options and help come from the jobs' signatures."""

import gc
import inspect
import signal
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Group, Parameter

import histoloop
from histoloop.cli.terminal import showing_progress
from histoloop.core.errors import InputError
from histoloop.core.version import VERSION

JOBS = ("train", "segment", "evaluate", "demo")

_ADVANCED = Group("Advanced", sort_key=1)
_PATHS = {"source", "output", "model", "compare", "start_from", "table", "weights"}
_EVERYDAY = {"source", "output", "model", "compare", "start_from", "table", "layers", "names"}
_EVERYDAY |= {"minutes", "steps", "mpp", "region", "heatmaps", "group_by"}
_INTERRUPTED = 130


def main() -> None:
    # Imports and outlines make many objects and no garbage. At Python's default threshold,
    # searching them during the job and again at exit takes a fifth of a short run.
    gc.set_threshold(200_000)
    # Containers and batch systems stop a job with SIGTERM; it should end as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(sys.argv[1:])
    gc.freeze()


def run(arguments: Sequence[str]) -> None:
    app = App(
        name="histoloop",
        help=histoloop.__doc__,
        version=VERSION,
        result_action="return_value",
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
    )
    # Load only the job that was asked for.
    for name in [name for name in JOBS if name in arguments[:1]] or JOBS:
        app.command(_as_command(getattr(histoloop, name)), name=name)
    try:
        with showing_progress():
            app(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)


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
    name, kind = parameter.name, parameter.annotation
    if name in _PATHS:
        kind = Path | None if parameter.default is None else Path
    elif name in ("layers", "names"):
        return Annotated[str, Parameter(show_default=False)]
    elif name == "recipe":
        return Annotated[kind, Parameter(name="*", group=_ADVANCED)]
    return kind if name in _EVERYDAY else Annotated[kind, Parameter(group=_ADVANCED)]
