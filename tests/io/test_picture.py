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


@pytest.mark.parametrize("suffix", [".webp", ".bmp", ".jfif", ".gif", ".avif", ".jp2", ".ppm", ".tga", ".pcx"])
def test_the_other_photo_formats_read_as_pillow_shows_them(tmp_path, suffix):
    if suffix not in PIL.Image.registered_extensions():
        pytest.skip("this Pillow lacks the format")
    PIL.Image.fromarray(noise((16, 24, 3))).save(path := tmp_path / f"in{suffix}")
    with PIL.Image.open(path) as file:
        assert np.array_equal(read(path).pixels, file.convert("RGB"))
    name = io.output_name(only_source(path))
    assert name == path.name + ".png" * (suffix not in (".webp", ".bmp", ".jfif"))
    output = write(read(path), tmp_path / "out" / name)
    assert np.array_equal(read(output).pixels, read(path).pixels)
    assert io.voxels_match(read(output), io.existing_record(output))


def test_webp_keeps_transparency_and_profile(tmp_path):
    PIL.Image.fromarray(noise((9, 7, 4))).save(tmp_path / "in.png", icc_profile=PROFILE)
    photo = read(write(read(tmp_path / "in.png"), tmp_path / "out.webp"))
    assert np.array_equal(np.dstack([photo.pixels, photo.alpha]), noise((9, 7, 4)))
    assert photo.header.icc_profile == PROFILE


@pytest.mark.parametrize(("suffix", "channels"), [(".ppm", 3), (".pgm", 1), (".jp2", 3), (".jp2", 1)])
def test_other_formats_keep_16_bits(tmp_path, suffix, channels):
    cv2.imwrite(path := tmp_path / f"in{suffix}", noise((64, 64, channels), "uint16"))
    assert np.array_equal(read(path).pixels, np.atleast_3d(cv2.imread(path, cv2.IMREAD_UNCHANGED))[..., ::-1])


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_an_animation_is_not_cut_to_its_first_frame(tmp_path, suffix):
    first, second = map(PIL.Image.fromarray, noise((2, 8, 8, 3)))
    first.save(tmp_path / f"in{suffix}", save_all=True, append_images=[second])
    with pytest.raises(UnsuitableError, match="2 pictures"):
        read(tmp_path / f"in{suffix}")


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@given(orientation=st.integers(1, 8), progressive=st.booleans(), quality=st.integers(20, 100))
def test_a_jpeg_in_which_nothing_changed_keeps_its_pixels(mode, orientation, progressive, quality):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.jpg")
        options = {"exif": exif, "progressive": progressive, "quality": quality, "comment": b"PRIVATE"}
        PIL.Image.fromarray(noise((21, 35, 3))).convert(mode).save(source, **options)
        source.write_bytes(source.read_bytes() + b"PRIVATE trailer")
        photo = read(source)
        output = write(replace(photo, pixels=photo.pixels.copy()), Path(folder, "out.jpg"))
        assert np.array_equal(read(output).pixels, photo.pixels)
        assert io.voxels_match(read(output), embedded_record(only_source(output)))
        assert b"PRIVATE" not in output.read_bytes()
        photo.pixels[:] = 200
        assert np.allclose(read(write(photo, Path(folder, "changed.jpg"))).pixels, 200, atol=1)


def test_a_png_that_lacks_rows_is_damaged(tmp_path):
    path = write(Photo(noise((32, 64, 3))), tmp_path / "photo.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 64, 33) + content[24:29]
    path.write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])
    with pytest.raises(EdaError, match="damaged"):
        read(path)


def test_a_jpeg_that_was_closed_early_is_damaged_but_a_grey_one_is_not(tmp_path, capfd):
    PIL.Image.fromarray(noise((64, 64, 3))).save(path := tmp_path / "photo.jpg")
    path.write_bytes(path.read_bytes()[:-1200] + b"\xff\xd9")
    with pytest.raises(EdaError, match="damaged"):
        read(path)
    PIL.Image.new("L", (64, 64), 128).save(path)
    assert (read(path).pixels == 128).all()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(("photometric", "channels"), [("rgb", 3), ("minisblack", 1)])
def test_an_unspecified_tiff_sample_is_no_alpha(tmp_path, dtype, photometric, channels):
    planes = noise((7, 9, channels + 1), dtype)
    tifffile.imwrite(tmp_path / "in.tif", planes, photometric=photometric, extrasamples=["unspecified"])
    photo = read(tmp_path / "in.tif")
    assert photo.alpha is None
    assert np.array_equal(photo.pixels, planes[..., :channels])


@pytest.mark.parametrize(("name", "dtype"), [("out.png", None), ("out.tif", None), ("out.nii", "int16")])
def test_values_from_0_to_1_are_not_rounded_to_two_levels(tmp_path, name, dtype):
    with pytest.raises(EdaError, match="to 2 levels"):
        save(Image(ramp((6, 5, 1), "float32") / 30), tmp_path / name, dtype=dtype)
