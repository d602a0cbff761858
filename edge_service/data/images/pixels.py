"""Decodes an image, however it was saved, to 8-bit pixels of one size."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edge_service.data.samples import Source
from shared import limits
from shared.errors import BadInput
from shared.model.tensors import Array

# Pillow knows many more, and runs another program for some of them.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_TOO_LARGE = f"it has more than {limits.IMAGE_PIXELS // 10**6} million pixels"


def load_pixels(source: Source, size: int, channels: int) -> Array:
    """Upright, stretched to a square, as uint8[channels, size, size]."""
    image = _decode(source) if isinstance(source, Path) else Image.fromarray(source)
    image = image.convert("L" if channels == 1 else "RGB").resize((size, size), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.array(image)).transpose(2, 0, 1).copy()


def _decode(path: Path) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > limits.IMAGE_PIXELS:
                raise ValueError(_TOO_LARGE)
            return _opaque_8_bit(ImageOps.exif_transpose(file))
    except UnidentifiedImageError:
        cause = f"it is not one of {', '.join(_FORMATS)}"
    except Image.DecompressionBombError:
        cause = _TOO_LARGE
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise BadInput(f"cannot read the image {path}: {cause}")


def _opaque_8_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values at 255 rather than scale them
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
