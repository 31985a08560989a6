"""The `girder` command, with `tell_paths` and one repair. Runs in the server's environment.

slicer_cli_web starts a folder's jobs from a thread that serves no request. All such threads share
one stand-in for a request, on which Girder keeps the first user that it finds. So everyone's
folders would run with the rights, and under the name, of whoever ran a folder first.
"""

from typing import Any

import cherrypy
import tell_paths
from cherrypy._cprequest import Request, Response
from cherrypy.lib.httputil import HeaderMap
from girder.cli import main
from slicer_cli_web import rest_slicer_cli

_run_batch = rest_slicer_cli.batchCLITaskProcess


def run_batch_as_its_own_user(job: Any) -> None:
    request = Request(cherrypy.request.local, cherrypy.request.remote)
    request.headers, request.params = HeaderMap(), {}
    cherrypy.serving.load(request, Response())
    _run_batch(job)


if __name__ == "__main__":
    rest_slicer_cli.batchCLITaskProcess = run_batch_as_its_own_user
    tell_paths.install()
    main()
