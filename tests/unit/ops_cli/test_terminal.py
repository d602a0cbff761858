import json

from tests.harness.command import protofed


def test_what_the_terminal_cannot_show_is_spelt_out(tmp_path):
    (tmp_path / "a.conll").write_bytes("fan B-部件".encode())
    check = ("data", "check", tmp_path / "a.conll")
    assert r"\u90e8\u4ef6" in protofed(*check, PYTHONIOENCODING="ascii").stdout
    assert json.loads(protofed(*check, "--json", PYTHONIOENCODING="latin-1").stdout)["labels"] == {"部件": 1}
