import pytest


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Writes a file. Unlike `tmp_path`, it may be shared by the examples of a property."""
    folder = tmp_path_factory.mktemp("malformed")

    def save(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return save
