"""`protofed data`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ops_cli.display.terminal import print_fields, print_json, print_lines, print_table, say
from ops_cli.options import AsJson
from shared.errors import BadInput

_SKIPS_SHOWN = 50

app = typer.Typer(name="data", help="Look at data before a job uses it.")


@app.command()
def check(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A file of annotations, or a folder of them.")],
    as_json: AsJson = False,
) -> None:
    """Say what is read from CoNLL, doccano, Label Studio and brat files, and what is skipped."""
    from edge_service.data.annotations.declared import declared_types
    from edge_service.data.annotations.reading import read_annotations
    from edge_service.data.folders import images_below
    from edge_service.data.texts.assembly import assemble, part_of

    reading = read_annotations([path])
    if not reading.texts and path.is_dir() and images_below(path):
        raise BadInput(f"{path} holds images and no annotated texts: this command checks only annotations")
    if not reading.texts and len(reading.skipped) == 1:
        raise BadInput(str(reading.skipped[0]))
    for skipped in reading.skipped[:_SKIPS_SHOWN]:
        say(f"skipped {skipped}", style="yellow")
    if (more := len(reading.skipped) - _SKIPS_SHOWN) > 0:
        say(f"and {more} more{', which --json lists' if reading.texts else ''}", style="yellow")
    if not reading.texts:
        step = "correct what was skipped" if reading.skipped else "expected CoNLL, doccano, Label Studio or brat files"
        raise BadInput(f"no annotated text could be read from {path}: {step}")
    if reading.overlaps:
        say(f"warning: overlapping spans dropped: {reading.overlaps} (the longest wins, then the earliest)", "yellow")
    assemble(path, reading, lambda warning: say(f"warning: {warning}", "yellow"))
    files = [asdict(file) | {"part": part_of(Path(file.file), path)} for file in reading.files]
    counts = {"samples": len(reading.texts), "entities": sum(reading.labels.values()), "overlaps": reading.overlaps}
    declared = declared_types(path) if path.is_dir() else None
    if as_json:
        skips = list(map(asdict, reading.skipped))
        print_json({**counts, "labels": reading.labels, "declared_types": declared, "files": files, "skipped": skips})
        return
    print_table([{key.upper(): value for key, value in file.items()} for file in files])
    print_lines([""])
    print_table([{"TYPE": name, "ENTITIES": n} for name, n in reading.labels.items()], "No text has an entity.")
    print_lines([""])
    print_fields({**counts, "skipped": len(reading.skipped), "declared types": ", ".join(declared or [])})
