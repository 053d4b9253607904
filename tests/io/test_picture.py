import struct
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageCms, ImageOps

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.image import Image, Photo
from eda_cli.io import embedded_record
from tests.builders import load, only_source, ramp, record, save

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def noise(shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def read(path):
    return io.read_photo(only_source(path))


def write(photo, path):
    io.write_photo(photo, path, record=record(), overwrite=False)
    return path


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@given(size=st.tuples(st.integers(1, 5), st.integers(1, 5)), channels=st.sampled_from([1, 3]), has_alpha=st.booleans())
def test_lossless_round_trip(suffix, dtype, size, channels, has_alpha):
    photo = Photo(noise((*size, channels), dtype), noise(size, dtype) if has_alpha else None)
    with tempfile.TemporaryDirectory() as folder:
        path = write(photo, Path(folder, f"out{suffix}"))
        back = read(path)
        assert back.pixels.dtype == dtype
        assert np.array_equal(back.pixels, photo.pixels)
        assert np.array_equal(back.alpha, photo.alpha)
        assert io.voxels_match(back, embedded_record(only_source(path)))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_colour_from_opencv_keeps_its_bits_and_channel_order(tmp_path, suffix):
    pixels = noise((7, 9, 3), "uint16")
    cv2.imwrite(tmp_path / f"in{suffix}", pixels[..., ::-1])
    assert np.array_equal(read(tmp_path / f"in{suffix}").pixels, pixels)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_displayed_orientation_and_profile_survive(tmp_path, suffix, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(noise((16, 24, 3))).save(tmp_path / f"in{suffix}", exif=exif, icc_profile=PROFILE)
    with PIL.Image.open(tmp_path / f"in{suffix}") as file:
        displayed = np.asarray(ImageOps.exif_transpose(file))
    photo = read(tmp_path / f"in{suffix}")
    assert np.array_equal(photo.pixels, displayed)
    with PIL.Image.open(write(photo, tmp_path / f"out{suffix}")) as file:
        assert file.info["icc_profile"] == PROFILE
        assert np.abs(np.asarray(ImageOps.exif_transpose(file), int) - displayed).mean() < 3


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_16_bit_tiff_is_turned_like_an_8_bit_one(tmp_path, planar, orientation):
    pixels = noise((7, 9, 3), "uint16")
    stored = pixels if planar == "contig" else np.moveaxis(pixels, 2, 0)
    options = {"photometric": "rgb", "planarconfig": planar, "extratags": [(274, 3, 1, orientation)]}
    tifffile.imwrite(tmp_path / "deep.tif", stored, **options)
    tifffile.imwrite(tmp_path / "plain.tif", stored.astype("uint8"), compression="zlib", **options)
    assert np.array_equal(read(tmp_path / "deep.tif").pixels.astype("uint8"), read(tmp_path / "plain.tif").pixels)


def test_exif_is_kept_without_its_thumbnail(tmp_path):
    entry, thumbnail = struct.Struct("<HHII"), b"\xff\xd8STALE\xff\xd9"
    first = b"\1\0" + struct.pack("<HHI4s", 0x010F, 2, 4, b"Cam\0") + struct.pack("<I", 26)
    second = b"\2\0" + entry.pack(0x0201, 4, 1, 56) + entry.pack(0x0202, 4, 1, len(thumbnail)) + bytes(4)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail
    PIL.Image.fromarray(noise((8, 8, 3))).save(tmp_path / "in.jpg", exif=exif)
    output = write(read(tmp_path / "in.jpg"), tmp_path / "out.jpg")
    assert b"STALE" not in output.read_bytes()
    with PIL.Image.open(output) as file:
        assert file.getexif()[0x010F] == "Cam"


def test_palette_transparency_and_cmyk_become_plain_colour(tmp_path):
    palette = PIL.Image.fromarray(np.uint8([[0, 1]]))
    palette.putpalette([10, 20, 30, 200, 100, 0])
    palette.save(tmp_path / "palette.png", transparency=0)
    photo = read(tmp_path / "palette.png")
    assert (photo.pixels.tolist(), photo.alpha.tolist()) == ([[[10, 20, 30], [200, 100, 0]]], [[0, 255]])
    PIL.Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "cyan.jpg")
    photo = read(tmp_path / "cyan.jpg")
    assert (photo.pixels[0, 0].tolist(), photo.alpha) == ([0, 255, 255], None)
    assert "CMYK" in photo.notes[0]


@pytest.mark.parametrize("photo", [Photo(noise((4, 4, 3), "uint16")), Photo(noise((4, 4, 3)), noise((4, 4)))])
def test_jpeg_refuses_what_it_would_lose(tmp_path, photo):
    with pytest.raises(EdaError, match="JPEG cannot hold"):
        write(photo, tmp_path / "out.jpg")


@pytest.mark.parametrize(
    ("suffix", "dtype"), [(".png", "u1"), (".png", "u2"), (".jpg", "u1"), (".tif", "u1"), (".tif", "u2")]
)
def test_a_truncated_picture_is_one_quiet_line(tmp_path, capfd, suffix, dtype):
    path = write(Photo(noise((64, 64, 3), dtype)), tmp_path / f"photo{suffix}")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(EdaError, match="truncated or damaged"):
        read(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("side", "message"), [(20000, "its header needs"), (60000, "above the limit")])
def test_a_small_picture_that_claims_to_be_huge_is_refused(tmp_path, side, message):
    path = write(Photo(noise((4, 4, 3))), tmp_path / "photo.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])
    with pytest.raises(EdaError, match=message):
        read(path)


def test_a_stack_of_pages_is_not_cut_to_its_first(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", noise((5, 8, 8)))
    with pytest.raises(UnsuitableError, match="5 pictures"):
        read(tmp_path / "pages.tif")


@pytest.mark.parametrize("window", [(0, 65536), (-0.5, 65535)])
def test_deeplesion_values_are_exact_both_ways(tmp_path, window):
    stored = np.uint16([[0, 31744, 32768], [32769, 35839, 65535]])
    PIL.Image.fromarray(stored).save(tmp_path / "in.png")
    image = load(tmp_path / "in.png", window=window)
    assert image.voxels.dtype == np.int16
    assert np.array_equal(image.voxels[..., 0].T, stored.astype(int) - 32768)
    assert np.array_equal(read(save(image, tmp_path / "out.png")).pixels[..., 0], stored)


def test_a_narrow_window_saturates_and_says_so_but_leaves_a_mask_alone(tmp_path):
    PIL.Image.fromarray(np.uint8([[0, 51, 255]])).convert("RGB").save(tmp_path / "in.png")
    image = load(tmp_path / "in.png", window=(40, 400))
    assert image.voxels.ravel().tolist() == [-160, -80, 240]
    image.voxels[0] = -300
    assert read(save(image, tmp_path / "out.png")).pixels[0, :, 0].tolist() == [0, 51, 255]
    assert io.existing_record(tmp_path / "out.png")["pixels_beyond_window"] == 1
    mask = save(replace(image, voxels=(image.voxels > 0).astype("uint8")), tmp_path / "mask.png", role="mask")
    assert read(mask).pixels.ravel().tolist() == [0, 0, 1]


def test_a_slice_that_outgrows_8_bits_is_widened(tmp_path):
    PIL.Image.fromarray(np.uint8([[10, 250]])).save(tmp_path / "in.png")
    image = load(tmp_path / "in.png")
    output = save(replace(image, voxels=image.voxels * np.float32(1.2)), tmp_path / "out.png")
    assert read(output).pixels.ravel().tolist() == [12, 300]


def test_colour_is_no_scan_and_a_scan_is_no_photo(tmp_path):
    with pytest.raises(UnsuitableError, match="colour"):
        load(write(Photo(noise((4, 4, 3))), tmp_path / "photo.png"))
    with pytest.raises(UnsuitableError, match="not a photo"):
        read(save(Image(ramp()), tmp_path / "scan.nii"))


@pytest.mark.parametrize(("window", "can_clip"), [((40, 400), True), ((31744, 65536), True), ((0, 65536), False)])
def test_a_16_bit_window_that_can_clip_says_so(tmp_path, window, can_clip):
    PIL.Image.fromarray(ramp((6, 5), "uint16")).save(tmp_path / "slice.png")
    assert ("beyond its window" in str(load(tmp_path / "slice.png", window=window).notes)) == can_clip
