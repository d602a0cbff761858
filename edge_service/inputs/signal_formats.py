"""Takes binary files apart into channels, each format by its library. Only `signal_process` runs this."""

import io
import logging
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from protofed import limits
from protofed.errors import BadInput

_BLOCK = 2**20  # values that are held at once
_RATE = re.compile(r"(f_?s|sr|sfreq|(samp(le|ling)?_?)?rate|samp(le|ling)?_?freq(uency)?)(_?hz)?", re.IGNORECASE)
_CUT_SHORT = "it ends before its header says, as when a copy is cut short, so only the part that is there is read"
_MATLAB_OBJECT = "a MATLAB object, such as a table, a date or a sparse matrix"
_MATLAB_NO_ARRAYS = (3, 5, 16, 17)  # the classes object, sparse, function and opaque

Name = tuple[str, ...]
"""A channel's own name, after those of the groups or structs that hold it."""
Values = NDArray[Any]


class Output:
    """Writes channels to the spool, and gathers what `signals` must know of them. Errors follow the file's name."""

    def __init__(self, spool: int) -> None:
        self._spool = spool
        self._end = self._values = self._words = 0
        self._rates: set[float] = set()
        self._channels: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self.in_order = False
        self.sound = False

    def summary(self) -> dict[str, Any]:
        notes, rates = list(dict.fromkeys(self.notes))[:10], sorted(self._rates)
        if len(rates) > 1:
            notes.append(f"it gives the rates {rates[0]:g} and {rates[-1]:g} Hz, so neither is taken")
        rate = rates[0] if len(rates) == 1 else None
        channels = [{**c, "rate": c.get("rate") or rate, "words": list(c.get("words", ()))} for c in self._channels]
        return {"channels": channels, "notes": notes, "in_order": self.in_order, "sound": self.sound}

    def expect(self, rows: int, values: int) -> None:
        """Refuse by what a header claims, before anything is unpacked."""
        if rows > limits.SIGNAL_ROWS:
            raise BadInput(f"has {rows:,} rows, past the limit of {limits.SIGNAL_ROWS:,}: split it")
        if self._values + values > limits.SIGNAL_VALUES:
            raise BadInput(f"is past the limit of {limits.SIGNAL_VALUES:,} values: split it, or save fewer channels")

    def refuse(self, name: Name, what: str) -> None:
        """The rest of the file can still be used."""
        self._add({"name": name, "refused": what})

    def channel(self, name: Name, dtype: DTypeLike, rows: int, rate: float | None = None, **more: Any) -> "Writer":
        """Words are stored as their places in a list."""
        self.expect(rows, rows)
        stored = np.dtype(np.int32 if np.dtype(dtype).kind in "OSU" else dtype)
        channel = {"name": name, "dtype": stored.str, "offset": self._end, "length": 0, "rate": rate, **more}
        self._add(channel)
        self._end, self._values = self._end + rows * stored.itemsize, self._values + rows

        def write(values: Values) -> None:
            if values.dtype.kind in "OSU":
                values = self._coded(values, channel.setdefault("words", {}))
            if values.ndim != 1 or channel["length"] + len(values) > rows:
                raise ValueError("a channel is longer than its header says")
            with os.fdopen(self._spool, "r+b", closefd=False) as spool:
                spool.seek(channel["offset"] + channel["length"] * stored.itemsize)
                spool.write(np.ascontiguousarray(values, stored).view(np.uint8).data)
            channel["length"] += len(values)

        return write

    def array(self, name: Name, shape: Sequence[int], dtype: np.dtype[Any], blocks: Iterable[Values]) -> None:
        """A number, a vector or a matrix, whose longer axis is time. `blocks` has whole rows of it, in order."""
        axes = [size for size in shape if size != 1]
        self.expect(max(axes, default=1), math.prod(axes))
        if not math.prod(axes):
            return
        if what := _unusable(dtype) or _misshapen(axes):
            self.refuse(name, what)
        elif not axes:
            if dtype.kind in "iuf" and name and _RATE.fullmatch(name[-1]):
                self._rates |= {rate for block in blocks if 0 < (rate := float(block.item())) < math.inf}
        elif len(axes) == 1:
            write = self.channel(name or ("1",), dtype, axes[0])
            for block in blocks:
                write(block.ravel())
        else:
            writers = [self.channel((*name, str(n + 1)), dtype, max(axes)) for n in range(min(axes))]
            done = 0
            for block in blocks:
                if axes[0] >= axes[1]:
                    for write, column in zip(writers, block.reshape(-1, axes[1]).T, strict=True):
                        write(column)
                    continue
                for part in np.split(block.ravel(), range(-done % axes[1] or axes[1], block.size, axes[1])):
                    writers[done // axes[1]](part)
                    done += len(part)

    def _add(self, channel: dict[str, Any]) -> None:
        self._channels.append(channel)
        if len(self._channels) > limits.SIGNAL_CHANNELS:
            raise BadInput(f"is past the limit of {limits.SIGNAL_CHANNELS:,} channels: save fewer")

    def _coded(self, values: Values, words: dict[str, int]) -> Values:
        before = len(words)
        texts = (v.decode(errors="replace") if isinstance(v, bytes) else v or "" for v in values.tolist())
        codes = np.fromiter((words.setdefault(text[:200], len(words)) for text in texts), np.int32)
        self._words += len(words) - before
        if self._words > limits.TABLE_CELLS:
            raise BadInput(f"is past the limit of {limits.TABLE_CELLS:,} different texts: store times as timestamps")
        return codes


Writer = Callable[[Values], None]


def _unusable(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "c" or dtype.names == ("real", "imag"):
        return "complex numbers"
    return "" if dtype.kind in "biufMmSU" else "objects or cells"


def _misshapen(axes: Sequence[int]) -> str:
    if len(axes) > 2 or (len(axes) == 2 and min(axes) > limits.RECORDING_COLUMNS):
        return f"an array of {' by '.join(map(str, axes))} values, which is no table of channels"
    return ""


def sound(file: IO[bytes], out: Output) -> None:
    import soundfile

    with soundfile.SoundFile(file.fileno(), closefd=False) as audio:
        if audio.frames in (0, 2**63 - 1):
            raise ValueError("its header gives no length, as when a recorder is stopped before it ends the file")
        out.in_order = out.sound = True
        out.expect(audio.frames, audio.frames * audio.channels)
        dtype = "float64" if audio.subtype in ("PCM_32", "DOUBLE") else "float32"
        writers = [out.channel((str(n + 1),), dtype, audio.frames, audio.samplerate) for n in range(audio.channels)]
        while (block := audio.read(_BLOCK // audio.channels, dtype, always_2d=True)).size:
            for write, column in zip(writers, block.T, strict=True):
                write(column)
        # The library tells of a WAV file's missing end only in its log. Programs that stream claim 2 or 4 GiB.
        sizes = re.findall(r"(?:data|Riff size) : (\d+) \(should be (\d+)\)", audio.extra_info)
        if audio.tell() < audio.frames or any(int(real) < int(said) < 0x7FFF_0000 for said, real in sizes):
            out.notes.append(_CUT_SHORT)


def numpy(file: IO[bytes], out: Output) -> None:
    if os.pread(file.fileno(), 2, 0) != b"PK":
        _npy((), file, out)
        return
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        shapes = []
        for member in members[: limits.SIGNAL_CHANNELS]:
            with archive.open(member) as content:
                shapes.append(_npy_header(content)[0])
        out.expect(0, sum(map(math.prod, shapes)))
        for member in members:
            with archive.open(member) as content:
                _npy((member.filename.removesuffix(".npy"),), content, out)


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape in the order in which the values are stored."""
    npy = np.lib.format
    if (version := npy.read_magic(file)[0]) == 3:  # version 2 in UTF-8, for which numpy has no public reader
        header = file.read(int.from_bytes(file.read(4), "little")).decode().encode("ascii", "backslashreplace")
        file = io.BytesIO(len(header).to_bytes(4, "little") + header)
    shape, by_column, dtype = (npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0)(file)
    if min(shape, default=0) < 0:
        raise ValueError("its header gives a negative size")
    return shape[::-1] if by_column else shape, dtype


def _npy(name: Name, file: IO[bytes], out: Output) -> None:
    """`numpy.load` would hold, or map, all of it."""
    shape, dtype = _npy_header(file)
    total, axes = math.prod(shape), [size for size in shape if size != 1]

    def blocks() -> Iterator[Values]:
        row = axes[-1] if len(axes) == 2 and axes[0] >= axes[1] else 1
        step = max(8 * _BLOCK // (row * dtype.itemsize), 1) * row
        for start in range(0, total, step):
            size = min(step, total - start) * dtype.itemsize
            if len(content := file.read(size)) < size:
                raise ValueError("it ends before its header says")
            yield np.frombuffer(content, dtype)

    if not dtype.names or dtype.hasobject or len(axes) > 1:
        out.array(name, shape, dtype, blocks())
        return
    writers = []
    for field in dtype.names:
        if (what := _unusable(dtype[field].base)) or dtype[field].ndim > 1:
            out.refuse((*name, field), what or "a matrix in each row")
        elif dtype[field].shape:
            for n in range(dtype[field].shape[0]):
                writers.append((field, n, out.channel((*name, field, str(n + 1)), dtype[field].base, total)))
        else:
            writers.append((field, 0, out.channel((*name, field), dtype[field], total)))
    for block in blocks() if writers else ():
        for field, n, write in writers:
            write(block[field].reshape(len(block), -1)[:, n])


def matlab(file: IO[bytes], out: Output) -> None:
    from scipy.io import matlab

    if (version := matlab.matfile_version(file)[0]) == 2:
        _matlab_hdf5(file, out)
        return
    listed = _matlab_variables(file) if version else ((name, shape) for name, shape, _ in matlab.whosmat(file))
    variables = dict(islice(listed, limits.SIGNAL_CHANNELS))
    out.expect(0, sum(math.prod(shape) for shape in variables.values() if shape))
    for name, shape in variables.items():
        if shape is None:
            out.refuse((name,) if name else (), _MATLAB_OBJECT)
        else:
            out.expect(max(shape, default=0), 0)
            _matlab_value((name,), matlab.loadmat(file, variable_names=[name])[name], out)


def _matlab_variables(file: IO[bytes]) -> Iterator[tuple[str, Sequence[int] | None]]:
    """Names and shapes, with None for no array. `whosmat` fails on a file that has a date, a string or a table."""
    from scipy.io.matlab._mio5 import MatFile5Reader

    reader = MatFile5Reader(file)
    reader.initialize_read()
    reader.read_file_header()
    while not reader.end_of_stream():
        header, end = reader.read_var_header()
        name = header.name and header.name.decode("latin1")
        if header.name != b"":  # where objects keep their content
            yield name or "", None if header.mclass in _MATLAB_NO_ARRAYS else header.dims
        file.seek(end)


def _matlab_value(name: Name, value: Any, out: Output) -> None:
    if type(value) is not np.ndarray:
        out.refuse(name, _MATLAB_OBJECT)
    elif value.dtype.names:
        for number, struct in enumerate(value.flat, 1):
            for field in value.dtype.names:
                own = name if value.size == 1 else (*name[:-1], f"{name[-1]}({number})")
                _matlab_value((*own, field), struct[field], out)
    elif value.dtype.hasobject and value.size and all(map(_is_word, value.flat)):
        words = np.array(["".join(cell.flat) for cell in value.flat])
        out.array(name, words.shape, words.dtype, [words])
    else:
        stored = value if value.shape[:1] == value.shape[1:] else value.T  # a square's columns are its channels
        out.array(name, stored.shape, value.dtype, [stored])


def _is_word(cell: Any) -> bool:
    return type(cell) is np.ndarray and cell.dtype.kind == "U" and cell.size < 2


def _matlab_hdf5(file: IO[bytes], out: Output) -> None:
    import h5py

    arrays = []

    def visit(path: str, item: Any) -> None:
        name, kind = tuple(path.split("/")), item.attrs.get("MATLAB_class")
        if path.startswith("#") or not isinstance(item, h5py.Dataset) or kind in (b"char", "char"):
            return
        if item.external or item.is_virtual:
            out.refuse(name, "a link to another file")
        elif "MATLAB_object_decode" in item.attrs or "MATLAB_sparse" in item.parent.attrs:
            out.refuse(name, _MATLAB_OBJECT)
        elif item.shape is not None and "MATLAB_empty" not in item.attrs:
            arrays.append((name, item))

    with h5py.File(file, "r") as content:
        content.visititems(visit)  # follows no link to another place or file
        out.expect(0, sum(item.size for _, item in arrays))
        for name, item in arrays:
            out.array(name, sorted(item.shape, reverse=True), item.dtype, _along_time(item))


def _along_time(item: Any) -> Iterator[Values]:
    """Blocks of [row, channel] that end where HDF5's chunks do, so that none is unpacked twice."""
    if not item.shape:
        yield np.array(item[()])
        return
    axis = item.ndim - 1 - int(np.argmax(item.shape[::-1]))
    chunk = item.chunks[axis] if item.chunks else 1
    step = max(_BLOCK * item.shape[axis] // item.size // chunk, 1) * chunk
    for start in range(0, item.shape[axis], step):
        yield np.moveaxis(item[(slice(None),) * axis + (slice(start, start + step),)], axis, 0)


def tdms(file: IO[bytes], out: Output) -> None:
    from nptdms import TdmsFile

    class Notes(logging.Handler):
        """The library only logs that it has left a channel unscaled, or a damaged segment out."""

        def emit(self, record: logging.LogRecord) -> None:
            out.notes.append(f"npTDMS warns: {record.getMessage()[:200]}")

    logging.getLogger("nptdms").addHandler(Notes())
    with TdmsFile.open(file) as content:  # given no path, it does not trust a .tdms_index, which may be stale
        if content.file_status.incomplete_final_segment:
            out.notes[:] = [_CUT_SHORT]
        channels = [channel for group in content.groups() for channel in group.channels() if len(channel)]
        out.expect(max(map(len, channels), default=0), sum(map(len, channels)))
        out.in_order = all(_tdms_rate(channel.properties) and channel.dtype.kind in "biuf" for channel in channels)
        for channel in channels:
            name, rate = (channel.group_name, channel.name), _tdms_rate(channel.properties)
            if not channel.dtype.hasobject and (what := _unusable(channel.dtype)):
                out.refuse(name, what)
                continue
            write = out.channel(name, channel.dtype, len(channel), rate, clock=channel.group_name if rate else None)
            for chunk in channel.data_chunks():
                write(np.asarray(chunk[:], channel.dtype))


def _tdms_rate(properties: dict[str, Any]) -> float | None:
    step = properties.get("wf_increment")
    unit = {"s": 1, "": 1, "ms": 1e-3}.get(properties.get("wf_xunit_string", "s"))  # a spectrum's is Hz
    return float(f"{1 / (step * unit):.9g}") if unit and isinstance(step, int | float) and 1e-12 < step < 1e9 else None


def parquet(file: IO[bytes], out: Output) -> None:
    import pyarrow as pa
    from pyarrow import parquet, types

    content = parquet.ParquetFile(file, buffer_size=_BLOCK, pre_buffer=False)
    rows, fields = content.metadata.num_rows, list(content.schema_arrow)
    out.expect(rows, rows * len(fields))
    for field in fields:
        kind = field.type.value_type if types.is_dictionary(field.type) else field.type
        if field.name.startswith("__index_level_") and types.is_integer(kind):  # pandas' old row numbers
            continue
        if types.is_timestamp(kind) or types.is_date(kind):
            casts, dtype = [pa.timestamp(unit := getattr(kind, "unit", "s"))], f"M8[{unit}]"
        elif types.is_duration(kind):
            casts, dtype = [], f"m8[{kind.unit}]"
        elif types.is_time(kind):
            casts, dtype = [pa.time64("ns"), pa.int64(), pa.duration("ns")], "m8[ns]"
        elif types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
            dtype = "float32" if kind.bit_width <= 16 or types.is_float32(kind) else "float64"
            # A decimal's digits give the nearest float, and a direct cast may miss it.
            casts = [*[pa.string()] * types.is_decimal(kind), pa.type_for_alias(dtype)]
        elif kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null()):
            casts, dtype = [pa.string()], "O"
        else:
            out.refuse((field.name,), f"values of the type {str(kind)[:60]}")
            continue
        write = out.channel((field.name,), dtype, rows, time_of_day=types.is_time(kind))
        for batch in content.iter_batches(_BLOCK // 8, columns=[field.name], use_threads=False):
            values = batch.column(field.name).cast(kind)
            for cast in casts:
                values = values.cast(cast, safe=False)
            write(values.to_numpy(zero_copy_only=False))
