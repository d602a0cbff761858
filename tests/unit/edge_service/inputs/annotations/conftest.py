import json

import pytest

from edge_service.inputs.annotations.reading import read_annotations


@pytest.fixture
def read(tmp_path):
    """Saves a file, as JSON unless it is text already, and reads it."""

    def read(name, content):
        path = tmp_path / name
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=1)).encode())
        return read_annotations([path])

    return read


@pytest.fixture
def marked(read):
    """Reads a file of which nothing is skipped, and gives its texts in the form `[Part:pump] leaks`."""

    def marked(name, content):
        reading = read(name, content)
        assert reading.skipped == []
        texts = []
        for annotated in reading.texts:
            text = annotated.text
            for e in reversed(annotated.entities):
                text = f"{text[: e.start]}[{e.type}:{text[e.start : e.end]}]{text[e.end :]}"
            texts.append(text)
        return texts

    return marked
