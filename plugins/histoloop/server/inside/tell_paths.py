"""Makes the server of `run_girder` tell jobs where its files lie on the disk.

It runs in the server's environment. HISTOLOOP_FILES names the assetstore's folder. A path may name
a patient, so it is added to a file's record only for whoever sends the key that is kept there.
"""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import cherrypy
from girder import events
from girder.exceptions import GirderException

_KEY_HEADER, _KEY_FILE, _PLACE = "Histoloop-Path-Key", "path-key", "histoloopPlace"


def add_paths(event: Any, key: bytes) -> None:
    """Girder has already checked that the user may read these files."""
    # The database is chosen by the command's options, so no model is loaded before them.
    from girder.models.file import File

    if not hmac.compare_digest(cherrypy.request.headers.get(_KEY_HEADER, "").encode(), key):
        return
    answer = event.info["returnVal"]
    for record in answer if isinstance(answer, list) else [answer]:
        file = File().load(record["_id"], force=True)
        # A link has no assetstore, and a file in S3 has no path.
        with suppress(GirderException, OSError):
            if file and file.get("assetstoreId"):
                path = Path(File().getLocalFilePath(file))
                record[_PLACE] = {"path": str(path), "modified": path.stat().st_mtime_ns}


def install() -> None:
    if not (files := os.environ.get("HISTOLOOP_FILES")):
        return
    path = Path(files) / _KEY_FILE
    if not path.exists() or not path.read_bytes().strip():
        path.write_text(secrets.token_hex())
    key = path.read_bytes().strip()
    for route in ("file/:id", "item/:id/files"):
        events.bind(f"rest.get.{route}.after", "histoloop", lambda event: add_paths(event, key))
