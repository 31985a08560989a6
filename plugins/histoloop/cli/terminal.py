"""Progress and messages on a terminal, or in a log file."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from tqdm import tqdm

from histoloop.cli.listening import listening

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
_LOG_EVERY_S = 20


class _Bar:
    """One bar at a time. Where nobody watches, a line now and then."""

    def __init__(self) -> None:
        self._stage: str | None = None
        self._bar: Any = None
        self._started = self._logged = 0.0

    def __call__(self, stage: str, fraction: float) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self.close()
            self._stage, self._started, self._logged = stage, now, now
            self._bar = tqdm(
                desc=stage,
                total=1,
                bar_format=_BAR,
                leave=False,
                disable=None,
                smoothing=0,
                miniters=0,
            )
        self._bar.update(fraction - self._bar.n)
        if fraction >= 1:
            self.close()
        elif self._bar.disable and fraction and now - self._logged >= _LOG_EVERY_S:
            left = tqdm.format_interval((now - self._started) * (1 - fraction) / fraction)
            print(f"{stage}: {fraction:.0%}, {left} left", file=sys.stderr)
            self._logged = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._stage = self._bar = None


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            tqdm.write(f"Warning: {self.format(record)}", file=sys.stderr)
        else:
            tqdm.write(record.getMessage())
            sys.stdout.flush()


@contextmanager
def showing_progress() -> Iterator[None]:
    bar = _Bar()
    with listening(_Messages(), bar), closing(bar):
        yield
