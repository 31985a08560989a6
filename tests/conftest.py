import os

# Two workers share the cores, and torch's threads would spin while they wait. It reads this once.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
from hypothesis import settings

from archive import Person, serving
from support import run, write_colour_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker starts the servers and one trains the demo, so that neither is done twice."""
    for item in items:
        if "archive" in item.fixturenames or hasattr(item.module, "serving"):
            item.add_marker(pytest.mark.xdist_group("server"))
        elif "demo" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("demo"))


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colour.model")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder that the README's command leaves, with a really trained model."""
    folder = tmp_path_factory.mktemp("demo") / "demo"
    result = run("demo", "--output", folder)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("archive") / "home") as running:
        yield running


@pytest.fixture
def person(archive, monkeypatch, tmp_path_factory):
    """Their key is in the environment, as it would be for the command line."""
    user = Person(archive)
    monkeypatch.setenv("GIRDER_API_KEY", user.key)
    monkeypatch.setenv("HISTOLOOP_CACHE", str(tmp_path_factory.mktemp("cache")))
    return user
