"""Images as a kind of input: decoding one however it was saved, and the bundled data sets."""

import contextlib
import fcntl
import io
import os
import warnings
from http.client import HTTPException
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edge_service.inputs import folders
from edge_service.inputs.base import DataSet, Sample, Source
from edge_service.inputs.kinds import Findings, InputKind, Overview
from protofed import limits
from protofed.errors import BadInput
from protofed.job.scenarios import ImageScenario, TextScenario
from protofed.model.tensors import Array

# Pillow knows many more, and runs another program for some of them.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_TOO_LARGE = f"it has more than {limits.IMAGE_PIXELS // 10**6} million pixels"
_BAND_PIXELS = 256 * 1024
_TWELVE_BITS = 16  # their brightest value, once 16 bits are scaled to 8
_SIGNATURES = {
    b"\xff\xd8\xff": ".jpg",
    b"\x89PNG": ".png",
    b"II*\0": ".tif",
    b"MM\0*": ".tif",
    b"RIFF": ".webp",
    b"GIF8": ".gif",
    b"BM": ".bmp",
    b"P5": ".pgm",
    b"P6": ".ppm",
}


class Images(InputKind):
    """The default kind. An encoder is given the file, and decodes it to the size that it needs with `load_pixels`."""

    name = "images"
    suffixes = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm")
    signatures = MappingProxyType(_SIGNATURES)
    scenario_sources = (*InputKind.scenario_sources, "digits", "cifar10")

    def blank(self) -> Source:
        return np.zeros((32, 32, 3), np.uint8)

    def check(self, path: Path) -> Findings:
        dark = load_pixels(path, 64, 1).max() <= _TWELVE_BITS
        note = f"{path} is almost black: if it holds 10 or 12 bits in 16, scale it to the full range"
        return Findings(super().check(path).key, notes=[note] if dark else [])

    def load(self, scenario: ImageScenario | TextScenario, folder: Path) -> list[DataSet[Any]]:
        if scenario.source == "digits":
            return [_digits()]
        if scenario.source == "cifar10" and not (folder.is_dir() and folders.has_splits(folder)):
            return [_cifar10(folder)]
        return super().load(scenario, folder)

    def overview(self, scenario: ImageScenario | TextScenario, folder: Path) -> Overview:
        """Goes by the files' names, as a large data set takes long to read."""
        assert isinstance(scenario, ImageScenario)
        layouts = folders.scan(folder, self, sites=scenario.has_sites)

        def largest_class(layout: folders.Layout) -> int:
            kept = 1 if layout.test or layout.validation else 1 - scenario.held_out_fraction
            return round(kept * (1 - scenario.threshold_fraction) * max(map(len, layout.train.values())))

        return Overview(
            sites=[layout.folder for layout in layouts] if scenario.has_sites else [],
            classes=sorted({label for layout in layouts for label in layout.train}),
            largest_class=max(map(largest_class, layouts)),
        )


def load_pixels(source: Source | str, size: int, channels: int, resampling: str = "bilinear") -> Array:
    """The image upright and stretched to a square, as uint8[channels, size, size]. Raises BadInput."""
    mode = "L" if channels == 1 else "RGB"
    image = _decode(Path(source), mode) if isinstance(source, Path | str) else Image.fromarray(source).convert(mode)
    image = image.resize((size, size), Image.Resampling[resampling.upper()])
    return np.atleast_3d(np.array(image)).transpose(2, 0, 1).copy()


def _decode(path: Path, mode: str) -> Image.Image:
    try:
        if path.stat().st_size > limits.IMAGE_BYTES:  # some decoders read the whole file first
            raise ValueError(f"it is past the limit of {limits.IMAGE_BYTES // 1024**2} MiB")
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > limits.IMAGE_PIXELS:
                raise ValueError(_TOO_LARGE)
            if max(file.size) > limits.IMAGE_SIDE:  # each row and column costs memory beside its pixels
                raise ValueError(f"it has more than {limits.IMAGE_SIDE:,} pixels on one side")
            ImageOps.exif_transpose(file, in_place=True)
            return _converted(file, mode)
    except UnidentifiedImageError:
        cause = f"it is not one of {', '.join(_FORMATS)}"
    except Image.DecompressionBombError:
        cause = _TOO_LARGE
    except Exception as error:  # each decoder has its own errors, and EXIF data brings more
        cause = getattr(error, "strerror", None) or str(error)[:200] or "it is damaged"
    raise BadInput(f"cannot read the image {path}: {cause}")


def _converted(image: Image.Image, mode: str) -> Image.Image:
    """The image in this mode. It is converted a band of rows at a time, since every step makes a copy."""
    result, rows = Image.new(mode, image.size), _BAND_PIXELS // image.width + 1
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        result.paste(_opaque_8_bit(band).convert(mode), (0, top))
    return result


def _opaque_8_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values at 255 rather than scale them
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _digits() -> DataSet[Sample]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    return DataSet([Sample.of(image, str(label)) for image, label in zip(images, digits.target, strict=True)])


def _cifar10(folder: Path) -> DataSet[Sample]:
    """torchvision downloads it once, and unpickles only files that match its built-in checksums."""
    from torchvision.datasets import CIFAR10

    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # edges that share the folder must not all download into it
            with contextlib.redirect_stderr(io.StringIO()):
                parts = [CIFAR10(folder, train=train, download=True) for train in (True, False)]
        finally:
            os.close(descriptor)
    except (OSError, RuntimeError, HTTPException) as error:
        raise BadInput(
            f"cannot download CIFAR-10 into {folder} ({error}): put cifar-10-python.tar.gz there, or train/ and test/"
        ) from None
    train, test = (
        [Sample.of(image, part.classes[label]) for image, label in zip(part.data, part.targets, strict=True)]
        for part in parts
    )
    return DataSet(train, test=test)
