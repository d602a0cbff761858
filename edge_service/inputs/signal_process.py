"""The process that decodes binary recordings. A damaged file can crash its library, or make it take any memory or time.

It forks for each file, as importing a library takes far longer than a short file does. A request is one byte, the
format's place in `FORMATS`, with three descriptors: the file, the spool for its values, and a pipe for the answer.
"""

import errno
import importlib
import json
import os
import resource
import signal
import socket
from contextlib import suppress
from typing import Any, NamedTuple

from protofed import limits
from protofed.errors import BadInput

_BASE_MEMORY, _BASE_SECONDS = 512 * 1024**2, 10
_MEMORY_PER_BYTE = 1100  # deflate shrinks no further
_BYTES_A_SECOND = 100_000


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    reader: str
    """In `signal_formats`."""
    library: str


FORMATS = (
    Format("WAV", (".wav",), "sound", "soundfile"),
    Format("FLAC", (".flac",), "sound", "soundfile"),
    Format("MATLAB", (".mat",), "matlab", "scipy.io"),
    Format("TDMS", (".tdms",), "tdms", "nptdms"),
    Format("Parquet", (".parquet",), "parquet", "pyarrow.parquet"),
    Format("NumPy", (".npy", ".npz"), "numpy", "numpy"),
)


def _limit(size: int) -> None:
    memory = min(_BASE_MEMORY + _MEMORY_PER_BYTE * size, limits.SIGNAL_MEMORY)
    seconds = min(_BASE_SECONDS + size // _BYTES_A_SECOND, limits.SIGNAL_SECONDS)
    for kind, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # the user's own limit is lower
            resource.setrlimit(kind, (most, most))


def _decode(formats: Any, reader: str, source: int, spool: int) -> dict[str, Any]:
    try:
        with os.fdopen(source, "rb") as file:
            getattr(formats, reader)(file, out := formats.Output(spool))
        return dict(out.summary())
    except BadInput as error:
        return {"refused": str(error)}
    except MemoryError:
        return {}
    except Exception as error:  # each library has its own, and passes on those of what it calls
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return {"full": error.strerror}
        return {"damaged": str(getattr(error, "error_string", error))[:200]}


def _serve() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    formats, link = importlib.import_module("edge_service.inputs.signal_formats"), socket.socket(fileno=0)
    while (request := socket.recv_fds(link, 1, 3))[0]:
        kind, (source, spool, answer) = FORMATS[request[0][0]], request[1]
        with suppress(ImportError, OSError):  # the reader will say so
            importlib.import_module(kind.library)
        if not os.fork():
            try:
                link.close()
                _limit(os.fstat(source).st_size)
                with os.fdopen(answer, "w") as pipe:
                    pipe.write(json.dumps(_decode(formats, kind.reader, source, spool)) + "\n")
            finally:
                os._exit(0)
        for descriptor in request[1]:
            os.close(descriptor)


if __name__ == "__main__":
    _serve()
