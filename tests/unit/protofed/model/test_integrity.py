import os

from protofed.model.tensor_file import FileDigest, Integrity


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
