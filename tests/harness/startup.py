"""Code that runs first in each process that a test starts."""


def at_startup(folder, code):
    """The variables for those processes."""
    (folder / "startup").mkdir()
    (folder / "startup/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": folder / "startup"}
