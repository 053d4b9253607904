"""NIfTI-1 and NIfTI-2, as one file or as a .hdr/.img pair. Analyze 7.5 pairs are read too."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from eda_cli.errors import UnsuitableError
from eda_cli.geometry import is_sheared, spacing_of
from eda_cli.image import Image
from eda_cli.io.formats import files_named_by, stem_of
from eda_cli.io.guards import check_no_surplus, check_room, check_size, damaged, shielding_gdcm
from eda_cli.io.output import Output
from eda_cli.io.records import hash_voxels, parse_record
from eda_cli.io.source import Header, Source, seconds_per_volume
from eda_cli.io.streams import asks_for_gzip, open_to_read, open_to_write, room_in
from eda_cli.io.values import Scale, as_voxels, cast, in_millimetres, in_seconds, rescale
from eda_cli.provenance import Record
from eda_cli.settings import DTYPES

with shielding_gdcm():
    import nibabel as nib

STORED_TYPES = DTYPES
_COMMENT = 6
_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""By the code of the spatial unit: metres and microns."""
_TIME_UNITS = {0: "", 8: "s", 16: "ms", 24: "us"}
_CIFTI_INTENTS = range(3000, 3100)


@dataclass(frozen=True)
class _NiftiHeader(Header):
    nifti: nib.Nifti1Header
    scale: Scale


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return tuple(_load(source).shape)


def affine(source: Source) -> np.ndarray:
    """Voxel index to the file's own units of length, from the header alone."""
    return np.asarray(_load(source).affine)


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    return next(filter(None, map(_record_in, getattr(_load(source).header, "extensions", ()))), None)


def read(source: Source) -> Image:
    """The scan in real-world values."""
    file = _load(source)
    proxy, data_path = file.dataobj, source.files[-1]
    check_size(source.path, file.shape)
    needed = math.prod(file.shape) * proxy.dtype.itemsize
    check_room(data_path, proxy.offset + needed, room_in(data_path))
    with open_to_read(data_path) as stream:
        stored = nib.volumeutils.array_from_file(file.shape, proxy.dtype, stream, proxy.offset, mmap=False)
        rest = stream.read(2**20)
    is_padding = len(rest) < 512 and not any(rest)  # some programs fill the last block
    check_no_surplus(data_path, 0, 0 if is_padding else len(rest), min(2 * file.shape[0], 2**20))
    scale = Scale(float(proxy.slope), float(proxy.inter))
    voxels = rescale(as_voxels(stored, source.path), scale)

    if not isinstance(file.header, nib.Nifti1Header):
        name = file.header["vox_units"].item().decode("latin-1")
        unit = in_millimetres(name if name in ("um", "cm") else "", source.path)  # programs leave anything here
        affine = np.diag([unit, unit, unit, 1]) @ file.affine
        note = "Analyze 7.5 does not record left and right; the orientation is assumed"
        return Image(voxels, affine, notes=(note,), header=Header(source, voxels.shape, affine, is_placed=False))
    units = int(file.header["xyzt_units"])
    unit = _MILLIMETRES.get(units & 7, 1.0)
    affine = np.diag([unit, unit, unit, 1]) @ file.affine
    seconds = in_seconds(float(file.header["pixdim"][4]), _TIME_UNITS.get(units & 56, "other"))
    is_placed = bool(file.header["qform_code"] or file.header["sform_code"])
    header = _NiftiHeader(
        source, voxels.shape, affine, file.header, scale, seconds_per_volume=seconds, is_placed=is_placed
    )
    return Image(voxels, affine, file.header.get_dim_info()[2], notes=_notes(file.header), header=header)


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    own = image.header
    header, scale = (own.nifti, own.scale) if isinstance(own, _NiftiHeader) else (_new_header(image), Scale())
    if output.dtype or not output.is_result or not _keeps_source_values(image.voxels, scale):
        stored, scale = cast(image.voxels, output.dtype or image.voxels.dtype, output.destination), Scale()
    else:
        stored = _in_source_units(image.voxels, scale)
    record = output.seal(hash_voxels(rescale(stored, scale)))

    paths = files_named_by(output.destination)
    file = _to_nibabel(stored, header, is_pair=len(paths) == 2)
    file.header.set_slope_inter(*scale)
    file.header.extensions[:] = [extension for extension in header.extensions if not _record_in(extension)]
    if not output.is_result:
        file.header["cal_min"] = file.header["cal_max"] = 0
        file.header.set_intent("none")
    file.header.extensions.append(nib.nifti1.Nifti1Extension(_COMMENT, _padded(record)))
    with ExitStack() as files:
        streams = [files.enter_context(open_to_write(output.staged(path), asks_for_gzip(path))) for path in paths]
        file.to_file_map(file.make_file_map({"header": streams[0], "image": streams[-1]}))


def _load(source: Source) -> Any:
    """The header, by its content. `nib.load` would go by the file's name."""
    path, is_pair = source.files[0], len(source.files) == 2
    with open_to_read(path) as stream:
        head = stream.read(nib.Nifti2Header.sizeof_hdr)
        kinds: Any = (nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm2AnalyzeImage)
        kinds = kinds if is_pair else (nib.Nifti1Image, nib.Nifti2Image)
        kind = next((kind for kind in kinds if kind.header_class.may_contain_header(head)), None)
        if kind is None:
            raise damaged(path, "it has no NIfTI header")
        stream.seek(0)
        matrix = str(path.absolute().with_name(stem_of(path) + ".mat"))  # where SPM keeps an Analyze file's position
        file = kind.from_file_map(kind.make_file_map({"header": stream, "image": stream, "mat": matrix}))
    if file.header.get("intent_code", 0) in _CIFTI_INTENTS:
        raise UnsuitableError(f"{source.path} holds surface data (CIFTI); give a volume")
    return file


def _notes(header: Any) -> tuple[str, ...]:
    if not (header["qform_code"] or header["sform_code"]):
        return ("the header has neither qform nor sform, so the orientation is unknown",)
    if header["qform_code"] and header["sform_code"]:
        try:
            agree = np.allclose(header.get_qform(), header.get_sform(), atol=0.01)
        except (ValueError, nib.spatialimages.HeaderDataError):  # a qform that is no rotation
            agree = False
        if not agree:
            return ("qform and sform disagree; the sform is used, and NIfTI output keeps both",)
    return ()


def _record_in(extension: Any) -> Record | None:
    return parse_record(extension.get_content().rstrip(b"\0")) if extension.get_code() == _COMMENT else None


def _padded(record: str) -> bytes:
    """Filled to the extension's size with spaces instead of NULs, so that any reader gets valid JSON."""
    return (record + " " * (-(len(record) + 8) % 16)).encode()


def _keeps_source_values(voxels: np.ndarray, scale: Scale) -> bool:
    """Whether a scaled source's values are still there, as after metal reduction, judged by the extremes."""
    if scale.is_whole or voxels.dtype != np.float32:
        return False
    ends = np.array([voxels.min(), voxels.max()])
    return bool((_is_on_scale(ends, scale) & (ends != 0)).any())


def _is_on_scale(values: np.ndarray, scale: Scale) -> np.ndarray:
    return scale.real(np.rint(scale.stored(values))).astype(np.float32) == values


def _in_source_units(voxels: np.ndarray, scale: Scale) -> np.ndarray:
    """float32 only approximates a scaled value. Under the source's own scale, untouched voxels are exact."""
    result = np.empty_like(voxels)
    for index in range(voxels.shape[-1]):
        stored = scale.stored(voxels[..., index])
        result[..., index] = np.where(_is_on_scale(voxels[..., index], scale), np.rint(stored), stored)
    return result


def _new_header(image: Image) -> Any:
    header: Any = nib.Nifti2Header() if max(image.voxels.shape) >= 2**15 else nib.Nifti1Header()
    header.set_data_shape(image.voxels.shape)
    header.set_sform(image.affine, code="scanner")
    if not is_sheared(image.affine):  # a qform cannot hold a gantry tilt, and a wrong one is worse than none
        header.set_qform(image.affine, code="scanner")
    header["pixdim"][1:4] = spacing_of(image.affine)
    header.set_dim_info(slice=image.slice_axis)
    seconds = seconds_per_volume(image)
    header["pixdim"][4] = seconds or 1
    header.set_xyzt_units("mm", "sec" if seconds else None)
    return header


def _to_nibabel(stored: np.ndarray, header: Any, is_pair: bool) -> Any:
    classes = (
        (nib.Nifti2Image, nib.Nifti2Pair) if isinstance(header, nib.Nifti2Header) else (nib.Nifti1Image, nib.Nifti1Pair)
    )
    if stored.size == math.prod(header.get_data_shape()):
        stored = stored.reshape(header.get_data_shape(), order="F")  # a 2-D file stays 2-D
    # Without an affine, nibabel leaves the qform and the sform as they are.
    return classes[is_pair](stored, None, header, dtype=stored.dtype)
