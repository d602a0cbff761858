"""Finds what has changed in a folder, by looking: a network share sends no notifications."""

import os
import time
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from edge_service.data.folders import is_litter

_DEEPEST = 32
_GONE = "gone"


@dataclass(frozen=True)
class Changes:
    settled: Mapping[str, str]
    """The signature of each new or changed file that has stopped changing, by its relative path."""
    settling: Set[str]
    gone: list[str]
    problems: list[str]


class Scanner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watched: dict[str, tuple[str, float]] = {}
        self.seconds = 0.0
        """The processor time that the last look took."""

    def look(self, known: Mapping[str, str], settle_seconds: float) -> Changes:
        """A change has settled once two looks that far apart agree. Files' times count for nothing: clocks differ."""
        started, now = time.thread_time(), time.monotonic()
        problems: dict[str, str] = {}
        present = dict(self._walk("", problems))
        unseen = tuple(problems)  # a share that does not answer has lost nothing
        absent = {path: _GONE for path in known if path not in present and not path.startswith(unseen)}
        watched = {}
        for path, found in (present | absent).items():
            if known.get(path) != found:
                earlier, since = self._watched.get(path, (found, now))
                watched[path] = found, since if earlier == found else now
        self._watched = watched
        settled = {path: found for path, (found, since) in watched.items() if now - since >= settle_seconds}
        self.seconds = time.thread_time() - started
        return Changes(
            settled={path: found for path, found in settled.items() if path in present},
            settling=watched.keys() - settled.keys(),
            gone=[path for path in settled if path in absent],
            problems=list(problems.values()),
        )

    def _walk(self, inner: str, problems: dict[str, str]) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(self._folder / inner) as listing:
                entries = [entry for entry in listing if not is_litter(entry.name)]
        except OSError as error:
            problems[inner] = f"cannot read the folder {self._folder / inner}: {error.strerror}"
            return
        for entry in entries:
            try:
                if entry.is_file():
                    yield inner + entry.name, signature(entry.stat())
                elif entry.is_dir():
                    if inner and (entry.is_symlink() or inner.count("/") > _DEEPEST):  # it may lead round for ever
                        cause = "it is a link below a top folder, or lies too deep"
                        problems[f"{inner}{entry.name}/"] = f"{entry.path} is not read: {cause}"
                    else:
                        yield from self._walk(f"{inner}{entry.name}/", problems)
            except FileNotFoundError:
                continue  # it has just been moved
            except OSError as error:
                problems[inner + entry.name] = f"cannot read {entry.path}: {error.strerror}"


def signature(stat: os.stat_result) -> str:
    """The last part changes with a file's permissions too, and when a copy sets its time back."""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
