"""The bytes of files, to and from the server."""

import io
import mimetypes
import os
from http import HTTPStatus
from pathlib import Path

import requests

from histoloop.core.errors import InputError
from histoloop.core.files import explaining
from histoloop.core.progress import report
from histoloop.store.girder.resources import Resource

_CHUNK_BYTES = 4 << 20
_LONGEST_NAME = 60


def read_range(file: Resource, start: int, count: int) -> bytes:
    def read() -> bytes:
        with _open(file, start, start + count) as response:
            return response.content

    count = min(count, file.record["size"] - start)
    return file.connection.persist(f"download {file.name!r}", read) if count > 0 else b""


def check_may_download(file: Resource) -> None:
    """Ask for none of its bytes. A site may restrict or audit downloads apart from reading."""
    client, path = file.connection.client, f"file/{file.id}/download"
    end = {"offset": file.record["size"]}
    file.connection.persist(
        f"download {file.name!r}",
        lambda: client.sendRestRequest("GET", path, end, jsonResp=False, allow_redirects=False),
    )


def download(file: Resource, folder: Path) -> Path:
    download_to(file, path := folder / safe_name(file.name))
    return path


def download_to(file: Resource, path: Path) -> None:
    """Fetch a file, going on from where a broken connection stopped."""
    size = file.record["size"]

    def fetch_rest() -> None:
        if output.tell() < size:
            with _open(file, output.tell(), size) as response:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    output.write(chunk)
                    report(f"Fetching {file.name}", output.tell() / size)
        if output.tell() != size:
            raise requests.ConnectionError

    with explaining(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as output:
            file.connection.persist(f"download {file.name!r}", fetch_rest)


def upload(item: Resource, name: str, content: bytes, *, beside_others: bool = False) -> Resource:
    """Make `content` the item's file. The server swaps it in whole, and a retry adds no second.

    With `beside_others`, only a file of this name is replaced.
    """
    client = item.connection.client

    def send() -> Resource:
        stream, size = io.BytesIO(content), len(content)
        if files := [f for f in item.children("file") if f.name == name or not beside_others]:
            client.uploadFileContents(files[0].id, stream, size)
            return files[0]
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return Resource(
            item.connection, client.uploadFile(item.id, stream, name, size, mimeType=kind)
        )

    return item.connection.persist(f"save {name!r} on the server", send)


def safe_name(name: str) -> str:
    """A server's file name as one harmless part of a path. Its ending is kept."""
    plain = "".join("_" if letter in "/\\\0" else letter for letter in name)
    if len(os.fsencode(plain)) > 4 * _LONGEST_NAME:
        plain = plain[-_LONGEST_NAME:]
    return plain if plain.strip(".") else "_"


def _open(file: Resource, start: int, end: int) -> requests.Response:
    # Unlike Girder's own `offset`, this header also reaches a store that Girder redirects to.
    response: requests.Response = file.connection.client.sendRestRequest(
        "GET",
        f"file/{file.id}/download",
        headers={"Range": f"bytes={start}-{end - 1}"},
        jsonResp=False,
        stream=True,
    )
    if response.status_code != HTTPStatus.PARTIAL_CONTENT and end - start < file.record["size"]:
        response.close()
        raise InputError(f"{file.name} is kept in a store that cannot send parts of a file.")
    return response
