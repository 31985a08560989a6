"""Running a plugin for a server, which reads progress and the log from standard output."""

import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Sequence
from html import escape

from histoloop.cli.listening import FAILED, INTERRUPTED, listening
from histoloop.core.errors import InputError
from histoloop.slicer.arguments import job_arguments, read_words
from histoloop.slicer.settings import TOKEN, Setting, in_panel_words, job_of, settings_of
from histoloop.store.girder.connection import TOKEN_VARIABLE

_REPORT_EVERY_S = 0.5


class _JobLog(logging.Handler):
    def __init__(self, settings: list[Setting]) -> None:
        super().__init__()
        self._settings = settings
        self._reported = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.say("Warning: " * (record.levelno >= logging.WARNING) + self.format(record))

    def say(self, text: str) -> None:
        # The worker would take a tag in a slide's name for a report of progress.
        print(re.sub("<(?=/?filter-)", "< ", self._for_people(text)), flush=True)

    def progress(self, stage: str, fraction: float) -> None:
        if time.monotonic() - self._reported >= _REPORT_EVERY_S:
            self.show(stage, fraction)

    def show(self, text: str, fraction: float) -> None:
        comment = escape(self._for_people(text), quote=False)
        tags = f"<filter-comment>{comment}</filter-comment>"
        print(f"{tags}<filter-progress>{fraction:.3f}</filter-progress>", flush=True)
        self._reported = time.monotonic()

    def _for_people(self, text: str) -> str:
        if token := os.environ.get(TOKEN_VARIABLE):
            text = text.replace(token, "...")
        return in_panel_words(text, self._settings)


def run_plugin(name: str, words: Sequence[str]) -> None:
    settings = settings_of(name)
    log = _JobLog(settings)
    try:
        values = read_words(words, settings)
        if token := values.get(TOKEN):
            os.environ[TOKEN_VARIABLE] = token
        with listening(log, log.progress):
            job_of(name)(**job_arguments(values, settings))
    except KeyboardInterrupt:
        log.say("Cancelled.")
        sys.exit(INTERRUPTED)
    except Exception as error:  # noqa: BLE001
        is_foreseen = isinstance(error, InputError)
        if not is_foreseen:
            log.say(traceback.format_exc())
        cause = " ".join(str(error).split()) if is_foreseen else f"Histoloop has a fault: {error!r}"
        # Docker's worker adds a traceback of its own to the log, but not to the progress bar.
        log.show(f"Error: {cause}", 0)
        log.say(f"Error: {cause}")
        sys.exit(FAILED)
    log.show("Done", 1)
