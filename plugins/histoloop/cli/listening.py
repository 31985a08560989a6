"""What every way of running a job shares: who hears it, and how it ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from histoloop.core.progress import Listener, reporting_to

FAILED, INTERRUPTED = 1, 130


@contextmanager
def listening(messages: logging.Handler, progress: Listener) -> Iterator[None]:
    # Libraries log what our own errors say better. With a handler at the root, they stay quiet.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    logger = logging.getLogger("histoloop")
    logger.setLevel(logging.INFO)
    logger.addHandler(messages)
    try:
        with reporting_to(progress):
            yield
    finally:
        logger.removeHandler(messages)
