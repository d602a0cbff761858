import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protofed import storage
from protofed.errors import BadInput

FILES = {"ca.key": b"secret", "jobs/a/version-1": bytes(range(256))}


def packed(files=FILES):
    out = io.BytesIO()
    storage.write_backup(out, "cloud", ((name, io.BytesIO(content)) for name, content in files.items()))
    return out.getvalue()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@settings(max_examples=400)
@given(st.integers(0, len(packed()) - 1), st.integers(0, 255), st.booleans())
def test_a_damaged_backup_is_restored_whole_or_refused_with_nothing_written(place, byte, cut):
    content = bytearray(packed())
    content[place] = byte
    with tempfile.TemporaryDirectory() as folder:
        try:
            storage.restore_backup(io.BytesIO(content[: place if cut else None]), "cloud", Path(folder))
            expected = FILES
        except BadInput:
            expected = {}
        assert contents(Path(folder)) == expected


@pytest.mark.parametrize("name", ["../outside", "jobs/../../outside", "{folder}/outside"])
def test_no_name_in_a_backup_leads_out_of_the_state_folder(tmp_path, name):
    with pytest.raises(BadInput, match="not a protofed backup"):
        storage.restore_backup(io.BytesIO(packed({name.format(folder=tmp_path): b""})), "cloud", tmp_path / "state")
    assert not contents(tmp_path)


def test_a_backup_that_an_error_cut_short_is_refused(tmp_path):
    def members():
        yield "ca.key", io.BytesIO(b"secret")
        raise OSError

    out = io.BytesIO()
    with pytest.raises(OSError):  # noqa: PT011
        storage.write_backup(out, "cloud", members())
    with pytest.raises(BadInput, match="cut short"):
        storage.restore_backup(out, "cloud", tmp_path)


def test_a_newer_backup_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "BACKUP_FORMAT", 999)
    newer = packed()
    monkeypatch.undo()
    with pytest.raises(BadInput, match="newer protofed"):
        storage.restore_backup(io.BytesIO(newer), "cloud", tmp_path)
