"""Finds what has changed in a folder, by looking: a network share sends no notifications."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from edge_service.data.folders import is_litter

_DEEPEST = 32


@dataclass(frozen=True)
class Changes:
    settled: Mapping[str, str]
    """The signature of each new or changed file that has stopped changing, by its relative path."""
    settling: int
    gone: list[str]
    problems: list[str]


class Scanner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watched: dict[str, tuple[str, float]] = {}
        self.seconds = 0.0
        """The processor time that the last look took."""

    def look(self, known: Mapping[str, str], settle_seconds: float) -> Changes:
        """A file has settled once two looks that far apart agree. Its own times count for nothing: clocks differ."""
        started, now = time.thread_time(), time.monotonic()
        problems: list[str] = []
        present = dict(self._walk("", problems))
        watched = {}
        for path, found in present.items():
            if known.get(path) != found:
                earlier, since = self._watched.get(path, (found, now))
                watched[path] = found, since if earlier == found else now
        self._watched = watched
        settled = {path: found for path, (found, since) in watched.items() if now - since >= settle_seconds}
        gone = [path for path in known if path not in present]
        self.seconds = time.thread_time() - started
        return Changes(settled, len(watched) - len(settled), gone, problems)

    def _walk(self, inner: str, problems: list[str]) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(self._folder / inner) as listing:
                entries = [entry for entry in listing if not is_litter(entry.name)]
        except OSError as error:
            problems.append(f"cannot read the folder {self._folder / inner}: {error.strerror}")
            return
        for entry in entries:
            try:
                if entry.is_file():
                    yield inner + entry.name, signature(entry.stat())
                elif entry.is_dir():
                    if inner and (entry.is_symlink() or inner.count("/") > _DEEPEST):  # it may lead round for ever
                        problems.append(f"{entry.path} is not read: it is a link below a top folder, or lies too deep")
                    else:
                        yield from self._walk(f"{inner}{entry.name}/", problems)
            except FileNotFoundError:
                continue  # it has just been moved
            except OSError as error:
                problems.append(f"cannot read {entry.path}: {error.strerror}")


def signature(stat: os.stat_result) -> str:
    """The last part changes with a file's permissions too, and when a copy sets its time back."""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
