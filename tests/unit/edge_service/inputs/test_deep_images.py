import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge_service.inputs.contrast import to_8_bits
from edge_service.inputs.images import Images, load_pixels
from edge_service.inputs.registry import input_kind
from protofed.errors import BadInput
from protofed.job.spec import JobSpec

RELEASE = Path(__file__).parents[3] / "releases/3"
TEN_BITS = np.linspace(101, 900, 32 * 32).round().astype(np.uint16).reshape(32, 32)
STRETCHED = ((TEN_BITS - 101.0) * 255 / 799).round()
THERMAL = (29400 + np.random.default_rng(0).integers(0, 101, (32, 32))).astype(np.uint16)


def png(path, values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    head = struct.pack(">IIBB3x", 32, 32, 16, {1: 0, 2: 4, 3: 2, 4: 6}[np.atleast_3d(values).shape[2]])
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + head) + chunk(b"IDAT" + lines) + chunk(b"IEND"))


def pnm(path, values):
    magic = b"P5" if values.ndim == 2 else b"P6"
    path.write_bytes(
        b"%s 32 32 %d\n" % (magic, 1023 if values.max() < 1024 else 65535) + values.astype(">u2").tobytes()
    )


def tiff(**options):
    return lambda path, values: tifffile.imwrite(path, values, **options)


TIFFS = {
    "II": tiff(),
    "MM": tiff(byteorder=">"),
    "II deflated": tiff(compression="zlib"),
    "MM deflated": tiff(byteorder=">", compression="zlib"),
    "tiled": tiff(tile=(16, 16)),
}
WRITERS = {"png": png, "pnm": pnm, **TIFFS}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "part.tif"


def read(path, channels=1, pixel_range="image"):
    return load_pixels(path, 32, channels, pixel_range=pixel_range).transpose(1, 2, 0).squeeze().astype(int)


def job(**encoder):
    return {"name": "job", "rounds": 1, "scenario": {"source": "inbox"}, "learner": {"encoder": encoder}}


def notes(path, **encoder):
    kind = input_kind(JobSpec.check(job(**encoder)))
    assert kind.check(path).notes == kind.content(path).notes
    return " ".join(kind.check(path).notes)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("shift", [0, 6])
def test_ten_bits_give_the_same_values_in_any_file_in_grey_and_in_colour(path, write, shift):
    write(path, TEN_BITS << shift)
    assert (read(path) == STRETCHED).all()
    write(path, np.dstack([TEN_BITS, TEN_BITS.T, TEN_BITS[::-1]]) << shift)
    assert (read(path, 3) == np.dstack([STRETCHED, STRETCHED.T, STRETCHED[::-1]])).all()
    assert notes(path) == ""


@pytest.mark.parametrize("write", TIFFS.values(), ids=TIFFS)
@pytest.mark.parametrize(("kind", "offset"), [("i2", -500), ("i4", -500), ("i4", 10**6), ("f4", -500.5)])
def test_signed_and_floating_point_values_keep_their_whole_range(path, write, kind, offset):
    write(path, (TEN_BITS.astype(float) + offset).astype(kind))
    assert (read(path) == STRETCHED).all()


def test_unsigned_32_bits_and_plain_text_are_read(path):
    tifffile.imwrite(path, TEN_BITS.astype("u4") + (2**31 - 500))
    assert (read(path) == STRETCHED).all()
    path.write_text("P2 32 32 1023 " + " ".join(map(str, TEN_BITS.ravel())) + "\n")
    assert (read(path) == STRETCHED).all()


@pytest.mark.parametrize("colours", [1, 3])
def test_what_is_transparent_is_white(path, colours):
    alpha = np.where(np.eye(32), 0, 65535)
    png(path, np.dstack([*[TEN_BITS] * colours, alpha]))
    assert (read(path) == np.where(alpha, STRETCHED, 255)).all()


def test_white_at_zero_and_a_turned_image_are_read_the_right_way_up(path):
    tifffile.imwrite(path, 1023 - TEN_BITS, photometric="miniswhite")
    assert (read(path) == STRETCHED).all()
    tifffile.imwrite(path, np.rot90(np.dstack([TEN_BITS] * 3)), extratags=[(274, "H", 1, 6)])
    assert (read(path) == STRETCHED).all()


@given(
    st.integers(0, 99), st.sampled_from([("u2", 1), ("u2", 16), ("u2", 256), ("u2", 257), ("i4", 1), ("f4", 1 / 255)])
)
def test_an_8_bit_picture_keeps_its_values_in_more_bits(seed, saved):
    picture = np.random.default_rng(seed).integers(seed, 2 * seed + 20, (16, 16))
    assert (to_8_bits((picture * saved[1]).astype(saved[0])) == picture).all()


def test_a_hot_and_a_dead_pixel_change_no_other():
    spoilt, clean = THERMAL.copy(), to_8_bits(THERMAL)
    spoilt[3, 3], spoilt[9, 9] = 65535, 0
    clean[3, 3], clean[9, 9] = 255, 0
    assert (to_8_bits(spoilt) == clean).all()


@pytest.mark.parametrize("where", [np.s_[4:6, 4:6], (range(5), range(5)), np.s_[:, :8]], ids=["spot", "hair", "border"])
def test_a_far_brighter_patch_stands_out_and_leaves_the_rest_its_levels(where):
    values, patch = THERMAL.copy(), np.zeros((32, 32), bool)
    values[where], patch[where] = 40000, True
    levels = to_8_bits(values)
    assert (set(levels[patch]), levels[~patch].max() <= 128, len(set(levels[~patch]))) == ({255}, True, 101)


def test_a_hot_pixel_does_not_flatten_a_picture_without_noise():
    values = np.full((32, 32), 29401, np.uint16)
    values[4:8, 4:8], values[20, 20] = 29500, 65535
    assert (to_8_bits(values) == np.where(values > 29401, 255, 0)).all()


def test_many_bright_specks_are_no_hot_pixels():
    values = THERMAL.copy()
    values[::4, ::4] = 65535
    assert ((to_8_bits(values) > 128) == (values == 65535)).all()


def test_pixels_that_are_no_number_are_black_and_mentioned(path):
    values = TEN_BITS.astype("f4")
    values[5, 5:7] = np.nan
    tifffile.imwrite(path, values)
    assert (read(path) == np.where(np.isnan(values), 0, STRETCHED)).all()
    assert "part.tif has 2 pixels that are not a number" in notes(path)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (np.full((32, 32), np.nan, "f4"), {}, "none of its pixels"),
        (TEN_BITS.astype("f8"), {}, "64 bits"),
        (np.stack([TEN_BITS] * 3), {"photometric": "rgb", "planarconfig": "separate"}, "separate planes"),
    ],
)
def test_what_is_not_read_is_refused_by_name(path, values, options, cause):
    tifffile.imwrite(path, values, **options)
    with pytest.raises(BadInput, match=rf"part\.tif: .*{cause}"):
        Images().check(path)


@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_further_pages_are_mentioned(path, kind):
    tifffile.imwrite(path, np.stack([STRETCHED, STRETCHED.T]).astype(kind))
    assert (read(path) == STRETCHED).all()
    assert "part.tif has further pages" in notes(path)


def test_a_range_that_the_job_gives_holds_for_every_image(path):
    png(path, THERMAL)
    assert (read(path, pixel_range=(29300, 29555)) == THERMAL - 29300).all()
    with pytest.raises(BadInput, match="pixel_range: should be image, 16-bit, or a low and a high"):
        JobSpec.check(job(pixel_range=[9, 1]))


def test_the_earlier_rule_is_the_default_of_plug_ins_and_warns_of_what_it_spoils(path):
    png(path, THERMAL)
    assert (load_pixels(path, 32, 1)[0] == (THERMAL / 257).round()).all()
    assert "with 2 levels left" in notes(path, pixel_range="16-bit")
    assert "with 2 levels left" in notes(path, name="my-own")
    assert input_kind(JobSpec.check(job(pixel_range="16-bit"))).shown(path) == [{"file": str(path), "levels": 2}]
    assert Images().shown(path) == [{"file": str(path), "levels": 101}]
    tifffile.imwrite(path, TEN_BITS << 6, photometric="miniswhite")
    assert "negative" in notes(path, pixel_range="16-bit")


def test_an_8_bit_image_is_not_decoded_for_its_content(path, monkeypatch):
    Image.new("RGB", (8, 8)).save(path, "PNG")
    decoded = []
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", decoded.append)
    assert (Images().content(path).notes, decoded) == ([], [])


@pytest.mark.parametrize("name", ["frozen", "trained", "vision"])
def test_a_released_job_keeps_the_earlier_rule_unless_its_file_says_otherwise(name):
    stored = json.loads((RELEASE / f"exported/{name}/model.json").read_text())["job"]
    begun = JobSpec.from_stored(stored)
    assert begun.encoder.settings["pixel_range"] == "16-bit"
    assert JobSpec.check(stored).encoder.settings["pixel_range"] == "image"
    assert JobSpec.given_again(stored, begun) == begun
    stored["learner"]["encoder"]["pixel_range"] = "image"
    assert JobSpec.given_again(stored, begun).encoder.settings["pixel_range"] == "image"
