"""A stream of batches that a network need not wait for."""

from collections import deque
from collections.abc import Iterator

from histoloop.core.background import Background
from histoloop.core.threads import prefetch
from histoloop.training.patches import Batch, Patches
from histoloop.training.rota import rota

_ORIENTATIONS = 8
# A batch comes back only after some others, and the latest few are enough to choose from.
_FEWEST_TO_ECHO, _MOST_TO_ECHO = 4, 16
_LATEST = 4


class Supply:
    """While the next batch is still being read, a recent one is shown in another orientation.

    That is data echoing (Choi et al. 2019). It follows the clock, so a repeatable run waits.
    """

    def __init__(
        self, patches: Patches, *, size: int, readers: int, repeatable: bool, per_step: int = 1
    ) -> None:
        self.latest: deque[Batch] = deque(maxlen=_LATEST)
        self._rota = rota(patches, batch_size=size, repeatable=repeatable)
        self._fresh = prefetch(
            lambda turn: patches.batch(*turn, size), enumerate(self._rota), threads=readers
        )
        self._collector = Background()
        self._coming = deque(self._collector.submit(self._fresh.__next__) for _ in range(per_step))
        self._echoes: deque[Batch] = deque(maxlen=0 if repeatable else _MOST_TO_ECHO)
        self._batches: Iterator[Batch] = iter(self._next, None)

    def take(self) -> Batch:
        return next(self._batches)

    def halve(self) -> None:
        """From now on, give each batch in two parts."""
        self._batches = (half for batch in self._batches for half in batch.halves())

    def close(self) -> None:
        self._collector.stop()
        self._collector.join()
        self._fresh.close()
        self._rota.close()

    def _next(self) -> Batch:
        if self._coming[0].done() or len(self._echoes) < _FEWEST_TO_ECHO:
            batch = self._coming.popleft().result()
            self._coming.append(self._collector.submit(self._fresh.__next__))
            self.latest.append(batch)
        else:
            batch = self._echoes.popleft()
        if batch.turn + 1 < _ORIENTATIONS:
            self._echoes.append(batch._replace(turn=batch.turn + 1))
        return batch
