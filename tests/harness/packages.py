"""Installs an example package as a user would, but into a folder of its own."""

import subprocess
import sys
from pathlib import Path


def install_package(package, target):
    """Returns the folder for PYTHONPATH."""
    uv = Path(sys.executable).with_name("uv")
    subprocess.run(
        [uv, "pip", "install", "--python", sys.executable, "--no-deps", "--target", target, package], check=True
    )
    return target
