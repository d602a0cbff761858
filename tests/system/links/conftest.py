import pytest

from tests.harness.certificates import Company
from tests.harness.cloud import LiveCloud
from tests.harness.proxy import FAR_HOST, own_settings


@pytest.fixture(autouse=True)
def no_proxy_of_the_machines():
    with own_settings():
        yield


@pytest.fixture(scope="package")
def far_cloud(tmp_path_factory):
    """Shared by the tests that leave a cloud as it is. Through a proxy it is at `far_address` too."""
    with LiveCloud(tmp_path_factory.mktemp("far") / "cloud", PROTOFED_HOST=FAR_HOST) as cloud:
        cloud.far_address = cloud.address.replace("127.0.0.1", FAR_HOST)
        yield cloud


@pytest.fixture
def company(tmp_path):
    return Company(tmp_path)
