import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_service.inputs.base import read_text
from protofed import limits
from protofed.errors import BadInput


@pytest.mark.parametrize("text", ["", "漏油", "轴承异响\r\n电机\tB-部件\n\r", "pump 😀", "# coding: gb18030\n泵"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("", "gb18030"), *(("\ufeff", name) for name in ("utf-8", "gb18030", "utf-16-le", "utf-16-be"))],
)
def test_every_encoding_gives_the_text_as_written(tmp_path, text, mark, encoding):
    (tmp_path / "a.txt").write_bytes((mark + text).encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_valid_utf8_is_always_read_as_utf8(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(text.encode())
    assert read_text(path) == text


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\xff", "café O".encode("cp1252"), "pump".encode("utf-16-le")])
def test_other_bytes_are_refused_by_file_name(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(BadInput, match=r"a\.txt is not text.*save it as UTF-8"):
        read_text(tmp_path / "a.txt")


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "a.txt").touch()
    os.truncate(tmp_path / "a.txt", limits.TEXT_FILE_BYTES + 1)
    with pytest.raises(BadInput, match=r"a\.txt is past the limit of 64 MiB"):
        read_text(tmp_path / "a.txt")


def test_only_files_are_read(tmp_path):
    with pytest.raises(BadInput, match="is not a file"):
        read_text(tmp_path)
    with pytest.raises(BadInput, match="does not exist"):
        read_text(tmp_path / "a.txt")
