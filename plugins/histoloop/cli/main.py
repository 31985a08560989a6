"""The `histoloop` program: a command for people, and the entry point of the plugins' image."""

import gc
import json
import signal
import sys
from collections.abc import Sequence

from histoloop.core.version import VERSION
from histoloop.slicer.plugins import PLUGINS, xml_file


def main() -> None:
    # Imports make many objects and no garbage. At Python's default threshold, searching them
    # at the start and again at exit takes a fifth of a short run.
    gc.set_threshold(200_000)
    # Containers and batch systems stop a job with SIGTERM; it should end as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(sys.argv[1:])
    gc.freeze()


def run(arguments: Sequence[str]) -> None:
    """Each branch imports only what it needs."""
    first, *rest = arguments or [""]
    if first == "--list_cli":
        print(json.dumps({name: {"type": "python"} for name in PLUGINS}))
    elif first == "--version":
        print(VERSION)
    elif first in PLUGINS and rest in (["--xml"], ["--help"]):
        sys.stdout.buffer.write(xml_file(first).read_bytes())
    elif first in PLUGINS:
        from histoloop.cli.plugin import run_plugin

        run_plugin(first, rest)
    else:
        from histoloop.cli.commands import run_command

        run_command(arguments)
