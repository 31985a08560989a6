"""A server's file, from the nearest place: where it lies, the cache, or the server itself."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from histoloop.core.files import explaining
from histoloop.slides.opening import file_fingerprint, fingerprint
from histoloop.store import cache as copies
from histoloop.store.girder.in_place import path_of
from histoloop.store.girder.resources import Resource
from histoloop.store.girder.transfer import check_may_download, download_to, read_range, safe_name

# As in a fingerprint, which can then use the same two answers.
_SAMPLE_BYTES = 1 << 16


class Contents:
    def __init__(self, file: Resource) -> None:
        self.file = file
        self.size: int = file.record["size"]
        self._in_place = path_of(file.connection.api, file.record)
        self._is_allowed = False
        self._key = ""

    @property
    def is_in_place(self) -> bool:
        return self._in_place is not None

    def head(self, count: int) -> bytes:
        if not self._in_place:
            return read_range(self.file, 0, count)
        with explaining(Path(self.file.name), "read"), self._in_place.open("rb") as file:
            return file.read(count)

    def fingerprint(self) -> str:
        if self._in_place:
            return file_fingerprint(self._in_place)
        read = cache(partial(read_range, self.file))
        return copies.remembered(self._cache_key(read), partial(fingerprint, self.size, read))

    def put_in(self, folder: Path) -> Path:
        return self.put_at(folder / safe_name(self.file.name))

    def put_at(self, path: Path) -> Path:
        """Readers go by a file's name and its neighbours, so even one in place gets a link."""
        with explaining(path, "write"):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Two files may share a name, and writing through the first one's link would harm it.
            path.unlink(missing_ok=True)
        if self._in_place:
            if not self._is_allowed:
                check_may_download(self.file)
                self._is_allowed = True
            with suppress(OSError):
                path.symlink_to(self._in_place)
                return path
        if copies.own_folder():
            key = self._cache_key(cache(partial(read_range, self.file)))
            copies.copy_of(key, path, partial(download_to, self.file))
        else:
            download_to(self.file, path)
        return path

    def _cache_key(self, read: Callable[[int, int], bytes]) -> str:
        """Only someone who may download the file now can work it out.

        An upload renews `created`. An imported or linked file changes behind the server's back.
        """
        if not self._key:
            file, count = self.file, min(self.size, _SAMPLE_BYTES)
            facts = repr([file.connection.api, file.id, file.record.get("created"), self.size])
            ends = read(0, count) + read(self.size - count, count)
            self._key = hashlib.sha256(facts.encode() + ends).hexdigest()
        return self._key
