"""Telling a path from a server's address."""

from pathlib import Path
from typing import TypeAlias

Location: TypeAlias = Path | str
"""A path, or the address of something on a server."""


def is_address(location: object) -> bool:
    return isinstance(location, str) and location.lower().startswith(("http://", "https://"))
