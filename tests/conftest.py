import pytest
from hypothesis import settings

from support import run, write_colour_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
