import hashlib
from pathlib import Path

import pytest

from edge_service.inputs.annotations.reading import candidates, read_annotations
from protofed.errors import BadInput


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)


def test_a_folder_is_read_in_natural_order_without_its_litter(tmp_path):
    litter = ["README.txt", "LICENSE", "LICENSE.md", ".hidden.conll", "annotation.conf", "Thumbs.db", ".git/a.txt"]
    save(tmp_path, dict.fromkeys(litter, "not data"))
    save(tmp_path, {"a10.bio": "ten O", "a2.CONLL": "two O", "b/c.txt": "pump", "b/c.ann": "T1\tP 0 4\tpump"})
    reading = read_annotations([tmp_path])
    assert [text.text for text in reading.texts] == ["two", "ten", "pump"]
    assert [file.format for file in reading.files] == ["conll", "conll", "brat"]
    assert reading.skipped == []
    assert [path.name for path in candidates(tmp_path)] == ["a2.CONLL", "a10.bio", "c.ann"]


def test_bad_files_are_reported_and_stop_nothing(tmp_path):
    save(tmp_path, {"a.conll": "\0", "b.json": "{]", "c.xlsx": "", "d.conll": "pump B-P"})
    reading = read_annotations([tmp_path])
    assert sorted(Path(skipped.file).name for skipped in reading.skipped) == ["a.conll", "b.json", "c.xlsx"]
    assert reading.labels == {"P": 1}


def test_a_named_file_is_read_whatever_its_suffix(marked):
    assert marked("eng.testa", "pump B-P") == ["[P:pump]"]


def test_types_are_spelt_as_first_seen_and_duplicates_are_kept(tmp_path):
    save(tmp_path, {"a.conll": "pump B-Part", "b.jsonl": '{"text": "pump", "label": [[0, 3, " PART "]]}'})
    reading = read_annotations([tmp_path])
    assert reading.labels == {"Part": 2}
    assert [text.key for text in reading.texts] == [hashlib.sha256(b"pump").hexdigest()] * 2


def test_a_path_that_does_not_exist_is_an_error(tmp_path):
    with pytest.raises(BadInput, match="nowhere does not exist"):
        read_annotations([tmp_path / "nowhere"])
