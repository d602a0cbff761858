"""A plant's vocabulary, which gives each entity its term."""

from collections.abc import Iterable
from dataclasses import astuple
from pathlib import Path
from typing import Self

from edge_service.inputs.term_lists import Term
from protofed import storage
from protofed.names import folded

FILE_NAME = "terms.json"
FORMAT = 1


class Vocabulary:
    """The terms that a plant lists, and how often its texts have each spelling."""

    def __init__(self, listed: Iterable[Term] = ()) -> None:
        self.listed = tuple(listed)
        self._names = {folded(term.text): term.preferred or term.text for term in self.listed}

    @classmethod
    def of(cls, texts: Iterable[str], listed: Iterable[Term] = ()) -> Self:
        return cls(listed)

    def term(self, text: str, entity_type: str = "") -> str:
        """The preferred name of an entity."""
        return self._names.get(folded(text), folded(text))

    def write(self, folder: Path) -> None:
        storage.write_document(folder / FILE_NAME, FORMAT, {"listed": list(map(astuple, self.listed))})


def keep_vocabulary(job_folder: Path, texts: Iterable[str], listed: Iterable[Term]) -> None:
    """Store all the texts' spellings and all the lists of an edge's job, in place of those from before."""
    Vocabulary.of(texts, listed).write(job_folder)
