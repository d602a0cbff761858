"""Reads a job file and applies `--set` to it."""

import json
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from shared import limits
from shared.errors import BadInput
from shared.job.spec import JobSpec


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, of which YAML silently keeps the last, and aliases, which can expand without bound."""

    def fetch_alias(self) -> None:
        raise yaml.MarkedYAMLError(problem="aliases (*name) are not supported", problem_mark=self.get_mark())

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def _as_typed(_: _Loader, node: yaml.Node) -> object:
    """YAML 1.1 would read 010 as 8, 1.10 as 1.1 and NO as false. They stay text here, for each setting to convert."""
    with suppress(ValueError):
        if json.dumps(value := json.loads(node.value.lower())) == node.value.lower():
            return value
    return node.value


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _as_typed)


def read_job(path: Path, overrides: Iterable[str] = (), begun: JobSpec | None = None) -> JobSpec:
    """The job in a YAML file, changed by each `key.path=value` in turn."""
    job = read_yaml(path, "job file")
    if not isinstance(job, dict):
        raise BadInput(f"{path} is not a job file: it should hold keys such as name, seed and rounds")
    if "arms" in job:
        raise BadInput(f"{path} is an experiment, not a job: give it to `protofed compare`")
    for override in overrides:
        _apply(override, job)
    try:
        return JobSpec.given_again(job, begun)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def read_yaml(path: Path, kind: str) -> object:
    """`kind` says in errors what the file should have been."""
    try:
        with path.open("rb") as file:
            content = file.read(limits.JOB_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read the {kind} {path}: {error.strerror}") from None
    if len(content) > limits.JOB_BYTES:
        raise BadInput(f"{path} is larger than {limits.JOB_BYTES // 1024} KiB, so it is no {kind}")
    return _parse(content, str(path))


def _parse(content: bytes | str, origin: str) -> object:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "tabs are not allowed in YAML: use spaces" if r"'\t'" in str(error.problem) else error.problem
        raise BadInput(f"{origin}{line}: {str(problem)[:200]}") from None
    except yaml.YAMLError:
        raise BadInput(f"{origin} is not UTF-8 text: save it as UTF-8") from None
    except Exception as error:  # a tag on the wrong kind of value, or an impossible escape, raises what it may
        raise BadInput(f"{origin} is not valid YAML: {str(error)[:200]}") from None


def _apply(override: str, job: dict[str, Any]) -> None:
    path, equals, value = override.partition("=")
    *parents, key = path.strip().split(".")
    if not equals or not key:
        raise BadInput(f"--set {override[:200]}: expected key.path=value, such as learner.replay=false")
    if (parents, key) == ([], "name") and "name" in job:
        job.setdefault("data", job["name"])  # the job is renamed, and its data set is not
    section = job
    for parent in parents:
        child = section.get(parent)
        if not isinstance(child, dict):
            # A component may have been given by its name alone.
            section[parent] = {"name": child} if isinstance(child, str) else {}
        section = section[parent]
    section[key] = _parse(value, f"--set {override[:200]}")
