import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import FileMetaDataset
from scipy.spatial.transform import Rotation
from skimage import measure

import eda_cli
from eda_cli import Settings, io
from eda_cli.errors import EdaError
from eda_cli.geometry import LPS_TO_RAS
from eda_cli.image import Image
from tests.builders import AXIAL, SAGITTAL, dicom_slices, item, load, save_dicom, write_dicom_series, write_nifti

SHAPE = (21, 19, 12)
SPACE = "1.2.826.0.1.3680043.8.498.3"
FEET_FIRST = (-1, 0, 0, 0, 1, 0)
OBLIQUE = tuple(Rotation.from_euler("xyz", (20, -35, 10), degrees=True).as_matrix()[:2].round(6).flat)
LABEL_MAP = "1.2.840.10008.5.1.4.1.1.66.7"


def scan_in(folder, **options):
    write_dicom_series(folder, np.full(SHAPE, 1024, np.int16), **options)
    return load(folder)


@pytest.fixture
def scan(tmp_path):
    return scan_in(tmp_path / "ct")


def world(affine, indices):
    return nib.affines.apply_affine(LPS_TO_RAS @ affine, np.array(indices, float))


def square(scan, low, high, z):
    return world(scan.affine, [(low, low, z), (high, low, z), (high, high, z), (low, high, z)])


def block(low, high, slices):
    mask = np.zeros(SHAPE, bool)
    mask[low : high + 1, low : high + 1, slices] = True
    return mask


def saved(path, sop_class, syntax=uid.ImplicitVRLittleEndian, **attributes):
    dataset = item(SOPClassUID=sop_class, SOPInstanceUID="1.2.9.1", SeriesInstanceUID="1.2.9", PatientID="P-4711")
    dataset.update(item(SpecificCharacterSet="ISO_IR 100", **attributes))
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def structure_set(path, *structures, space=SPACE, kind="CLOSED_PLANAR", **attributes):
    """Each structure is a name and its contours. A contour is its points, or its type and its points."""
    listed, drawn = [], []
    for number, (name, contours) in enumerate(structures, 1):
        listed.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=space))
        typed = [contour if isinstance(contour, tuple) else (kind, contour) for contour in contours]
        items = [
            item(ContourGeometricType=each, ContourData=points.round(2).ravel().tolist()) for each, points in typed
        ]
        drawn.insert(0, item(ReferencedROINumber=number, **({"ContourSequence": items} if items else {})))
    attributes = {"StructureSetROISequence": listed, "ROIContourSequence": drawn, **attributes}
    return saved(path, uid.RTStructureSetStorage, Modality="RTSTRUCT", **attributes)


def drawn(tmp_path, scan, contours, **options):
    return io.read_mask(structure_set(tmp_path / "rs.dcm", ("Metal", contours), **options), scan)


def segmentation(path, affine, segments, kind="BINARY", *, pads_frames=False, **attributes):
    """From {name: (x, y, z) values}. Empty frames are left out, and the others shuffled."""
    steps = (LPS_TO_RAS @ affine)[:3, :3].T
    sizes = np.linalg.norm(steps, axis=1).round(6)
    volumes = dict(enumerate(segments.values(), 1))
    if kind == "LABELMAP":
        volumes = {0: sum(number * values for number, values in volumes.items())}
    places = [(number, z) for number, values in volumes.items() for z in np.flatnonzero(values.any(axis=(0, 1)))]
    places = np.random.default_rng(0).permutation(places).tolist()
    pixels = np.array([volumes[number][:, :, z].T for number, z in places], np.uint8)
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=world(affine, (0, 0, z)).round(4).tolist())],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)] * bool(number),
        )
        for number, z in places
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[*(steps[:2] / sizes[:2, None]).round(6).flat])],
        PixelMeasuresSequence=[item(PixelSpacing=[sizes[1], sizes[0]], SliceThickness=sizes[2])],
    )
    names = [(0, "Background")] * (kind == "LABELMAP") + list(enumerate(segments, 1))
    bits, rows = 1 if kind == "BINARY" else 8, pixels.reshape(len(pixels) if pads_frames else 1, -1)
    data = (np.packbits(rows, axis=1, bitorder="little") if bits == 1 else pixels).tobytes()
    image = item(NumberOfFrames=len(pixels), Rows=pixels.shape[1], Columns=pixels.shape[2], SamplesPerPixel=1)
    image.update(item(BitsAllocated=bits, BitsStored=bits, HighBit=bits - 1, PixelRepresentation=0))
    return saved(
        path,
        LABEL_MAP if kind == "LABELMAP" else uid.SegmentationStorage,
        **{element.keyword: element.value for element in image},
        **{"FrameOfReferenceUID": SPACE, **attributes},
        Modality="SEG",
        PhotometricInterpretation="MONOCHROME2",
        SegmentationType=kind,
        SegmentSequence=[item(SegmentNumber=number, SegmentLabel=name) for number, name in names],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        PixelData=data + b"\0" * (len(data) % 2),
    )


def traced(mask, affine):
    """Half way between the pixels, as most programs outline a mask."""
    return [
        world(affine, np.c_[line - 1, np.full(len(line), z)])
        for z in range(mask.shape[2])
        for line in measure.find_contours(np.pad(mask[:, :, z], 1).astype(float), 0.5)
    ]


@pytest.mark.parametrize("orientation", [AXIAL, FEET_FIRST, SAGITTAL, OBLIQUE])
def test_any_mask_comes_back_from_its_contours_and_its_segmentation(tmp_path, orientation):
    scan = scan_in(tmp_path / "ct", orientation=orientation)
    nifti = nib.as_closest_canonical(nib.Nifti1Image(np.arange(np.prod(SHAPE), dtype="i4").reshape(SHAPE), scan.affine))
    nifti.to_filename(tmp_path / "ct.nii")
    converted = load(tmp_path / "ct.nii")

    @given(st.integers(0, 999), st.sampled_from([0.02, 0.5, 0.9]))
    def check(seed, share):
        mask = (np.random.default_rng(seed).random(SHAPE) < share) & block(0, 7, [0, 4, 5, 11])
        mask[3, 3, 4] = True
        for file in (
            structure_set(tmp_path / "rs.dcm", ("Metal", traced(mask, scan.affine))),
            segmentation(tmp_path / "seg.dcm", scan.affine, {"Metal": mask}),
        ):
            assert np.array_equal(io.read_mask(file, scan), mask)
            assert np.array_equal(io.read_mask(file, converted), mask.ravel()[converted.voxels])

    check()


def test_holes_by_nesting_by_xor_and_by_keyhole(tmp_path, scan):
    outer, hole, island = (square(scan, 1.5 + inset, 14.5 - inset, 3) for inset in (0, 3, 5))
    ring = block(2, 14, 3) ^ block(5, 11, 3)
    for kind in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR"):
        assert np.array_equal(drawn(tmp_path, scan, [island, hole, outer], kind=kind), ring | block(7, 9, 3))
    assert np.array_equal(drawn(tmp_path, scan, [np.r_[outer, outer[:1], hole[:1], hole[::-1]]]), ring)


def test_outlines_that_overlap_or_repeat_add_up(tmp_path, scan):
    first, second = square(scan, 1.5, 9.5, 3), square(scan, 5.5, 14.5, 3)
    assert np.array_equal(drawn(tmp_path, scan, [first, second, first[::-1]]), block(2, 9, 3) | block(6, 14, 3))
    assert np.array_equal(
        drawn(tmp_path, scan, [first, second], kind="CLOSEDPLANAR_XOR"), block(2, 9, 3) ^ block(6, 14, 3)
    )


def test_a_path_through_pixel_centres_counts_as_inside(tmp_path, scan):
    contours = [square(scan, 2, 9, 3), square(scan, 4, 7, 3), world(scan.affine, [(12, 12, 3)])]
    assert np.array_equal(drawn(tmp_path, scan, contours), block(2, 9, 3) ^ block(5, 6, 3) | block(12, 12, 3))


def test_metal_that_slips_between_the_centres_is_kept(tmp_path, scan):
    wire = world(scan.affine, [(2, 5.2, 7), (15, 5.2, 7), (15, 5.4, 7), (2, 5.4, 7)])
    expected = block(3, 3, 2)
    expected[2:16, 5, 7] = True
    assert np.array_equal(drawn(tmp_path, scan, [square(scan, 3.1, 3.4, 2.3), wire + np.array([0, 0, 0.6])]), expected)
    fine = np.zeros((80, 80, 3), bool)
    fine[13, 13, 1] = True
    file = segmentation(tmp_path / "seg.dcm", scan.affine @ np.diag([0.25, 0.25, 3, 1]), {"Wire": fine})
    assert np.array_equal(io.read_mask(file, scan), block(3, 3, slice(2, 5)))


@pytest.mark.parametrize(
    ("planes", "slices"),
    [
        ([2.5, 3.5, 4.5], [3, 4, 5]),
        (np.arange(2, 5.1, 0.4), [2, 3, 4, 5]),
        ([2, 5, 8], range(1, 10)),
        ([2.2, 4.7], range(1, 6)),
        ([2, 5], [2, 5]),
        ([1, 2, 5, 8], [1, 2, 5, 8]),
        ([-5, -4, -3, -2, -1, 0, 1], [0, 1]),
    ],
)
def test_contours_at_another_spacing_fill_their_own_slabs(tmp_path, scan, planes, slices):
    mask = drawn(tmp_path, scan, [square(scan, 1.5, 9.5, z) for z in planes])
    assert np.array_equal(mask, block(2, 9, list(slices)))


def test_evenly_spaced_seeds_stay_apart_where_the_file_shows_the_slices_between(tmp_path, scan):
    seeds, expected = [square(scan, 1.5, 3.5, z) for z in (2, 5, 8)], block(2, 3, [2, 5, 8])
    body = [square(scan, 0, 18, z) for z in range(12)]
    file = structure_set(tmp_path / "two.dcm", ("Seeds", seeds), ("Body", body))
    assert np.array_equal(io.read_mask(file, scan, "Seeds"), expected)
    for series in (item(SeriesInstanceUID=scan.header.source.series_uid), item(ContourImageSequence=[item()] * 12)):
        spaces = [item(RTReferencedStudySequence=[item(RTReferencedSeriesSequence=[series])])]
        assert np.array_equal(drawn(tmp_path, scan, seeds, ReferencedFrameOfReferenceSequence=spaces), expected)


def test_uneven_and_tilted_slices_keep_their_own_positions(tmp_path):
    slices = dicom_slices(np.zeros(SHAPE, np.int16), distances=np.cumsum([5] * 4 + [1.5] * 8))
    for each in slices:
        each.ImagePositionPatient[1] += round(0.3 * each.ImagePositionPatient[2], 2)
    save_dicom(tmp_path / "ct", slices)
    scan = load(tmp_path / "ct")
    outline = square(scan, 1.5, 9.5, 0) - world(scan.affine, (0, 0, 0))
    for chosen in ([1, 2, 3, 4, 5], [0, 1, 2], [3], [7, 8]):
        contours = [outline + np.array(slices[z].ImagePositionPatient, float) for z in chosen]
        assert np.array_equal(drawn(tmp_path, scan, contours), block(2, 9, chosen))


@pytest.mark.parametrize("turn", [(90, 0, 0), (20, -35, 10), (3, 0, 0)])
def test_a_ball_drawn_in_other_planes_is_still_a_ball(tmp_path, turn):
    scan = Image(np.zeros((40, 40, 20)), nib.affines.from_matvec(np.diag([1, 1, 2]), (-19.5, -19.5, -19)))
    rotation = Rotation.from_euler("xyz", turn, degrees=True).as_matrix()
    affine = nib.affines.from_matvec(rotation * (0.7, 0.8, 1.5), rotation @ (-20, -20, -20))

    def radius(shape, affine):
        return np.linalg.norm(world(affine, np.moveaxis(np.indices(shape), 0, -1)) - (2, -1, 3), axis=-1)

    ball, distance = radius((60, 50, 28), affine) < 12, radius(scan.voxels.shape, scan.affine)
    for file in (
        structure_set(tmp_path / "rs.dcm", ("Ball", traced(ball, affine))),
        segmentation(tmp_path / "seg.dcm", affine, {"Ball": ball}),
    ):
        mask = io.read_mask(file, scan)
        assert mask[distance < 11].all()
        assert not mask[distance > 13.2].any()
        assert 0.99 < 2 * mask.sum() / (4 / 3 * np.pi * 12**3) < 1.05  # ridges between the centres are kept


def test_points_and_open_lines_count_only_beside_an_outline(tmp_path, scan):
    thin = [("POINT", world(scan.affine, [(12, 12, 5)])), ("OPEN_NONPLANAR", square(scan, 15, 15, 0)[:2])]
    thin[1][1][1] = world(scan.affine, (15, 15, 4))
    expected = block(2, 3, 1) | block(12, 12, 5) | block(15, 15, slice(5))
    assert np.array_equal(drawn(tmp_path, scan, [*thin, square(scan, 2, 3, 1)]), expected)
    for contours, cause in (
        (thin, "only points or open lines"),
        ([], "'Metal' in .* is empty"),
        ([square(scan, 2, 9, 40)], "outside the scan"),
        ([square(scan, 200, 209, 4)], "outside the scan"),
        ([square(scan, 2, 1e9, 4)], "not a list of points"),
        ([square(scan, 2, 9, 4), square(scan, 2, 9, 4)[:, ::-1]], "parallel planes"),
    ):
        with pytest.raises(EdaError, match=cause):
            drawn(tmp_path, scan, contours)


def test_a_structure_is_picked_by_name_or_number(tmp_path, scan):
    names = ["Hip", "HIP", "Hüfte links", "Wire", "Wire", "1"]
    file = structure_set(tmp_path / "rs.dcm", *((name, [square(scan, 2, 3, z)]) for z, name in enumerate(names)))
    for roi, slices in {"Hip": 0, "HIP": 1, " hüfte  LINKS": 2, "5": 4, "1": 5, "Hip\\4": [0, 3]}.items():
        assert np.array_equal(io.read_mask(file, scan, roi), block(2, 3, slices))
    for roi, message in {
        None: r"6 structures; pick with --roi: 'Hip' \(1\), 'HIP' \(2\), 'Hüfte links' \(3\)",
        "Knee": r"no structure 'Knee'.*'Wire' \(5\)",
        "hip": r"a number: 'Hip' \(1\), 'HIP' \(2\)$",
        "Wire": r"a number: 'Wire' \(4\), 'Wire' \(5\)$",
    }.items():
        with pytest.raises(EdaError, match=message):
            io.read_mask(file, scan, roi)


def test_another_frame_of_reference_or_patient_is_refused(tmp_path, scan):
    outline = [square(scan, 2, 9, 3)]
    with pytest.raises(EdaError, match="another frame of reference"):
        drawn(tmp_path, scan, outline, space="1.2.3")
    file = segmentation(tmp_path / "seg.dcm", scan.affine, {"Hip": block(2, 9, 3)}, FrameOfReferenceUID="1.2.3")
    with pytest.raises(EdaError, match="another frame of reference"):
        io.read_mask(file, scan)
    assert np.array_equal(drawn(tmp_path, scan, outline, space=""), block(2, 9, 3))
    with pytest.raises(EdaError, match="another patient"):
        drawn(tmp_path, scan, outline, space="", PatientID="P-1")


def test_a_scan_without_a_position_is_refused(tmp_path, scan):
    nib.Nifti1Image(scan.voxels, None).to_filename(tmp_path / "nowhere.nii")
    with pytest.raises(EdaError, match="no position in the patient"):
        drawn(tmp_path, load(tmp_path / "nowhere.nii"), [square(scan, 2, 9, 3) - (0, 0, 36)])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("kind", "value", "options"),
    [
        ("BINARY", 1, {}),
        ("BINARY", 1, {"pads_frames": True}),
        ("LABELMAP", 1, {}),
        ("FRACTIONAL", 60, {"MaximumFractionalValue": 100}),
    ],
)
def test_each_kind_of_segmentation(tmp_path, scan, syntax, kind, value, options):
    masks = {"Hip": block(2, 9, [1, 2, 3, 7, 8, 9, 10]), "Wire": block(12, 12, slice(12))}
    values = {name: value * mask + (value > 1) * 40 * ~mask for name, mask in masks.items()}
    values["Hip"][20, 18] = masks["Hip"][20, 18] = value
    file = segmentation(
        tmp_path / "seg.dcm", scan.affine, values | {"None": block(0, 0, [])}, kind, syntax=syntax, **options
    )
    for name, mask in masks.items():
        assert np.array_equal(io.read_mask(file, scan, name), mask)
    with pytest.raises(EdaError, match="is empty"):
        io.read_mask(file, scan, "None")
    with pytest.raises(EdaError, match="holds 3 structures"):
        io.read_mask(file, scan)


def test_a_wire_that_fills_a_third_of_its_voxels_is_kept(tmp_path, scan):
    hip, wire = block(3, 8, [2, 3]), block(14, 14, slice(9))
    values = np.where(hip, 255, 80 * (wire | block(2, 9, [1, 2, 3, 4])))
    file = segmentation(
        tmp_path / "seg.dcm", scan.affine, {"Metal": values}, "FRACTIONAL", SegmentationFractionalType="OCCUPANCY"
    )
    assert np.array_equal(io.read_mask(file, scan), hip | wire)


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_contour_above_64_kb_and_a_file_without_a_preamble(tmp_path, scan):
    outline = np.repeat(square(scan, 1.5, 9.5, 3), 1500, axis=0)
    assert np.array_equal(drawn(tmp_path, scan, [outline], syntax=uid.ExplicitVRLittleEndian), block(2, 9, 3))
    dataset = pydicom.dcmread(structure_set(tmp_path / "rs.dcm", ("Metal", [square(scan, 2, 9, 3)])))
    dataset.preamble, dataset.file_meta = None, FileMetaDataset()
    dataset.save_as(tmp_path / "RS1", implicit_vr=True)
    assert np.array_equal(io.read_mask(tmp_path / "RS1", scan), block(2, 9, 3))


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize("has_lengths", [True, False])
def test_a_truncated_file_never_gives_part_of_a_structure(tmp_path, scan, has_lengths):
    contours = structure_set(tmp_path / "rs.dcm", ("Metal", [square(scan, 2, 9, z) for z in range(12)]))
    for file in (contours, segmentation(tmp_path / "seg.dcm", scan.affine, {"Metal": block(2, 9, [1, 2])})):
        dataset = pydicom.dcmread(file)
        for element in dataset.iterall():
            element.is_undefined_length = element.VR == "SQ" and not has_lengths
        dataset.save_as(file)
        whole = file.read_bytes()
        for size in range(140, len(whole) - 1, 13):
            file.write_bytes(whole[:size])
            with pytest.raises(EdaError):
                io.read_mask(file, scan)


@pytest.fixture
def study(eda):
    """A CT with two pieces of metal, whose structure set lies among its slices."""
    hu = np.where(block(4, 5, 2) | block(12, 13, 6), 3000, 40).astype(np.int16)
    hu[:2] = hu[-2:] = -1000
    write_dicom_series(Path("study/ct"), hu, RescaleIntercept=0, PixelSpacing=[0.7, 0.7])
    scan = load("study/ct")
    left, right = [square(scan, 4, 5, 2)], [square(scan, 12, 13, 6)]
    structure_set("study/ct/rs.dcm", ("Doe left", left), ("Doe right", right))
    return scan


def test_resuming_notices_another_structure_but_not_another_spelling(eda, study):
    call = ["mar", "study", "-o", "out", "--steps", "1", "--json", "--save-mask", "used.nii", "--metal-mask"]
    assert eda(*call, "study/ct", "--roi", "Doe left").status == 0
    assert np.array_equal(load("used.nii").voxels, block(4, 5, 2))
    record = Path("used.nii.eda.json").read_text()
    assert json.loads(record)["settings"]["roi"] == [1]
    assert "Doe" not in record
    assert eda(*call, "study/ct/rs.dcm", "--roi", "doe LEFT").lines()[-1]["reason"] == "up to date"
    assert "made with roi [1] and not [2]" in eda(*call, "study/ct", "--roi", "Doe right").err
    assert eda(*call, "study/ct", "--roi", "Doe right", "--roi", "1", "--overwrite").status == 0
    assert np.array_equal(load("used.nii").voxels, block(4, 5, 2) | block(12, 13, 6))


def test_a_wrong_call_is_refused_before_any_work(eda, study):
    write_nifti("mask.nii", block(4, 5, 2).astype(np.uint8), study.affine)
    for options, message in (
        (["--metal-mask", "study/ct"], "'Doe left' (1), 'Doe right' (2)"),
        (["--roi", "Hip"], "no mask was given"),
        (["--roi", "Hip", "--metal-mask", "mask.nii"], "mask.nii is neither"),
        (["--roi", " ", "--metal-mask", "study/ct"], "roi must be a structure's name"),
    ):
        run = eda("mar", "study/ct", "-o", "out", "--dry-run", *options)
        assert (run.status, message in run.err) == (2, True), run.err
    segmentation("study/ct/seg.dcm", study.affine, {"Hip": block(4, 5, 2)})
    assert "(rs.dcm, seg.dcm); name one" in eda("mar", "study/ct", "-o", "out", "--metal-mask", "study/ct").err
    with pytest.raises(EdaError, match="this mask is an array"):
        eda_cli.mar(study.voxels, metal_mask=block(4, 5, 2), settings=Settings(roi="Hip"))


def test_each_row_of_a_jobs_file_can_name_its_structure(eda, study):
    rows = ["study/ct,a.nii,study/ct,", "study/ct,b.nii,study/ct,Doe right", "study/ct,c.nii,study/ct,Knee"]
    Path("jobs.csv").write_text("\n".join(["input,output,mask,ROI", *rows]))
    run = eda("mar", "--jobs-file", "jobs.csv", "--roi", "Doe left", "--save-mask", "used", "--steps", "1")
    assert (run.status, "no structure 'Knee'" in run.err) == (1, True)
    assert np.array_equal(load("used/a_mask.nii.gz").voxels, block(4, 5, 2))
    assert np.array_equal(load("used/b_mask.nii.gz").voxels, block(12, 13, 6))
    Path("jobs.csv").write_text("input,output,thyroid\nstudy/ct,d.nii,yes")
    assert eda("mar", "--jobs-file", "jobs.csv", "--dry-run").status == 0


def test_a_segment_gives_the_same_bias_field_as_its_mask_image(eda):
    inside = block(2, 16, slice(1, 11))
    voxels = (block(1, 17, slice(12)) * np.linspace(300, 600, SHAPE[0])[:, None, None]).astype(np.int16)
    write_dicom_series(Path("mr"), voxels, "MR")
    affine = load("mr").affine
    segmentation("mr/seg.dcm", affine, {"Lesion": block(4, 5, 2), "Body": inside})
    write_nifti("body.nii", inside.astype(np.uint8), affine)
    eda_cli.restore_file("bfc", "mr", "a.nii", mask="mr/seg.dcm", settings=Settings(steps=1, roi="Body"))
    eda_cli.restore_file("bfc", "mr", "b.nii", mask="body.nii", settings=Settings(steps=1))
    assert np.array_equal(load("a.nii").voxels, load("b.nii").voxels)
    assert "roi" not in json.loads(Path("b.nii.eda.json").read_text())["settings"]


def test_evaluate_takes_a_structure_too(eda, study):
    write_nifti("result.nii", study.voxels.clip(max=40) + 500 * block(8, 9, 6).astype(np.int16), study.affine)
    write_nifti("truth.nii", study.voxels.clip(max=40), study.affine)
    write_nifti("left.nii", block(4, 5, 2).astype(np.uint8), study.affine)
    call = ["evaluate", "mar", "result.nii", "--truth", "truth.nii", "--format", "json", "--mask"]
    left, right = (eda(*call, "study/ct", "--roi", name).out for name in ("Doe left", "Doe right"))
    assert eda(*call, "left.nii").out == left != right
