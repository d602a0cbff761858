import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

from tests.harness.cloud import LiveCloud
from tests.harness.command import protofed_json

# Tests run side by side, and threads that spin while they wait would starve one another.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

# Long files start early and the short unit tests come last, so that the workers end together. The containers' faults
# mostly wait, and go beside work that computes; any sooner, their worker would sit through another's image build.
ORDER = (
    "tests/containers/test_compose",
    "tests/system/test_examples",
    "tests/chaos/",
    "tests/system/test_faulty_edges",
    "tests/system/test_entities",
    "tests/system/test_run",
    "tests/containers/",
    "tests/system/",
)

# `make test` runs these, except any that are marked slow. `make test-slow` runs the rest.
QUICK = ("tests/unit/", "tests/system/test_rounds.py", "tests/system/test_edge_rounds.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not item.nodeid.startswith(QUICK):
            item.add_marker("slow")
    items.sort(key=lambda item: next((n for n, start in enumerate(ORDER) if item.nodeid.startswith(start)), len(ORDER)))


@pytest.fixture
def cloud(tmp_path):
    with LiveCloud(tmp_path / "cloud") as live:
        yield live


@pytest.fixture(scope="session")
def public_data():
    if "PROTOFED_TEST_DATA" not in os.environ:
        pytest.skip("PROTOFED_TEST_DATA is not set: see docs/development.md")
    return Path(os.environ["PROTOFED_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def hub():
    if not os.environ.get("PROTOFED_TEST_HUB"):
        pytest.skip("PROTOFED_TEST_HUB is not set, so no test downloads a pretrained model")


@pytest.fixture(scope="session")
def hub_models(tmp_path_factory):
    return tmp_path_factory.mktemp("hub-models")


@pytest.fixture(scope="session")
def image_encoder(hub, hub_models):
    """The examples' own, fetched into `hub_models`."""
    try:
        (model,) = protofed_json("encoder", "fetch", "plant", "--models", hub_models)
    except AssertionError as error:
        if re.search("403 Forbidden|404 Not Found|no such model", str(error)):
            pytest.skip(f"this mirror of the hub lacks the examples' encoder: {error}")
        raise
    assert model["downloaded"]
    return model["name"]


@pytest.fixture(scope="session")
def vision_models(tmp_path_factory):
    from tests.harness.plants import write_vision_model

    return write_vision_model(tmp_path_factory.mktemp("models"))
