"""Damage that the libraries would print about, or decode to a wrong image."""

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from eda_cli import io
from eda_cli.errors import EdaError
from tests.builders import load, only_source, ramp


@pytest.mark.parametrize(
    ("name", "sound", "garbled"),
    [
        ("a.mha", b"NDims = 3", b"NDims = x"),
        ("a.mha", b"NDims = 3", b"NDims = 30"),
        ("a.mha", b"DimSize = 6 5 4", b"DimSize = 6 5"),
        ("a.mha", b"DimSize = 6 5 4", b"DimSize = 5 5 4"),
        ("a.mha", b"Offset = 0 0 0", b"Offset = 0 0x 4"),
        ("a.mhd", b"MET_SHORT", b"MET_UCHAR"),
        ("a.nrrd", b"sizes: 6 5 4", b"sizes: 5 5 4"),
        ("a.nhdr", b"type: short", b"type: uchar"),
    ],
)
def test_a_wrong_text_header_is_one_quiet_error(tmp_path, capfd, name, sound, garbled):
    path = tmp_path / name
    sitk.WriteImage(sitk.GetImageFromArray(ramp().T), path)
    assert np.array_equal(load(path).voxels, ramp())
    path.write_bytes(path.read_bytes().replace(sound, garbled))
    with pytest.raises(EdaError, match="damaged"):
        load(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "jpeg"])
def test_a_hole_in_a_tiff_is_one_quiet_error(tmp_path, capfd, compression):
    path = tmp_path / "a.tif"
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), "uint8")).save(
        path, compression=compression
    )
    assert io.read_photo(only_source(path)).pixels.shape == (64, 64, 3)
    content = path.read_bytes()
    path.write_bytes(content[:1000] + b"\xff\x13" * 200 + content[1400:])
    with pytest.raises(EdaError, match="damaged"):
        io.read_photo(only_source(path))
    assert capfd.readouterr().err == ""
