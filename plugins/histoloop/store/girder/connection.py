"""Talking to Girder: signing in, retries that cannot duplicate, and plain errors."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

import orjson
import requests
from girder_client import GirderClient, HttpError

from histoloop.core import background
from histoloop.core.errors import InputError
from histoloop.store.girder.in_place import KEY_HEADER, asking_for_paths

Record: TypeAlias = dict[str, Any]
Result = TypeVar("Result")

API_ROOT = "/api/v1"
KEY_VARIABLE, TOKEN_VARIABLE = "GIRDER_API_KEY", "GIRDER_TOKEN"
# A plugin's token may only read and write, unless this is in the server's environment.
SCOPE_VARIABLE, SHARING_SCOPE = "GIRDER_WORKER_JOB_GC_SCOPE", "core.data.own"
_FULL_SCOPE = "core.user_auth"

# Long enough in all for a server to restart.
_PAUSES_S = (0.5, 1, 2, 4, 8, 15, 30)
# The server says nothing while it stores a large layer.
_TIMEOUTS_S = (10, 900)
_PAGE = 200


class _Session(requests.Session):
    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """A download may be redirected to S3 or any linked site, which must not get the token."""
        super().rebuild_auth(prepared_request, response)
        if self.should_strip_auth(response.request.url, prepared_request.url):
            for name in ("Girder-Token", KEY_HEADER):
                prepared_request.headers.pop(name, None)

    def request(self, *args: Any, **options: Any) -> requests.Response:
        return super().request(*args, **{"timeout": _TIMEOUTS_S, **options})


class Connection:
    """`doing` completes "Cannot ...", for the message if a call fails."""

    def __init__(self, api: str) -> None:
        self.api = api
        self.client = GirderClient(apiUrl=api)
        self._session = ExitStack()
        session = self._session.enter_context(self.client.session(_Session()))
        session.headers.update(asking_for_paths(api))

    @property
    def site(self) -> str:
        return self.api.removesuffix(API_ROOT)

    @property
    def public_site(self) -> str:
        """For links. A job in a container may know the server by a name that browsers do not."""
        return os.environ.get("HISTOLOOP_SITE", "").rstrip("/") or self.site

    @cached_property
    def viewer(self) -> str:
        page = self.get("histomicsui/settings", "find HistomicsUI")["histomicsui.webroot_path"]
        return f"{self.public_site}/{page}"

    @cached_property
    def _token(self) -> Record:
        return self.get("token/current", "sign in") or {}

    @property
    def user_id(self) -> str:
        return str(self._token.get("userId"))

    @property
    def may_manage_sharing(self) -> bool:
        """Whether the sign-in allows it to read and change the sharing of what the user owns."""
        return bool({_FULL_SCOPE, SHARING_SCOPE} & set(self._token.get("scope", ())))

    def check_may_manage_sharing(self) -> None:
        if not self.may_manage_sharing:
            raise InputError(
                "This job may not read or change who sees what, and so cannot keep raters' work "
                f"from each other. Run it from the command line with a full key in {KEY_VARIABLE}, "
                f"or ask the administrator to start Girder with {SCOPE_VARIABLE}={SHARING_SCOPE}."
            )

    def get(self, path: str, doing: str, **parameters: object) -> Any:
        return self.persist(doing, lambda: _parsed(self.client.get(path, parameters, False)))

    def pages(self, path: str, doing: str, **parameters: object) -> Iterator[Record]:
        """Every record of a listing. By id, a record that is added meanwhile shifts no page."""
        offset = 0
        while True:
            page = self.get(path, doing, **parameters, sort="_id", limit=_PAGE, offset=offset)
            yield from page
            if len(page) < _PAGE:
                return
            offset += _PAGE

    def create(
        self, doing: str, send: Callable[[], Record], landed: Callable[[], Record | None]
    ) -> Record:
        """A lost answer does not mean a lost request, so look before sending it again."""
        attempts = 0

        def attempt() -> Record:
            nonlocal attempts
            attempts += 1
            return (attempts > 1 and landed()) or send()

        return self.persist(doing, attempt)

    def persist(self, doing: str, call: Callable[[], Result]) -> Result:
        """Repeat a call that does no harm if it happens twice, until the server answers."""
        pauses = iter(_PAUSES_S)
        while True:
            try:
                return call()
            except requests.RequestException as error:
                is_refusal = isinstance(error, HttpError) and _is_final(error.status)
                if is_refusal or (pause := next(pauses, None)) is None:
                    # The library's own message may hold the whole request.
                    raise InputError(f"Cannot {doing}: {self._cause(error)}") from None
            background.pause(pause)

    def sign_in(self, environment: Mapping[str, str]) -> None:
        """With neither a token nor a key, only what is public can be read."""
        if token := environment.get(TOKEN_VARIABLE, "").strip():
            self.client.setToken(token if token.isascii() and token.isalnum() else "invalid")
            if not self._token:
                raise InputError(
                    f"The token for {self.site} is wrong or has expired. "
                    "Sign in again and start the job anew."
                )
        elif key := environment.get(KEY_VARIABLE, "").strip():
            # girder-client would put the key in the address, and so in the server's log.
            answer = self.persist(
                f"sign in to {self.site} with {KEY_VARIABLE}",
                lambda: self.client.post("api_key/token", data={"key": key}),
            )
            self.client.setToken(answer["authToken"]["token"])

    def _cause(self, error: requests.RequestException) -> str:
        if not isinstance(error, HttpError):
            return f"{self.site} does not answer ({type(error).__name__})."
        if error.status == HTTPStatus.UNAUTHORIZED:
            if self.client.token:
                return "the sign-in has expired, or its key does not allow that."
            return f"you are not signed in. Put an API key in {KEY_VARIABLE}."
        if error.status == HTTPStatus.FORBIDDEN:
            return "you lack the rights. Ask the owner to share it with you."
        try:
            said = str(error.response.json()["message"])[:300]
        except (ValueError, KeyError, TypeError):
            said = f"status {error.status}"
        return f"the server says: {said.replace(self.client.token or chr(0), '...').rstrip('.')}."


def connect(address: str, environment: Mapping[str, str] = os.environ) -> Connection:
    """Reach the Girder that serves a page, and sign in."""
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
        raise InputError(
            "A server's address starts with http:// or https://, and holds no password."
        )
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.split(API_ROOT)[0].rstrip("/")
    # The page may be the viewer, and Girder itself may be mounted below the site's root.
    steps = path.split("/")
    for depth in range(len(steps), 0, -1):
        connection = Connection(origin + "/".join(steps[:depth]) + API_ROOT)
        if _is_girder(connection):
            connection.sign_in(environment)
            return connection
    raise InputError(f"No Digital Slide Archive answers at {origin}{path}. Check the address.")


def _is_girder(connection: Connection) -> bool:
    try:
        answer = connection.client.get("system/version")
    except (requests.ConnectionError, requests.Timeout) as error:
        raise InputError(
            f"Cannot reach {connection.site} ({type(error).__name__}). Check the address."
        ) from None
    except (requests.RequestException, ValueError):
        return False
    return isinstance(answer, dict) and "release" in answer


def _parsed(response: requests.Response) -> Any:
    try:
        return orjson.loads(response.content)
    except orjson.JSONDecodeError:
        # The slow parser takes more, and its error gets an answer that was cut off asked again.
        return response.json()


def _is_final(status: int) -> bool:
    return status < HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.TOO_MANY_REQUESTS
