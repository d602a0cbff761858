"""A site declares the types that it annotates in a file named types.txt."""

import re
from pathlib import Path

from edge_service.data.text_files import read_text
from shared.errors import BadInput
from shared.names import check_class_name

DECLARATION = "types.txt"


def declared_types(folder: Path) -> list[str] | None:
    """One to a line, or with commas, semicolons or tabs between them. None if the folder declares nothing."""
    path = next((path for path in folder.glob("*") if path.name.lower() == DECLARATION), None)
    if path is None:
        return None
    lines = [re.sub(r"(^|\s)#.*|^\s*[-*] ", "", line) for line in read_text(path).splitlines()]
    names = [name for line in lines for part in re.split("[,;\t，；、]", line) if (name := part.strip().strip('"'))]
    if not names:
        raise BadInput(f"{path} names no type: list the types that this site annotates, one to a line")
    try:
        return [check_class_name(name) for name in names]
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
