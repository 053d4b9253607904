"""NIfTI, MGZ, NRRD and MetaImage."""

import gzip
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.image import Image
from eda_cli.settings import DTYPES
from tests.builders import load, only_source, ramp, save, write_nifti

SUFFIXES = [".nii", ".nii.gz", ".hdr", ".img.gz", ".mgz", ".mgh", ".nrrd", ".nhdr", ".mha", ".mhd"]


@st.composite
def images(draw):
    shape = draw(st.tuples(*[st.integers(1, 5)] * 3)) + draw(st.sampled_from([(), (), (2,), (3,)]))
    affine = np.eye(4)
    steps = draw(st.tuples(*[st.sampled_from([-3.0, -0.5, 0.7, 1.0])] * 3))
    affine[:3, :3] = Rotation.from_euler("xyz", draw(st.tuples(*[st.integers(0, 359)] * 3)), True).as_matrix() * steps
    affine[:3, 2] += affine[:3, 1] * draw(st.sampled_from([0, 0.3]))
    affine[:3, 3] = [12.5, -80, 3]
    return Image(np.array(ramp(shape, draw(st.sampled_from(DTYPES))), order=draw(st.sampled_from("CF"))), affine)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(image=images())
def test_round_trip(suffix, image):
    with tempfile.TemporaryDirectory() as folder:
        first = load(save(image, Path(folder, f"first{suffix}")))
        path = save(first, Path(folder, f"second{suffix}"))
        second = load(path)
        assert np.array_equal(second.voxels, image.voxels)
        assert second.voxels.dtype == image.voxels.dtype or suffix.startswith(".mg")
        assert np.allclose(second.affine, image.affine, atol=1e-4)
        assert io.voxels_match(second, io.existing_record(path))


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_itk_places_voxels_where_nifti_does(tmp_path, suffix):
    affine = np.array([[0, 0, -3, 10], [1, 0, 0, 20], [0, 2, 0, 30], [0, 0, 0, 1.0]])
    source = write_nifti(tmp_path / "in.nii", ramp(), affine)
    ours, theirs = sitk.ReadImage(save(load(source), tmp_path / f"out{suffix}")), sitk.ReadImage(source)
    assert np.allclose(ours.TransformIndexToPhysicalPoint((1, 2, 3)), theirs.TransformIndexToPhysicalPoint((1, 2, 3)))
    assert ours[1, 2, 3] == theirs[1, 2, 3]


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 4, 1), (6, 5, 4, 1, 3)])
@pytest.mark.parametrize("byte_order", "<>")
def test_nifti_header_survives(tmp_path, kind, shape, byte_order):
    file = kind(ramp(shape), None, kind.header_class(endianness=byte_order), dtype="int16")
    file.set_qform(np.diag([1, 2, 3, 1]), code=1)
    file.set_sform(np.diag([-1, 2, 3, 1]), code=4)
    file.header.set_xyzt_units("micron", "msec")
    file.header.set_dim_info(slice=1)
    file.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"theirs"))
    file.to_filename(tmp_path / "in.nii")
    image = load(tmp_path / "in.nii")
    assert (image.slice_axis, image.spacing) == (1, (0.001, 0.002, 0.003))
    assert "disagree" in image.notes[0]

    before = nib.load(tmp_path / "in.nii")
    after = nib.load(save(replace(image, voxels=image.voxels * np.float32(1.5)), tmp_path / "out.nii.gz"))
    changed = {key for key in before.header if before.header[key].tobytes() != after.header[key].tobytes()}
    assert (type(after), changed) == (kind, {"datatype", "bitpix"})
    assert after.header.extensions[0].get_content() == b"theirs"
    assert np.array_equal(after.get_fdata(), ramp(shape) * 1.5)


@pytest.mark.parametrize(("slope", "dtype"), [(1, "int16"), (2, "int16"), (0.3141, "float32")])
def test_unchanged_voxels_are_exact_through_scl_slope(tmp_path, slope, dtype):
    file = nib.Nifti1Image(ramp(dtype="uint16"), np.eye(4))
    file.header.set_slope_inter(slope, -1024)
    file.to_filename(tmp_path / "in.nii")
    image = load(tmp_path / "in.nii")
    assert image.voxels.dtype == dtype
    image.voxels[0] = -77
    before, after = (nib.load(path).get_fdata() for path in (tmp_path / "in.nii", save(image, tmp_path / "out.nii")))
    assert np.array_equal(after[1:], before[1:])
    assert np.allclose(after[0], -77, atol=1e-3)
    assert io.voxels_match(load(tmp_path / "out.nii"), io.existing_record(tmp_path / "out.nii"))


def test_a_header_is_not_reused_for_another_grid(tmp_path):
    image = replace(load(write_nifti(tmp_path / "in.nii", ramp())), affine=np.diag([5.0, 5, 5, 1]))
    assert load(save(image, tmp_path / "out.nii")).spacing == (5, 5, 5)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha", ".mgz"])
def test_a_field_goes_beside_a_4d_scan(tmp_path, suffix):
    image = load(save(Image(ramp((6, 5, 4, 3)), np.diag([1.0, 2, 3, 1])), tmp_path / f"in{suffix}"))
    field = ramp(dtype="float32") / 7
    written = load(save(replace(image, voxels=field), tmp_path / f"field{suffix}", role="field"))
    assert np.array_equal(written.voxels, field)
    assert np.allclose(written.affine, image.affine)


def test_analyze_is_read_with_a_note(tmp_path):
    nib.AnalyzeImage(ramp(), np.eye(4)).to_filename(tmp_path / "old.img")
    image = load(tmp_path / "old.img")
    assert "left and right" in image.notes[0]
    assert np.array_equal(load(save(image, tmp_path / "out.hdr")).voxels, ramp())


def test_a_diffusion_nrrd_keeps_its_space_frame_and_axis_order(tmp_path):
    kept = """NRRD0005
dimension: 4
space: right-anterior-superior
sizes: 3 6 5 4
space directions: none (1,0,0) (0,2,0) (0,0,3)
kinds: list space space space
space origin: (1,2,3)
measurement frame: (0,1,0) (1,0,0) (0,0,1)
DWMRI_gradient_0000:=0 0 1
"""
    stored = ramp((3, 6, 5, 4))
    header = kept + "type: short\nendian: big\nencoding: raw\n\n"
    (tmp_path / "in.nrrd").write_bytes(header.encode() + stored.astype(">i2").tobytes("F"))
    image = load(tmp_path / "in.nrrd")
    assert np.array_equal(image.voxels, np.moveaxis(stored, 0, -1))
    output = save(image, tmp_path / "out.nrrd")
    assert output.read_bytes().startswith(kept.encode())
    assert np.array_equal(load(output).voxels, image.voxels)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".mhd"])
@pytest.mark.parametrize(("shape", "is_vector"), [((5, 6), False), ((4, 5, 6, 2), True), ((5, 6, 2), True)])
def test_files_from_itk_keep_their_layout(tmp_path, suffix, shape, is_vector):
    sitk.WriteImage(sitk.GetImageFromArray(ramp(shape), is_vector), tmp_path / f"in{suffix}", useCompression=True)
    output = sitk.ReadImage(save(load(tmp_path / f"in{suffix}"), tmp_path / f"out{suffix}"))
    assert np.array_equal(sitk.GetArrayFromImage(output), ramp(shape))


def test_dtype_rounds_and_never_wraps(tmp_path):
    image = Image(np.float32([0.4, 1.6, 254.7]).reshape(3, 1, 1))
    assert load(save(image, tmp_path / "a.nii", dtype="uint8")).voxels.ravel().tolist() == [0, 2, 255]
    for voxels, message in (
        (image.voxels + 1, "do not fit"),
        (-image.voxels, "do not fit"),
        (image.voxels * np.nan, "NaN"),
    ):
        with pytest.raises(EdaError, match=message):
            save(Image(voxels), tmp_path / "b.nii", dtype="uint8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.nii", "a.nii.eda.json"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_truncated_file_is_one_quiet_line(tmp_path, capfd, suffix, share):
    noise = np.random.default_rng(0).integers(0, 999, (20, 20, 20), np.int16)
    path = save(Image(noise), tmp_path / f"scan{suffix}")
    data = only_source(path).files[-1]
    data.write_bytes(data.read_bytes()[: int(data.stat().st_size * share)])
    with pytest.raises(EdaError, match=r"^[^\n]*truncated or damaged[^\n]*$"):
        load(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".nrrd", ".mha"])
def test_a_flipped_bit_in_compressed_data_is_noticed(tmp_path, suffix):
    noise, path = np.random.default_rng(0).integers(-30000, 30000, (20, 20, 20), np.int16), tmp_path / f"scan{suffix}"
    if suffix == ".mha":
        sitk.WriteImage(sitk.GetImageFromArray(noise), path, useCompression=True)
    else:
        save(Image(noise), path)
    content = bytearray(path.read_bytes())
    content[-3000] ^= 4
    path.write_bytes(content)
    with pytest.raises(EdaError, match="damaged"):
        load(path)


@pytest.mark.parametrize("side", [1500, 30000])
def test_a_small_file_that_claims_a_huge_image_is_refused_by_its_header(tmp_path, side):
    nifti, mgh = nib.Nifti1Header(), nib.MGHImage.header_class()
    for header in (nifti, mgh):
        header.set_data_shape((side,) * 3)
    sizes = f"{side} {side} {side}"
    files = {
        "a.nii": nifti.binaryblock + bytes(99),
        "a.nii.gz": gzip.compress(nifti.binaryblock + bytes(99)),
        "a.mgz": gzip.compress(mgh.binaryblock + bytes(999)),
        "a.nrrd": f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: {sizes}\nencoding: gzip\n\nabc".encode(),
        "a.mha": f"NDims = 3\nDimSize = {sizes}\nElementType = MET_UCHAR\nElementDataFile = LOCAL\nabc".encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(EdaError, match="its header needs" if side == 1500 else "above the limit"):
            load(tmp_path / name)


def test_complex_values_are_refused(tmp_path):
    with pytest.raises(UnsuitableError, match="complex"):
        load(write_nifti(tmp_path / "in.nii", ramp(dtype="complex64")))


@pytest.mark.parametrize("first", SUFFIXES[::2])
@pytest.mark.parametrize("second", SUFFIXES[1::2])
def test_the_repetition_time_survives_every_conversion(tmp_path, first, second):
    file = nib.Nifti1Image(ramp((6, 5, 4, 2)), np.eye(4))
    file.header.set_zooms((1, 1, 1, 2500))
    file.header.set_xyzt_units("mm", "msec")
    file.to_filename(path := tmp_path / "in.nii")
    for name in (f"a{first}", f"b{second}", "c.mgz"):
        path = save(load(path), tmp_path / name)
    assert nib.load(path).header["tr"] == 2500


@pytest.mark.parametrize("name", ["in.nii", "in.nii.gz", "in.img"])
def test_a_nifti_file_with_more_voxels_than_its_header_describes_is_damaged(tmp_path, name):
    header = only_source(write_nifti(tmp_path / name, ramp())).files[0]
    unpack, pack = (gzip.decompress, gzip.compress) if name.endswith(".gz") else (bytes, bytes)
    content = unpack(header.read_bytes())
    header.write_bytes(pack(content[:42] + b"\5" + content[43:]))
    with pytest.raises(EdaError, match="more pixels"):
        load(header)


def test_analyze_keeps_its_units_and_the_position_that_spm_gave_it(tmp_path):
    file = nib.Spm2AnalyzeImage(ramp(), np.diag([100.0, 100, 200, 1]) + 500 * np.eye(4, k=3))
    file.header["vox_units"] = b"um"
    file.to_filename(tmp_path / "old.img")
    assert np.allclose(load(tmp_path / "old.img").affine, np.diag([0.1, 0.1, 0.2, 1]) + np.eye(4, k=3) / 2)


@pytest.mark.parametrize("real", [".nii", ".nii.gz", ".mgz", ".mgh", ".nrrd", ".mha"])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "a.nrrd", "a.img", "a.dcm", "a.png"])
def test_a_scan_under_a_misleading_name_is_read(tmp_path, real, name):
    (tmp_path / "in").mkdir()
    save(Image(ramp()), tmp_path / f"scan{real}").rename(tmp_path / "in" / name)
    image = load(tmp_path / "in")
    output = save(image, tmp_path / io.output_name(only_source(tmp_path / "in")))
    assert np.array_equal(load(output).voxels, ramp())


@pytest.mark.parametrize("suffix", [".nii.gz", ".Hdr", ".mgz", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("stem", [os.fsdecode(b"M\xfcller"), "50%s%n", " a = b ", "LIST 2", "~a", "a:=#\\b", "图像"])
def test_any_file_name_reads_back(tmp_path, monkeypatch, stem, suffix):
    monkeypatch.chdir(tmp_path)
    save(load(save(Image(ramp()), Path(stem + suffix))), Path("out", stem + suffix))
    assert np.array_equal(load("out").voxels, ramp())


@pytest.mark.parametrize(("name", "cause"), [("a\nb.mhd", "line break"), ("a" * 247 + ".nii", "too long")])
def test_a_name_that_would_not_read_back_is_refused_early(tmp_path, name, cause):
    with pytest.raises(EdaError, match=cause):
        io.check_writable(only_source(write_nifti(tmp_path / "in.nii", ramp())), tmp_path / name, None)
