"""Pydantic's complaints about options, in the command line's words."""

from pydantic import ValidationError

from histoloop.core.errors import InputError


def option_error(error: ValidationError) -> InputError:
    first = error.errors()[0]
    name = first["loc"][0]
    option = f"--{name.replace('_', '-')}" if isinstance(name, str) else "source"
    return InputError(f"{option}: {first['msg']}.")
