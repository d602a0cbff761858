"""Writes channels, given by name, in each binary format."""

import h5py
import nptdms
import numpy as np
import pyarrow as pa
import scipy.io
import soundfile
from pyarrow import parquet

RATE = 8000


def write_sound(path, channels, rate=RATE, **options):
    soundfile.write(path, np.array(list(channels.values())).T, rate, **options)


def write_hdf5_mat(path, variables):
    """As MATLAB's -v7.3 does, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as content:
        for name, value in variables.items():
            content[name] = np.atleast_2d(value).T if isinstance(value, np.ndarray | int) else value
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_tdms(path, channels, properties=None, **options):
    """In two segments. A name may begin with its group and a slash."""
    with nptdms.TdmsWriter(path, **options) as writer:
        for half in range(2):
            objects = []
            for name, values in channels.items():
                own = (properties or {}).get(name, {"wf_increment": 1 / RATE})
                objects.append(
                    nptdms.ChannelObject(*f"rig/{name}".split("/")[-2:], np.array_split(values, 2)[half], own)
                )
            writer.write_segment(objects)


def write_parquet(path, columns):
    parquet.write_table(pa.table(columns), path, row_group_size=50)


WRITERS = {
    "a.wav": write_sound,
    "a.flac": write_sound,
    "a.mat": lambda path, channels: scipy.io.savemat(path, {"x": np.array([*channels.values()]), "Fs": RATE}),
    "packed.mat": lambda path, channels: scipy.io.savemat(
        path, {"rig": {"x": np.array([*channels.values()]).T, "fs": RATE}}, do_compression=True
    ),
    "hdf5.mat": lambda path, channels: write_hdf5_mat(path, {"x": np.array([*channels.values()]), "fs": RATE}),
    "a.tdms": write_tdms,
    "a.parquet": lambda path, channels: write_parquet(
        path,
        {"at": np.datetime64("2026-03-01") + np.arange(len(channels["1"])) * np.timedelta64(125, "us"), **channels},
    ),
    "a.npz": lambda path, channels: np.savez_compressed(path, **channels, sample_rate=RATE),
    "a.npy": lambda path, channels: np.save(path, np.array([*channels.values()])),
}


def write_signals(path, channels):
    """In the format that the file's name stands for. Not every format keeps other names than 1, 2 and so on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    WRITERS[path.name](path, channels)
    return path


def noise(rows=200, channels=2, seed=0):
    """Values that 16-bit sound holds exactly."""
    values = np.random.default_rng(seed).integers(-3000, 3000, (channels, rows)) / 32768
    return {str(number): column for number, column in enumerate(values, 1)}
