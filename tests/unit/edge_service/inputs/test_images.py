import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from edge_service.inputs.images import load_pixels
from protofed.errors import BadInput

GREY = np.add.outer(np.arange(32) * 2, np.arange(32) * 5).astype(np.uint8)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("P", "png"),
        ("RGB", "bmp"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("CMYK", "tif"),
        ("RGB", "jpg"),
        ("CMYK", "jpg"),
    ],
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


def tiff(pixels, order):
    """Pillow writes neither 16-bit colour nor every byte order."""
    channels = pixels.shape[2]
    tags = {
        256: 32,
        257: 32,
        258: 16,
        259: 1,
        262: 2 if channels == 3 else 1,
        273: 8,
        277: channels,
        279: pixels.nbytes,
    }
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + pixels.nbytes)
    return head + pixels.astype(f"{order}u2").tobytes() + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def png(pixels):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    head = struct.pack(">IIBB3x", 32, 32, 16, {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]])
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + head) + chunk(b"IDAT" + lines) + chunk(b"IEND")


@pytest.mark.parametrize("write", [png, lambda p: tiff(p, "<"), lambda p: tiff(p, ">")], ids=["png", "II", "MM"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_grey_and_colour_are_read_in_either_byte_order(tmp_path, write, channels):
    wanted = np.stack([GREY, GREY.T, GREY[::-1]][:channels])
    (path := tmp_path / "image").write_bytes(write(wanted.transpose(1, 2, 0).astype(np.uint16) * 256 + 128))
    assert np.abs(load_pixels(path, 32, channels).astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (300, 7), (33, 90)])
def test_any_size_comes_out_alike(tmp_path, size):
    Image.new("RGB", size, (10, 20, 30)).save(path := tmp_path / "image.BMP")
    assert load_pixels(path, 16, 3).tolist() == [[[value] * 16] * 16 for value in (10, 20, 30)]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_a_rotated_photo_is_read_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path := tmp_path / f"image.{suffix}", exif=exif, quality=100)
    assert np.abs(load_pixels(path, 32, 1).astype(int) - GREY).max() <= 2


@pytest.mark.parametrize("kept", [0, 10, 45])
def test_a_truncated_image_is_named(tmp_path, kept):
    Image.fromarray(GREY).save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BadInput, match=r"cannot read the image .*cut\.png"):
        load_pixels(path, 32, 1)


@pytest.mark.parametrize("suffix", ["jpg", "bmp", "tif", "webp"])
def test_half_a_file_is_named_in_any_format(tmp_path, suffix):
    Image.fromarray(np.tile(GREY, (4, 4))).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(BadInput, match=r"cannot read the image .*cut"):
        load_pixels(path, 32, 1)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    (path := tmp_path / "huge.pgm").write_bytes(b"P5 10000 10000 255 ")
    with pytest.raises(BadInput, match="more than 80 million pixels"):
        load_pixels(path, 32, 1)
