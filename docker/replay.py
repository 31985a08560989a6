"""Follow a Dockerfile in a chroot, where no Docker engine runs. Needs root and debootstrap.

    replay.py build ROOT [--file DOCKERFILE] [--build-arg NAME=VALUE]
    replay.py run ROOT [--user UID:GID] [--offline] -- PROGRAM [ARGUMENT ...]

Debian's Python 3.11 stands in for the base image. Only the instructions that this project uses
are understood. A chroot is no sandbox, and this shows nothing about layers or about Docker itself.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

CONTEXT = Path(__file__).resolve().parents[1]
BASE = "python:3.11-slim-bookworm"

_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "LANG": "C.UTF-8", "HOME": "/root"}
_WILDCARDS = {"**/": "(.*/)?", "*": "[^/]*"}


def instructions(dockerfile: Path, arguments: Mapping[str, str]) -> list[tuple[str, str]]:
    """The last stage's instructions, after those of the stages that it is built on."""
    text = re.sub(r"(?m)^\s*#.*\n", "", dockerfile.read_text()).replace("\\\n", "")
    values: dict[str, str] = {}
    stages: dict[str, list[tuple[str, str]]] = {BASE: []}
    stage = None
    for verb, rest in re.findall(r"(?m)^(\w+) +(.*)", text):
        if verb == "FROM":
            parent, _, name = Template(rest).substitute(values).partition(" AS ")
            stage = stages[name] = list(stages[parent])
        elif stage is None:
            name, _, default = rest.partition("=")
            values[name] = arguments.get(name, default)
        else:
            stage.append((verb, rest))
    return stage or []


def is_ignored(path: str) -> bool:
    """The last line of .dockerignore that matches the path, or a folder above it, decides."""
    for line in reversed((CONTEXT / ".dockerignore").read_text().split()):
        parts = re.split(r"(\*\*/|\*)", line.removeprefix("!"))
        pattern = "".join(_WILDCARDS.get(part, re.escape(part)) for part in parts)
        if re.fullmatch(f"{pattern}(/.*)?", path):
            return not line.startswith("!")
    return False


def sent(source: str) -> Iterator[Path]:
    """The files and links that the build context holds at or below a path."""
    for path in (CONTEXT / source, *(CONTEXT / source).rglob("*")):
        is_leaf = path.is_symlink() or path.is_file()
        if is_leaf and not is_ignored(path.relative_to(CONTEXT).as_posix()):
            yield path


def _copy(source: str, folder: Path) -> None:
    if not (paths := list(sent(source))):
        sys.exit(f"COPY: {source} is not in the build context.")
    for path in paths:
        inside = path.name if path == CONTEXT / source else path.relative_to(CONTEXT / source)
        (folder / inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / inside, follow_symlinks=False)


def _pairs(words: Sequence[str]) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in words)


def _enter(options: argparse.Namespace, image: Mapping[str, Any], command: Sequence[str]) -> None:
    """The mounts are made in a namespace of their own, so they end with the command."""
    root = options.root.resolve()
    steps = [["mount", "--rbind", f"/{name}", f"{root}/{name}"] for name in ("dev", "proc", "sys")]
    for path in options.bind:
        place = root / path.relative_to("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.mkdir(exist_ok=True) if path.is_dir() else place.touch()
        steps.append(["mount", "--bind", "-o", "ro", str(path), str(place)])
    variables = [f"{k}={v}" for k, v in (image["env"] | _pairs(options.env)).items()]
    inside = ["env", "-i", "-C", image["workdir"], *variables, *command]
    steps.append(["exec", "chroot", f"--userspec={options.user or image['user']}", root, *inside])
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    namespaces = ["--mount", *["--net"] * options.offline]
    if status := subprocess.call(["unshare", *namespaces, "sh", "-c", script]):
        sys.exit(status)


def _build(options: argparse.Namespace) -> None:
    root, given = options.root, _pairs(options.build_arg)
    image: dict[str, Any] = {"env": dict(_ENVIRONMENT), "workdir": "/", "user": "0:0"}
    if not root.exists():
        packages = "--include=python3,python3-venv,ca-certificates"
        subprocess.check_call(["debootstrap", "--variant=minbase", packages, "bookworm", root])
    _enter(options, image, ["/usr/bin/python3", "-m", "venv", "/usr/local"])
    arguments: dict[str, str] = {}
    for verb, rest in instructions(options.file, given):
        sys.stderr.write(f"{verb} {rest}\n")
        if verb == "RUN":
            _enter(options, image | {"env": arguments | image["env"]}, ["sh", "-c", rest])
        elif verb == "ARG":
            arguments |= {name: given.get(name, value) for name, value in _pairs([rest]).items()}
        elif verb == "ENV":
            image["env"] |= _pairs(shlex.split(rest))
        elif verb == "COPY":
            *sources, target = rest.split()
            for source in sources:
                _copy(source, root / Path(image["workdir"], target).relative_to("/"))
        elif verb in ("WORKDIR", "USER"):
            image[verb.lower()] = rest
            (root / image["workdir"].lstrip("/")).mkdir(parents=True, exist_ok=True)
        elif verb not in ("LABEL", "ENTRYPOINT", "CMD"):
            sys.exit(f"{verb} cannot be replayed.")
    (root / "image.json").write_text(json.dumps(image))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=["build", "run"])
    parser.add_argument("root", type=Path)
    parser.add_argument("command", nargs="*")
    parser.add_argument("--file", type=Path, default=CONTEXT / "Dockerfile")
    parser.add_argument("--build-arg", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--bind", action="append", default=[], type=Path, help="lend, read-only")
    parser.add_argument("--user")
    parser.add_argument("--offline", action="store_true", help="run without a network")
    options = parser.parse_intermixed_args()
    if options.action == "build":
        _build(options)
    else:
        _enter(options, json.loads((options.root / "image.json").read_text()), options.command)


if __name__ == "__main__":
    main()
