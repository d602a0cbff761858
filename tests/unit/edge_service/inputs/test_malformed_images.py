import io
import os
import struct
import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge_service.inputs import folders
from edge_service.inputs.base import Sample
from edge_service.inputs.images import Images, load_pixels
from protofed import limits
from tests.harness.bounds import MIB, attempt, in_a_process, refusal
from tests.harness.mutations import damaged


def image(format_, mode, **options):
    exif, content = Image.Exif(), io.BytesIO()
    exif.update({0x112: 6, 0x10F: "camera", 0x11A: 72.0})
    picture = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8)).convert(mode)
    picture.save(content, format_, exif=exif.tobytes(), **options)
    return content.getvalue()


SAMPLES = {
    "jpeg": [image("JPEG", "RGB", optimize=True), image("JPEG", "CMYK", progressive=True)],
    "png": [image("PNG", "RGBA"), image("PNG", "I;16"), image("PNG", "P", transparency=0, bits=4)],
    "tiff": [image("TIFF", "I;16"), image("TIFF", "RGB", compression="tiff_lzw")],
    "floats": [image("TIFF", "F"), image("TIFF", "I", compression="tiff_lzw"), b"P6 2 2 1023 " + bytes(range(24))],
    "others": [image("WEBP", "RGBA"), image("GIF", "P"), image("BMP", "RGB"), image("PPM", "L")],
}


@pytest.mark.parametrize("samples", SAMPLES.values(), ids=SAMPLES)
@given(data=st.data())
def test_a_spoilt_image_is_read_or_refused_by_name(saved, samples, data):
    path = saved("part.img", data.draw(st.one_of(map(damaged, samples))))
    pixels = attempt(partial(load_pixels, pixel_range="image"), path, 16, 3, naming="part.img", mib=32, seconds=10)
    if isinstance(pixels, np.ndarray):
        assert (pixels.shape, pixels.dtype) == ((3, 16, 16), np.uint8)


def png(width, height, depth=8, colours=0, rows=b""):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", width, height, depth, colours, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("width", "height", "cause"),
    [
        (10_000, limits.IMAGE_PIXELS // 10_000 + 1, "80 million pixels"),
        (2**31 - 1, 2**31 - 1, "80 million pixels"),
        (limits.IMAGE_PIXELS, 1, "on one side"),
        (1, limits.IMAGE_PIXELS, "on one side"),
    ],
)
def test_an_image_past_a_limit_is_refused_by_its_header(saved, width, height, cause):
    assert cause in refusal(load_pixels, saved("part.png", png(width, height)), 16, 3)


def test_a_large_image_is_held_at_most_twice(saved):
    side = 3000
    deep = saved("deep.png", png(side, side, 16, 0, bytes(side * (2 * side + 1))))
    clear = saved("clear.png", png(side, side, 8, 6, bytes(side * (4 * side + 1))))
    imports, small = "from edge_service.inputs.images import Images, load_pixels", saved("small.png", SAMPLES["png"][0])
    (_, before), (first, _), (second, after) = in_a_process(
        imports, "load_pixels(path, 16, 3, pixel_range='image')", small, deep, clear
    )
    assert first == second == ""
    assert after - before < 3 * 4 * side**2 / MIB


def test_a_huge_file_among_the_images_is_not_held_to_hash_it(saved):
    os.truncate(path := saved("video.png", ""), 32 * MIB)
    assert attempt(Sample.of, path, "crack", mib=2).source == path


def test_too_many_class_folders_are_refused(tmp_path):
    for number in range(limits.CLASSES + 1):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "1.png").touch()
    assert "limit of 1000" in refusal(lambda: folders.scan(tmp_path, Images(), sites=False))
