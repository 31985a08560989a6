"""Recently decoded pixels, for the neighbouring windows that need them too."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

from histoloop.core.arrays import Pixels

# What Python spends on an entry, which outweighs the pixels of a tile that is much reduced.
_ENTRY_BYTES = 500


class BlockCache:
    """Drops what was used longest ago. No block is decoded by two threads at once."""

    def __init__(self, *, least_bytes: int, most_bytes: int) -> None:
        self._limit, self._most = least_bytes, most_bytes
        self._blocks: OrderedDict[int, Pixels] = OrderedDict()
        self._bytes = 0
        self._busy: set[int] = set()
        self._changed = threading.Condition(threading.Lock())

    def make_room(self, size: int) -> None:
        """Hold this many bytes from now on, as far as the upper limit allows."""
        self._limit = max(self._limit, min(size, self._most))

    def gather(
        self, keys: Sequence[int], decode: Callable[[list[int]], list[Pixels]], *, wait: bool
    ) -> list[Pixels] | None:
        """The blocks, not to be written to. None if another thread is at one, unless waiting."""
        with self._changed:
            while not self._busy.isdisjoint(keys):
                if not wait:
                    return None
                self._changed.wait()
            found = {key: self._blocks[key] for key in keys if key in self._blocks}
            for key in found:
                self._blocks.move_to_end(key)
            missing = [key for key in keys if key not in found]
            self._busy.update(missing)
        if missing:
            fresh: dict[int, Pixels] = {}
            try:
                fresh = dict(zip(missing, decode(missing), strict=True))
            finally:
                self._finish(missing, fresh)
            found |= fresh
        return [found[key] for key in keys]

    def _finish(self, claimed: list[int], fresh: dict[int, Pixels]) -> None:
        with self._changed:
            self._busy.difference_update(claimed)
            self._blocks.update(fresh)
            self._bytes += sum(block.nbytes + _ENTRY_BYTES for block in fresh.values())
            # The newest stays even if it is over the limit: it may be a whole image in one strip.
            while self._bytes > self._limit and len(self._blocks) > 1:
                self._bytes -= self._blocks.popitem(last=False)[1].nbytes + _ENTRY_BYTES
            self._changed.notify_all()
