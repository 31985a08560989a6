"""A server's files and compiled networks, kept from one job to the next in a private folder.

A job reads a copy through a hard link, so another job may drop it from the cache at any time.
"""

import math
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.core.files import write_whole

FOLDER_VARIABLE, LIMIT_VARIABLE = "HISTOLOOP_CACHE", "HISTOLOOP_CACHE_GIB"

_DEFAULT_LIMIT_BYTES = 20 << 30
# The temporary folder may be small, or in memory.
_MOST_OF_THE_DISK = 0.2
# As long as a job's token lasts.
_KEPT_S = 7 * 86_400


def room_bytes() -> float:
    """What the cache may hold. Without one, the same goes for a job's own copies."""
    disk = shutil.disk_usage(own_folder() or tempfile.gettempdir())
    return min(_limit_bytes() or _DEFAULT_LIMIT_BYTES, _MOST_OF_THE_DISK * disk.total)


def _limit_bytes() -> int:
    if not (text := os.environ.get(LIMIT_VARIABLE, "").strip()):
        return _DEFAULT_LIMIT_BYTES
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * (1 << 30))
    raise InputError(f"{LIMIT_VARIABLE} must be a number of GiB, or 0 to keep no copies.")


def workspace() -> "tempfile.TemporaryDirectory[str]":
    """A job's own folder, on the cache's disk."""
    return tempfile.TemporaryDirectory(prefix="histoloop-", dir=own_folder())


def copy_of(key: str, path: Path, fetch: Callable[[Path], None]) -> None:
    """Put the copy that has this key at `path`. Of jobs that lack it at once, one fetches it.

    It is kept only if `path` is on the cache's disk.
    """
    if not (folder := own_folder()):
        fetch(path)
    elif not _take(folder / key, path):
        from filelock import FileLock

        with ExitStack() as lock:
            # Without a lock, the worst is a second download.
            with suppress(OSError, NotImplementedError):
                lock.enter_context(FileLock(folder / f"{key}.lock"))
            if not _take(folder / key, path):
                fetch(path)
                with suppress(OSError):
                    _keep(path, folder / key)


def kept(key: str, make: Callable[[], bytes]) -> bytes:
    """What takes long to make, as a copy like any other."""

    def write(path: Path) -> None:
        path.write_bytes(make())

    with suppress(OSError), workspace() as folder:
        copy_of(key, path := Path(folder, "copy"), write)
        return path.read_bytes()
    return make()


def remembered(key: str, compute: Callable[[], str]) -> str:
    """A short text about the file that has this key."""
    if not (folder := own_folder()):
        return compute()
    note = folder / f"{key}.note"
    with suppress(OSError):
        os.utime(note)
        return note.read_text()
    text = compute()
    with suppress(InputError):
        write_whole(note, text.encode())
    return text


def own_folder() -> Path | None:
    """None if no copies are wanted, or if others could read them or plant their own."""
    if not _limit_bytes() or not hasattr(os, "geteuid"):
        return None
    parent = os.environ.get(FOLDER_VARIABLE) or tempfile.gettempdir()
    folder = Path(parent).absolute() / f"histoloop-cache-{os.geteuid()}"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.lstat()
        is_private = found.st_uid == os.geteuid() and not found.st_mode & 0o077
        if is_private and stat.S_ISDIR(found.st_mode):
            return folder
    return None


def _take(entry: Path, path: Path) -> bool:
    try:
        os.utime(entry)
        try:
            path.hardlink_to(entry)
        except OSError:
            shutil.copyfile(entry, path)
    except OSError:
        return False
    return True


def _keep(path: Path, entry: Path) -> None:
    limit = room_bytes()
    if path.stat().st_size <= limit:
        # After a power cut, an entry must be whole or absent.
        with path.open("rb") as file:
            os.fsync(file.fileno())
        entry.hardlink_to(path)
    _trim(entry.parent, limit)


def _trim(folder: Path, room: float) -> None:
    """Keep the most recently used. The workspace of a job that was killed goes with age."""
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):
            entries.append((path.lstat(), path))
    for found, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        is_old = time.time() - found.st_mtime > _KEPT_S
        if stat.S_ISDIR(found.st_mode):
            if is_old:
                shutil.rmtree(path, ignore_errors=True)
        elif is_old or (not path.suffix and found.st_size > room):
            path.unlink(missing_ok=True)
        elif not path.suffix:
            room -= found.st_size
