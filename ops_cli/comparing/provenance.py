"""Identifies the code and the data behind a run."""

import hashlib
import json
import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import ops_cli
from edge_service.data import folders
from ops_cli.local.plan import Plan

_ROOT = Path(ops_cli.__file__).parent.parent
_PACKAGES = ("cloud_service", "edge_service", "ops_cli", "shared")


def code_version() -> dict[str, str | None]:
    """The hash tells apart what a version number and a commit do not, such as an edit that is not committed."""
    digest = hashlib.sha256()
    for path in sorted(path for package in _PACKAGES for path in (_ROOT / package).rglob("*.py")):
        digest.update(path.read_bytes())
    return {
        "version": version("protofed"),
        "commit": _commit(),
        "sha256": digest.hexdigest(),
        "torch": version("torch"),
    }


def _commit() -> str | None:
    if not ((_ROOT / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "-C", str(_ROOT), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def data_fingerprint(plan: Plan) -> str:
    """By names and sizes, so that it is quick, and a data set may move."""
    data = plan.data
    if data is None or (plan.job.scenario.source == "cifar10" and not (data.is_dir() and folders.has_splits(data))):
        return ""  # it is bundled, or the first run downloads it and checks it
    files = [("", data.stat().st_size)] if data.is_file() else []
    seen = set()
    for folder, subfolders, names in os.walk(data, followlinks=True):
        subfolders[:] = [] if (real := Path(folder).resolve()) in seen else sorted(_visible(subfolders))
        seen.add(real)
        paths = (Path(folder, name) for name in _visible(names))
        files += [(str(path.relative_to(data)), path.stat().st_size) for path in paths if path.exists()]
    return hashlib.sha256(json.dumps(sorted(files)).encode()).hexdigest()


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not folders.is_litter(name)]
