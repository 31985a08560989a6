"""Reading users' files within a limit, and writing ours whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from histoloop.core.errors import InputError


@contextmanager
def explaining(path: Path, action: str) -> Iterator[None]:
    """Turn the system's refusals (missing file, no rights, full disk) into plain messages."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {action} {path}: {error.strerror or error}.") from error


def read_bytes(path: Path, *, limit_mib: int) -> bytes:
    with explaining(path, "read"):
        if path.stat().st_size > limit_mib << 20:
            raise InputError(f"{path} is larger than the limit of {limit_mib} MiB.")
        return path.read_bytes()


def check_writable(path: Path) -> None:
    """Refuse, before any long work, a file that could not be written. Creates nothing."""
    with explaining(path, "write"):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"Cannot write {path}: {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: {nearest} is read-only. Choose another --output.")


def write_whole(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that no reader and no crash sees half of it."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    with explaining(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def printable_name(path: Path) -> str:
    """A file's name as text. Names from old shares may hold bytes that are not UTF-8."""
    return os.fsencode(path.name).decode(errors="backslashreplace")
