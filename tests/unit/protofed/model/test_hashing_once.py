import os

import pytest

from protofed.model.tensor_file import Arriving, FileDigest, Integrity


@pytest.mark.parametrize("offset", [0, 3, 6])
def test_a_resumed_file_is_hashed_from_its_first_byte(tmp_path, offset):
    (path := tmp_path / "file").write_bytes(b"before")
    file = Arriving(path, offset)
    file.append(b" and")
    file.append(b" after")
    assert path.read_bytes() == b"before"[:offset] + b" and after"
    assert file.digest == FileDigest.of(path)


def test_a_file_is_trusted_under_a_second_name_until_it_is_touched(tmp_path):
    (path := tmp_path / "file").write_bytes(b"sound")
    integrity, digest, link = Integrity(), FileDigest.of(path), tmp_path / "link"
    assert not integrity.trusts(path, digest)
    assert integrity.holds(path, digest)
    link.hardlink_to(path)
    assert integrity.trusts(link, digest)

    path.write_bytes(b"other")
    os.utime(path, ns=(1, 1))
    assert not integrity.holds(link, digest)
    assert integrity.digest(link) == FileDigest.of(link)
