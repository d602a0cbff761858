"""Installs plug-ins as a user's own package would."""


def install_plugins(folder, source, **entry_points):
    """Returns the folder for PYTHONPATH. Each keyword is a seam, and its value reads `name = Class`."""
    metadata = folder / "plant_plugins-1.0.dist-info"
    metadata.mkdir(parents=True)
    (folder / "plant_plugins.py").write_text(source)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plant-plugins\nVersion: 1.0\n")
    groups = (f"[protofed.{seam}s]\n{line.replace('= ', '= plant_plugins:')}\n" for seam, line in entry_points.items())
    (metadata / "entry_points.txt").write_text("\n".join(groups))
    return folder
