"""Installs plug-ins as a user's own package would."""

import sys
from contextlib import contextmanager
from unittest import mock


def install_plugins(folder, source, **entry_points):
    """Returns the folder for PYTHONPATH. Each keyword is a seam, and its value reads `name = Class`."""
    metadata = folder / "plant_plugins-1.0.dist-info"
    metadata.mkdir(parents=True)
    (folder / "plant_plugins.py").write_text(source)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plant-plugins\nVersion: 1.0\n")
    groups = (f"[protofed.{seam}s]\n{line.replace('= ', '= plant_plugins:')}\n" for seam, line in entry_points.items())
    (metadata / "entry_points.txt").write_text("\n".join(groups))
    return folder


@contextmanager
def installed_here(folder, source, **entry_points):
    """As `install_plugins`, for this process. Entry points are cached, so give a name to one class in all tests."""
    install_plugins(folder, source, **entry_points)
    try:
        with mock.patch.object(sys, "path", [str(folder), *sys.path]):
            yield
    finally:
        sys.modules.pop("plant_plugins", None)
