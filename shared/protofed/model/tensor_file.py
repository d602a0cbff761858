"""Safetensors files: read and written by byte range, and checked against their hashes.

The safetensors library holds a whole tensor in memory to slice or to save it, and one tensor can be most of a model.
"""

import hashlib
import json
import math
import mmap
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from protofed import limits
from protofed.errors import BadInput
from protofed.model.tensors import Array, Manifest, Slice, Tensors, TensorSpec, slices

_DTYPES: dict[str, np.dtype[Any]] = {
    "F64": np.dtype("<f8"),
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "I64": np.dtype("<i8"),
    "I32": np.dtype("<i4"),
    "I16": np.dtype("<i2"),
    "I8": np.dtype("i1"),
    "U8": np.dtype("u1"),
    "BOOL": np.dtype("?"),
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_PREFIX_BYTES = 8  # holds the length of the JSON header that follows it
_VERIFIED_FILES = 4096  # the most that an `Integrity` keeps track of
_HEADER = TypeAdapter(dict[str, Any])
_METADATA: TypeAdapter[dict[str, str] | None] = TypeAdapter(dict[str, str] | None)

_Count = Annotated[int, Field(ge=0, strict=True)]


class _Entry(BaseModel, extra="forbid"):
    dtype: str
    shape: tuple[_Count, ...] = Field(max_length=32)
    data_offsets: tuple[_Count, _Count]


@dataclass(frozen=True)
class FileDigest:
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "FileDigest":
        with path.open("rb") as file:
            return cls(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


class TensorFile:
    """A checked safetensors file. It holds no descriptor, so a round can have as many as it has edges."""

    def __init__(self, path: Path, *, own: bool = False) -> None:
        """`own` says that this service wrote the file, so that its header may be of any length."""
        self.path = path
        with path.open("rb") as file:
            length = int.from_bytes(file.read(_PREFIX_BYTES), "little")
            if length > (path.stat().st_size if own else limits.TENSOR_HEADER_BYTES):
                most = limits.TENSOR_HEADER_BYTES // 1024**2
                raise BadInput(f"the tensors are not a safetensors file: its header is past the limit of {most} MiB")
            manifest, self._offsets, size = _layout(file.read(length), _PREFIX_BYTES + length)
        if size != path.stat().st_size:
            raise BadInput("the tensor file's length does not match its header")
        self.manifest: Manifest = dict(manifest)

    def read(self, part: Slice) -> Array:
        dtype = self.manifest[part.name].dtype
        offset = self._offsets[part.name] + part.start * dtype.itemsize
        values = np.empty(part.stop - part.start, dtype)
        descriptor = os.open(self.path, os.O_RDONLY)  # a file object would cost more than a small tensor does
        try:
            return values[: os.preadv(descriptor, [values.data], offset) // dtype.itemsize]
        finally:
            os.close(descriptor)

    def mapped(self) -> dict[str, Array]:
        """All the tensors, mapped so that they take none of the process's own memory. Changes never reach the file."""
        with self.path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return {
            name: np.frombuffer(content, spec.dtype, spec.size, self._offsets[name]).reshape(spec.shape)
            for name, spec in self.manifest.items()
        }


@lru_cache(maxsize=2)  # a job's versions all have one header, and so have its updates
def _layout(header: bytes, data_start: int) -> tuple[Manifest, Mapping[str, int], int]:
    """The tensors, the byte at which each starts, and the size of the file."""
    manifest, offsets, position = {}, {}, 0
    for name, entry in sorted(_entries(header).items(), key=lambda item: item[1].data_offsets):
        if entry.dtype not in _DTYPES:
            raise BadInput(f"tensor {name[:200]!r} has the unsupported type {entry.dtype[:20]!r}")
        spec = manifest[name] = TensorSpec(_DTYPES[entry.dtype], entry.shape)
        if math.prod(filter(None, spec.shape)) * spec.dtype.itemsize > sys.maxsize:  # an empty one fits any file
            raise BadInput(f"tensor {name[:200]!r} has an impossible shape")
        if entry.data_offsets != (position, position + spec.nbytes):
            raise BadInput(f"tensor {name[:200]!r} does not fill its place in the file")
        offsets[name] = data_start + position
        position += spec.nbytes
    return manifest, offsets, data_start + position


def _entries(header: bytes) -> dict[str, _Entry]:
    try:
        fields = _HEADER.validate_json(header)
        _METADATA.validate_python(fields.pop("__metadata__", None))
        # One by one, or pydantic would list every fault of every entry.
        return {name: _Entry.model_validate(entry) for name, entry in fields.items()}
    except ValueError:
        raise BadInput("the tensors are not a safetensors file: its header is malformed") from None


def write_tensors(path: Path, tensors: Tensors) -> FileDigest:
    """Write the one canonical file for these tensors: equal tensors give an equal digest."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for piece in _serialise(tensors):
            digest.update(piece)
            file.write(piece)
        return FileDigest(file.tell(), digest.hexdigest())


def _serialise(tensors: Tensors) -> Iterator[bytes | memoryview]:
    # Wide types first, behind a header padded to 8 bytes, leaves every tensor aligned for readers that map the file.
    manifest = dict(sorted(tensors.manifest.items(), key=lambda item: (-item[1].dtype.itemsize, item[0])))
    entries = {}
    position = 0
    for name, spec in manifest.items():
        offsets = (position, position := position + spec.nbytes)
        entries[name] = {"dtype": _CODES[spec.dtype], "shape": spec.shape, "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    yield len(header).to_bytes(_PREFIX_BYTES, "little") + header
    for part in slices(manifest):
        yield np.ascontiguousarray(tensors.read(part), manifest[part.name].dtype).reshape(part.stop - part.start).data


class Integrity:
    """Notices a stored file that no longer matches its hash, without hashing it at every use.

    A file is hashed when this process first uses it, under any name, and whenever it has been touched since.
    """

    def __init__(self) -> None:
        self._verified: dict[tuple[int, ...], FileDigest] = {}

    def trust(self, path: Path, digest: FileDigest) -> None:
        """Record the digest of a file that the caller has just hashed."""
        if len(self._verified) >= _VERIFIED_FILES:
            self._verified.clear()
        self._verified[_signature(path)] = digest

    def trusts(self, path: Path, digest: FileDigest) -> bool:
        """Whether the file is already known to match. This reads none of it."""
        try:
            return self._verified.get(_signature(path)) == digest
        except FileNotFoundError:
            return False

    def digest(self, path: Path) -> FileDigest:
        return self._verified.get(_signature(path)) or FileDigest.of(path)

    def holds(self, path: Path, digest: FileDigest, *, recheck: bool = False) -> bool:
        """Whether the file exists and matches. `recheck` always hashes it: a failing disk changes no time stamp."""
        try:
            if recheck or not self.trusts(path, digest):
                self._verified.pop(_signature(path), None)
                if FileDigest.of(path) != digest:
                    return False
                self.trust(path, digest)
        except FileNotFoundError:
            return False
        return True


def _signature(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
