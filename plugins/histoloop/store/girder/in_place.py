"""Where a server's file lies on a disk that this process can read.

Only the server knows, and only the one that the environment names is believed: a job can be
pointed at any other, which could then name somebody else's slide.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

SERVER_VARIABLE, FILES_VARIABLE = "HISTOLOOP_API_URL", "HISTOLOOP_FILES"
# These three are shared with server/inside/tell_paths.py.
KEY_HEADER, _KEY_FILE, _PLACE = "Histoloop-Path-Key", "path-key", "histoloopPlace"


def asking_for_paths(api: str) -> dict[str, str]:
    """Headers. A path may name a patient, so the server tells only those who can read its disk."""
    with suppress(OSError, ValueError):
        if assetstore := _assetstore(api):
            return {KEY_HEADER: (assetstore / _KEY_FILE).read_text("ascii").strip()}
    return {}


def path_of(api: str, record: Mapping[str, Any]) -> Path | None:
    """The very file of this record, and not another that has its path on this computer."""
    if not (assetstore := _assetstore(api)):
        return None
    if place := record.get(_PLACE):
        path, modified = Path(place["path"]), place["modified"]
    # Girder's hashsum_download plugin gives this, and an uploaded file is named after it.
    elif re.fullmatch(r"[0-9a-f]{128}", name := str(record.get("sha512"))):
        path, modified = assetstore / name[:2] / name[2:4] / name, None
    else:
        return None
    with suppress(OSError), path.open("rb") as file:
        found = os.fstat(file.fileno())
        if found.st_size == record.get("size") and modified in (None, found.st_mtime_ns):
            return path
    return None


def _assetstore(api: str) -> Path | None:
    folder = os.environ.get(FILES_VARIABLE)
    is_ours = os.environ.get(SERVER_VARIABLE, "").rstrip("/") == api
    return Path(folder).absolute() if folder and is_ours else None
