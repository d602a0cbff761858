"""Reports on annotated texts."""

from dataclasses import asdict
from pathlib import Path

from edge_service.data.annotations.declared import declared_types
from edge_service.data.annotations.texts import Reading
from edge_service.data.texts.assembly import assemble, part_of
from ops_cli.checks.skips import say_skipped
from ops_cli.display.terminal import print_fields, print_json, print_lines, print_table, say
from shared.errors import BadInput


def report_annotations(path: Path, reading: Reading, as_json: bool) -> None:
    if not reading.texts and len(reading.skipped) == 1:
        raise BadInput(str(reading.skipped[0]))
    say_skipped(reading.skipped, in_json=bool(reading.texts))
    if not reading.texts:
        expected = "expected CoNLL, doccano, Label Studio or brat files, or class folders of images or recordings"
        step = "correct what was skipped" if reading.skipped else expected
        raise BadInput(f"no annotated text could be read from {path}: {step}")
    if reading.overlaps:
        say(f"warning: overlapping spans dropped: {reading.overlaps} (the longest wins, then the earliest)", "yellow")
    assemble(path, reading.by_file(), lambda warning: say(f"warning: {warning}", "yellow"))
    files = [asdict(file) | {"part": part_of(Path(file.file), path)} for file in reading.files]
    counts = {"samples": len(reading.texts), "entities": sum(reading.labels.values()), "overlaps": reading.overlaps}
    declared = declared_types(path) if path.is_dir() else None
    if as_json:
        details = {"labels": reading.labels, "declared_types": declared, "files": files}
        print_json({"kind": "annotations", **counts, **details, "skipped": list(map(asdict, reading.skipped))})
        return
    print_table([{key.upper(): value for key, value in file.items()} for file in files])
    print_lines([""])
    print_table([{"TYPE": name, "ENTITIES": n} for name, n in reading.labels.items()], "No text has an entity.")
    print_lines([""])
    print_fields({**counts, "skipped": len(reading.skipped), "declared types": ", ".join(declared or [])})
