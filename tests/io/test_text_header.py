"""NRRD and MetaImage as other programs write them, with ITK's reading of the same file as the reference."""

import bz2
import gzip
import zlib

import numpy as np
import pytest
import SimpleITK as sitk

from eda_cli.errors import EdaError
from eda_cli.geometry import LPS_TO_RAS
from tests.builders import load, only_source, ramp, save, write_dicom_series

DATA = ramp().tobytes("F")
TEXT = " ".join(map(str, ramp().ravel("F"))).encode()
NRRD = {"type": "short", "dimension": 3, "sizes": "6 5 4", "endian": "little", "encoding": "raw"}
META = {"NDims": 3, "DimSize": "6 5 4", "ElementType": "MET_SHORT"}
TURNED = {"space directions": "(0,1,0) (2, 0, 0) (0,0.5,-3)", "space origin": "(10,20,30)"}


def nrrd(folder, fields, data=DATA):
    lines = "".join(f"{name}: {value}\n" for name, value in (NRRD | fields).items())
    (folder / "a.nrrd").write_bytes(f"NRRD0005\n# type: float\n{lines}sizes:=a note\n\n".encode() + data)
    return folder / "a.nrrd"


def metaimage(folder, fields, data=DATA):
    lines = "".join(f"{name} = {value}\n" for name, value in (META | fields | {"ElementDataFile": "a.raw"}).items())
    (folder / "a.mhd").write_text(lines)
    (folder / "a.raw").write_bytes(data)
    return folder / "a.mhd"


@pytest.mark.parametrize(
    ("write", "fields", "data"),
    [
        (nrrd, {"space": "RAS", **TURNED}, DATA),
        (nrrd, {"space": "left-anterior-superior", **TURNED}, DATA),
        (nrrd, {"space": "scanner-xyz", **TURNED}, DATA),
        (nrrd, {"space dimension": 3, **TURNED}, DATA),
        (nrrd, {"spacings": "1 -2 nan"}, DATA),
        (nrrd, {"spacings": "1 2 3", "axis mins": "5 6 7", "centers": "cell node ???"}, DATA),
        (nrrd, {"type": "unsigned short int", "endian": "big"}, ramp(dtype=">u2").tobytes("F")),
        (nrrd, {"type": "uint8_t"}, ramp(dtype="u1").tobytes("F")),
        (nrrd, {"type": "signed long long int"}, ramp(dtype="i8").tobytes("F")),
        (nrrd, {"type": "uint"}, ramp(dtype="u4").tobytes("F")),
        (nrrd, {"type": "double", "encoding": "ascii"}, TEXT),
        (nrrd, {"encoding": "hex"}, DATA.hex("\n", 30).encode()),
        (nrrd, {"line skip": 2, "byte skip": 3}, b"one\ntwo\nabc" + DATA),
        (nrrd, {"byte skip": -1}, b"anything" * 9 + DATA),
        (nrrd, {"encoding": "gz", "byte skip": 4}, gzip.compress(b"head" + DATA[:50]) + gzip.compress(DATA[50:])),
        (metaimage, {"TransformMatrix": "0 1 0 0 0 -1 1 0 0", "ElementSpacing": "1 2 3", "Offset": "4 5 6"}, DATA),
        (metaimage, {"Orientation": "0 1 0 -1 0 0 0 0 1", "ElementSize": "1 2 3", "Position": "4 5 6"}, DATA),
        (metaimage, {"ElementByteOrderMSB": "True", "ElementType": "MET_ULONG"}, ramp(dtype=">u4").tobytes("F")),
        (metaimage, {"HeaderSize": 7}, b"a head " + DATA),
        (metaimage, {"HeaderSize": -1}, b"anything" * 9 + DATA),
        (metaimage, {"CompressedData": "True"}, zlib.compress(DATA)),
        (metaimage, {"BinaryData": "False"}, TEXT + b"\n"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_file_means_what_it_means_to_itk(tmp_path, write, fields, data):
    source = write(tmp_path, fields, data)
    image = load(source)
    assert np.array_equal(image.voxels, ramp())
    for path in (source, save(image, tmp_path / f"out{source.suffix}")):
        theirs = sitk.ReadImage(path)
        assert np.array_equal(sitk.GetArrayFromImage(theirs).T, ramp())
        assert sitk.GetArrayFromImage(theirs).dtype == image.voxels.dtype
        for index in ((0, 0, 0), (5, 3, 1), (1, 4, 2)):
            assert np.allclose(
                (LPS_TO_RAS @ image.affine @ [*index, 1])[:3], theirs.TransformIndexToPhysicalPoint(index)
            )


def test_bzip2_is_read(tmp_path):
    assert np.array_equal(load(nrrd(tmp_path, {"encoding": "bzip2"}, bz2.compress(DATA))).voxels, ramp())


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_itk_reads_a_series_with_its_repetition_time(tmp_path, suffix):
    first = sitk.JoinSeries([sitk.GetImageFromArray(ramp().T)] * 2, 0, 2.5)
    sitk.WriteImage(first, tmp_path / f"in{suffix}")
    image = load(tmp_path / f"in{suffix}")
    assert (image.voxels.shape, image.header.seconds_per_volume) == ((6, 5, 4, 2), 2.5)
    other = save(image, tmp_path / ("out.mha" if suffix == ".nrrd" else "out.nrrd"))
    assert sitk.ReadImage(other).GetSize()[:3] == (6, 5, 4)
    assert load(other).header.seconds_per_volume == 2.5


@pytest.mark.parametrize(
    ("write", "fields", "millimetres"),
    [
        (nrrd, {"space": "LPS", "space directions": "(1,0,0) (0,2,0) (0,0,3)", "space units": '"um" "um" "um"'}, 1e-3),
        (nrrd, {"spacings": "1 2 3", "units": '"microns" "µm" "micrometer"'}, 1e-3),
        (nrrd, {"spacings": "1 2 3", "units": '"m" "metres" "m"'}, 1e3),
        (metaimage, {"ElementSpacing": "1 2 3", "DistanceUnits": "cm"}, 10),
    ],
)
@pytest.mark.parametrize("suffix", [".nii", ".mgz", ".nrrd", ".mha"])
def test_units_become_millimetres(tmp_path, write, fields, millimetres, suffix):
    output = save(load(write(tmp_path, fields)), tmp_path / f"out{suffix}")
    assert np.allclose(load(output).spacing, np.multiply([1, 2, 3], millimetres))


def test_an_unknown_unit_is_not_taken_for_millimetres(tmp_path):
    with pytest.raises(EdaError, match="furlong"):
        load(metaimage(tmp_path, {"DistanceUnits": "furlong"}))


def test_packed_data_that_is_longer_than_its_header_describes_is_damaged(tmp_path):
    with pytest.raises(EdaError, match="more pixels"):
        load(nrrd(tmp_path, {"sizes": "5 5 4", "encoding": "gzip"}, gzip.compress(DATA)))


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr"])
def test_a_detached_header_stays_inside_its_folder(tmp_path, name):
    write_dicom_series(tmp_path / "series", ramp())
    header = save(load(tmp_path / "series"), tmp_path / "in" / name)
    text = header.read_text()
    (tmp_path / "in/data").mkdir()
    for place in ("in/data/b.raw", "b.raw"):
        (tmp_path / place).write_bytes((tmp_path / "in/a.raw").read_bytes())
    for outside in ("../b.raw", "data/../../b.raw", str(tmp_path / "b.raw")):
        header.write_text(text.replace("a.raw", outside))
        assert "outside its folder" in only_source(header).problem
    for inside in ("data/b.raw", str(tmp_path / "in/a.raw")):
        header.write_text(text.replace("a.raw", inside))
        assert np.array_equal(load(header).voxels, ramp() - 1024)
