"""Adding the plugins' image to a server that runs jobs in Docker."""

import logging
import time
from typing import Annotated

from histoloop.core.errors import InputError, quoted
from histoloop.core.version import VERSION
from histoloop.jobs.asks import Ask
from histoloop.jobs.options import job
from histoloop.slicer.plugins import PLUGINS
from histoloop.store.girder.connection import KEY_VARIABLE, Connection, connect

_TASK_FOLDER = "slicer_cli_web.task_folder"
_SUCCEEDED = 3
_ENDED = (_SUCCEEDED, 4, 5)
_POLL_S = 0.5

log = logging.getLogger(__name__)


@job
def register(
    *,
    url: Annotated[str, Ask(None)],
    image: Annotated[str, Ask(None)] = f"histoloop:{VERSION}",
    pull: bool = False,
) -> list[str]:
    """Add the plugins to a Digital Slide Archive, with an administrator's key in GIRDER_API_KEY.

    Running it again updates them.

    Args:
        url: The server's address.
        image: The plugins' Docker image, with its tag, as the server and its workers know it.
        pull: Fetch the image from its registry even if the server has it.
    """
    name, _, tag = image.rpartition(":")
    if not name or "/" in tag:
        raise InputError(f"--image needs a tag, as in histoloop:{VERSION}.")
    connection = connect(url)
    client, doing = connection.client, f"add {image} to {connection.site}"
    if not (connection.get("user/me", doing) or {}).get("admin"):
        raise InputError(f"Cannot {doing}: {KEY_VARIABLE} must hold an administrator's full key.")
    _ensure_task_folder(connection, doing)
    wanted = {"name": image, "pull": pull}
    task = connection.persist(doing, lambda: client.put("slicer_cli_web/docker_image", wanted))
    log.info("The server is loading %s.", image)
    while task["status"] not in _ENDED:
        time.sleep(_POLL_S)
        task = connection.get(f"job/{task['_id']}", doing)
    listed = connection.get("slicer_cli_web/docker_image", doing).get(name, {}).get(tag, {})
    if task["status"] != _SUCCEEDED:
        said = " ".join("".join(task.get("log", ())).split())[-400:]
        raise InputError(f"Cannot {doing}. The server says: {said}")
    if not PLUGINS.keys() & listed.keys():
        raise InputError(f"{image} was added, but it holds none of Histoloop's plugins.")
    log.info("The viewer's Analyses menu now has %s.", quoted(listed))
    return list(listed)


def _ensure_task_folder(connection: Connection, doing: str) -> None:
    """Users see the plugins of the folders that they may read. A site's own choice stands."""
    client = connection.client

    def make() -> None:
        found = [c for c in client.listCollection() if c["name"] == "Tasks"]
        collection = found[0] if found else client.createCollection("Tasks", public=True)
        folder = client.createFolder(collection["_id"], "Plugins", "", "collection", True, True)
        client.put("system/setting", {"key": _TASK_FOLDER, "value": folder["_id"]})

    if not connection.get("system/setting", doing, key=_TASK_FOLDER):
        connection.persist(doing, make)
