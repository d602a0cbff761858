import numpy as np
import pytest
from PIL import Image

from edge_service.data.images.pixels import load_pixels
from shared.errors import BadInput

GREY = np.add.outer(np.arange(32) * 2, np.arange(32) * 5).astype(np.uint8)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "png"), ("RGB", "bmp"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "tif"), ("RGB", "jpg")],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_colour_mode_gives_the_same_pixels(tmp_path, mode, suffix, channels):
    Image.fromarray(GREY).convert(mode).save(path := tmp_path / f"image.{suffix}", quality=100)
    pixels = load_pixels(path, 32, channels)
    assert (pixels.shape, pixels.dtype) == ((channels, 32, 32), np.uint8)
    assert np.abs(pixels.astype(int) - GREY).max() <= 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_values_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(path := tmp_path / f"image.{suffix}")
    assert (load_pixels(path, 32, 1) == GREY).all()


def test_a_rotated_photo_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path := tmp_path / "image.png", exif=exif)
    assert (load_pixels(path, 32, 1) == GREY).all()


@pytest.mark.parametrize("kept", [0, 10, 45])
def test_a_truncated_image_is_named(tmp_path, kept):
    Image.fromarray(GREY).save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BadInput, match=r"cannot read the image .*cut\.png"):
        load_pixels(path, 32, 1)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    (path := tmp_path / "huge.pgm").write_bytes(b"P5 10000 10000 255 ")
    with pytest.raises(BadInput, match="more than 80 million pixels"):
        load_pixels(path, 32, 1)
