"""Girder's worker, with a process in place of each container. Runs in the server's environment.

Its arguments are the command that runs a plugin.
"""

import importlib
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from celery.exceptions import Ignore
from girder_worker.utils import JobStatus, StateTransitionException
from slicer_cli_web.girder_worker_plugin import direct_docker_run
from slicer_cli_web.girder_worker_plugin.cli_progress import CLIProgressCLIWriter

_POLL_S = 0.5
_GRACE_S = 30
_INTERRUPTED = 130


def is_cancelled(task: Any) -> bool:
    """The stock worker asks the broker, which always takes a second."""
    status = task.job_manager.refreshStatus()
    # slicer_cli_web saves its copy of a new job whole, which can undo our start. Such a job could
    # then neither succeed nor fail.
    if status == JobStatus.INACTIVE:
        with suppress(StateTransitionException):
            task.job_manager.updateStatus(JobStatus.RUNNING)
    return status in (JobStatus.CANCELING, JobStatus.CANCELED)


def run_plugin(task: Any, container_args: list[object], **_: object) -> None:
    arguments, environment = list(map(str, container_args)), dict(os.environ)
    # Any user of this computer can read a command line.
    if "--girderToken" in arguments:
        place = arguments.index("--girderToken") + 1
        environment["GIRDER_TOKEN"], arguments[place] = arguments[place], ""
    with subprocess.Popen(
        sys.argv[1:] + arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            _follow(task, process)
        except BaseException:
            process.terminate()
            raise
    if process.returncode and not is_cancelled(task):
        if process.returncode < 0:
            task.job_manager.write("Error: The job was killed, perhaps for lack of memory.\n")
        stopped = process.returncode == _INTERRUPTED
        task.job_manager.updateStatus(JobStatus.CANCELED if stopped else JobStatus.ERROR)
        # Any other exception would put a traceback below the plugin's own last word.
        raise Ignore


def _follow(task: Any, process: "subprocess.Popen[bytes]") -> None:
    """Pass the plugin's output on until it ends, and stop it if the job is cancelled."""
    assert process.stdout
    log, polled, deadline = CLIProgressCLIWriter(task.job_manager), time.monotonic(), None
    while True:
        if select.select([process.stdout], [], [], _POLL_S)[0]:
            if not (chunk := os.read(process.stdout.fileno(), 1 << 16)):
                return
            log.write(chunk)
        if time.monotonic() - polled < _POLL_S:
            continue
        polled = time.monotonic()
        task.job_manager.write(b"", forceFlush=True)
        if deadline is None and is_cancelled(task):
            process.terminate()
            deadline = polled + _GRACE_S
        elif deadline and polled > deadline:
            process.kill()


def main() -> None:
    stock: Any = importlib.import_module("girder_worker.app")
    stock.is_revoked = is_cancelled
    direct_docker_run._docker_run = run_plugin
    direct_docker_run._has_image = lambda image: True
    stock.CeleryAppInfo["threads_pool"] = True
    options = ["--pool=threads", "--concurrency=2", "--prefetch-multiplier=1"]
    stock.app.worker_main(["worker", *options, "--without-mingle", "--without-gossip"])


if __name__ == "__main__":
    main()
