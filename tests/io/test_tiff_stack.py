from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import tifffile

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from tests.builders import load, only_source, ramp, save

STACK = ramp((6, 7, 5), "uint16")


def by_pages(path, planes):
    for plane in planes:
        tifffile.imwrite(path, plane, append=True)


def with_lzw(path, planes):
    first, *rest = map(PIL.Image.fromarray, planes)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


WRITERS = {
    "plain": tifffile.imwrite,
    "pages": by_pages,
    "lzw": with_lzw,
    "one header": lambda path, planes: tifffile.imwrite(path, planes, imagej=True, truncate=True),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_stack_is_a_whole_scan_and_no_photo(tmp_path, kind):
    WRITERS[kind](path := tmp_path / "in.tif", STACK.T)
    image = load(path)
    assert np.array_equal(image.voxels, STACK)
    assert "1 mm is assumed" in image.notes[0]
    output = save(replace(image, voxels=STACK / np.float32(7)), tmp_path / "out.tif")
    assert np.array_equal(tifffile.imread(output).T, STACK / np.float32(7))
    assert io.voxels_match(load(output), io.embedded_record(only_source(output)))
    with pytest.raises(UnsuitableError, match="5 pictures"):
        io.read_photo(only_source(path))
    with pytest.raises(EdaError, match="one slice"):
        io.check_writable(only_source(path), tmp_path / "out.png", None)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("share", [0.4, 0.6, 0.8])
def test_a_truncated_stack_is_not_a_shorter_one(tmp_path, kind, share):
    WRITERS[kind](path := tmp_path / "in.tif", ramp((40, 40, 5), "uint16").T)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(EdaError, match="damaged"):
        load(path)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (0.01, 0.005), "metadata": {"unit": "micron", "spacing": 300, "finterval": 2.5}},
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 100, "PhysicalSizeY": 200, "PhysicalSizeZ": 300, "TimeIncrement": 2.5},
        },
    ],
)
@pytest.mark.parametrize("suffix", [".tif", ".nii"])
def test_voxel_size_and_time_survive(tmp_path, options, suffix):
    series = ramp((6, 7, 5, 2), "uint16")
    tifffile.imwrite(tmp_path / "in.tif", series.T, **options | {"metadata": options["metadata"] | {"axes": "TZYX"}})
    image = load(save(load(tmp_path / "in.tif"), tmp_path / f"out{suffix}"))
    assert np.array_equal(image.voxels, series)
    assert np.allclose([*image.spacing, image.header.seconds_per_volume], [0.1, 0.2, 0.3, 2.5])


def test_signed_values_as_imagej_stores_them(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", STACK.T + 32000, imagej=True, metadata={"cf": 0, "c0": -32768, "c1": 1})
    assert np.array_equal(load(save(load(tmp_path / "in.tif"), tmp_path / "out.tif")).voxels, STACK.astype(int) - 768)


def test_a_stack_takes_a_window_and_a_stack_as_its_mask(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", STACK.T)
    tifffile.imwrite(tmp_path / "mask.tif", STACK.T % 3)
    image = load(tmp_path / "in.tif", window=(0, 65536))
    assert np.array_equal(image.voxels, STACK.astype(int) - 32768)
    assert np.array_equal(tifffile.imread(save(image, tmp_path / "out.tif")).T, STACK)
    assert np.array_equal(io.read_mask(tmp_path / "mask.tif", image), STACK % 3 > 0)
