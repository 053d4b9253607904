"""What NRRD and MetaImage share: a text header, and the voxels after it or in a file that it names."""

import bz2
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
from numpy.typing import ArrayLike

from eda_cli.errors import EdaError
from eda_cli.geometry import LPS_TO_RAS, directions_of, spacing_of
from eda_cli.image import Image
from eda_cli.io.formats import files_named_by, format_of
from eda_cli.io.guards import DEFLATE_RATIO, check_no_surplus, check_room, check_size
from eda_cli.io.output import Output
from eda_cli.io.records import hash_voxels
from eda_cli.io.source import Header, Source, seconds_per_volume
from eda_cli.io.streams import inflated, open_to_write
from eda_cli.io.values import as_voxels, cast

Encoding = Literal["raw", "deflate", "bzip2", "text", "hex"]

RECORD_KEY = "eda_provenance"
MAX_HEADER = 2**22
_MODALITY_KEYS = ("modality", "0008|0060")
_MODALITIES = {"CT": "CT", "MET_MOD_CT": "CT", "MR": "MR", "MET_MOD_MR": "MR"}


@dataclass(frozen=True)
class TextHeader:
    """A header's fields."""

    path: Path
    entries: list[tuple[str, str]]
    """Each line's name and value, as the file spells them."""
    size: int
    """In bytes."""
    data_name: str
    """Empty if the voxels follow the header."""

    @property
    def data_files(self) -> tuple[Path, ...]:
        """The file of a detached header's voxels."""
        if not self.data_name:
            return ()
        folder = os.path.abspath(self.path.parent)  # noqa: PTH100  (by name: linked files are read like any other)
        inside = Path(os.path.relpath(Path(folder, self.data_name), folder))
        if inside.parts[:1] in ((), ("..",)):
            raise EdaError(f"{self.path} names {self.data_name}, outside its folder; put the data beside the header")
        data = self.path.parent / inside
        if (self.data_name.split()[0].upper() == "LIST" or "%" in self.data_name) and not data.exists():
            raise EdaError(f"{self.path} spreads its data over a list of files; convert it to a single file first")
        return (data,)

    @property
    def modality(self) -> str | None:
        """CT or MR, under the keys and codes that MetaIO, Teem, and ITK's DICOM reader use."""
        stated = (value.lstrip(":=").strip() for name, value in self.entries if name.lower() in _MODALITY_KEYS)
        return next(filter(None, map(_MODALITIES.get, stated)), None)


@dataclass(frozen=True)
class Layout:
    """How a header says that its voxels are stored, and where they lie."""

    sizes: tuple[int, ...]
    """The file's axes, the fastest first."""
    spatial: tuple[int, ...]
    """Which of them are x, y and z. Any other counts volumes, such as the gradients of a diffusion scan."""
    dtype: np.dtype
    encoding: Encoding
    affine: np.ndarray
    seconds_per_volume: float | None = None
    skipped_lines: int = 0
    skipped_bytes: int = 0
    """Before the data. -1 if the data is the file's last bytes."""
    skipped_unpacked: int = 0
    """The same, counted in the data once it is unpacked."""

    @property
    def order(self) -> tuple[int, ...]:
        """The file's axes, in the order of an image's."""
        return self.spatial + tuple(axis for axis in range(len(self.sizes)) if axis not in self.spatial)

    @property
    def shape(self) -> tuple[int, ...]:
        """(x, y, z), and then the other axes."""
        sizes, count = [self.sizes[axis] for axis in self.order], len(self.spatial)
        return (*sizes[:count], *[1] * (3 - count), *sizes[count:])


@dataclass(frozen=True)
class _OwnHeader(Header):
    text: TextHeader
    layout: Layout


def affine_of(steps: ArrayLike, origin: ArrayLike) -> np.ndarray:
    """From each axis's step as a row, and the first voxel's position, with up to three coordinates each."""
    rows, start, affine = np.atleast_2d(steps)[:, :3], np.ravel(origin)[:3], np.eye(4)
    affine[:3, : len(rows)] = np.pad(rows, [(0, 0), (0, 3 - rows.shape[1])]).T
    if len(rows) == 2 and affine[2, :2].any():  # one slice, out of the axial plane
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    affine[: len(start), 3] = start
    return affine


def read(source: Source, header: TextHeader, layout: Layout) -> Image:
    """The scan that the header describes."""
    check_size(source.path, layout.sizes)
    with source.files[-1].open("rb") as file:
        file.seek(0 if header.data_name else header.size)
        values = _stored_values(file, source.files[-1], layout)
    values = values.reshape(layout.sizes, order="F").transpose(layout.order).reshape(layout.shape, order="F")
    voxels = as_voxels(values, source.path)
    own = _OwnHeader(source, voxels.shape, layout.affine, header, layout, seconds_per_volume=layout.seconds_per_volume)
    return Image(voxels, layout.affine, header=own)


def _stored_values(file: BinaryIO, path: Path, layout: Layout) -> np.ndarray:
    count = math.prod(layout.sizes)
    needed, size, row = count * layout.dtype.itemsize, path.stat().st_size, 2 * layout.shape[0]
    for _ in zip(range(layout.skipped_lines), file, strict=False):
        pass
    start = max(size - needed, file.tell()) if layout.skipped_bytes < 0 else file.tell() + layout.skipped_bytes
    file.seek(start)
    if layout.encoding == "raw":
        check_room(path, needed, size - start)
        check_no_surplus(path, needed, size - start, row)
        return np.fromfile(file, layout.dtype, count)
    check_room(path, count, size * DEFLATE_RATIO)
    if layout.encoding == "text":
        return np.array(file.read().replace(b",", b" ").split()).astype(layout.dtype)
    most = needed + (layout.skipped_unpacked if layout.skipped_unpacked >= 0 else MAX_HEADER) + row
    if layout.encoding == "deflate":
        data = inflated(file, path, most)
    elif layout.encoding == "bzip2":
        data = bytearray(bz2.BZ2File(file).read(most))
    else:
        data = bytearray.fromhex(file.read().decode())
    start = max(len(data) - needed, 0) if layout.skipped_unpacked < 0 else layout.skipped_unpacked
    check_room(path, needed, len(data) - start)
    check_no_surplus(path, most - row, len(data), row)
    return np.frombuffer(data, layout.dtype, count, start)


def sealed(image: Image, output: Output) -> tuple[np.ndarray, str, list[tuple[str, str]]]:
    """The voxels in file order, their record, and the source's entries if they describe what is being written."""
    stored = cast(image.voxels, output.dtype or image.voxels.dtype, output.destination)
    record, own = output.seal(hash_voxels(stored)), image.header
    is_same_format = isinstance(own, _OwnHeader) and own.source.format == format_of(output.destination)
    if not (isinstance(own, _OwnHeader) and is_same_format and output.is_result and own.shape == stored.shape):
        return stored, record, []
    order, sizes = own.layout.order, own.layout.sizes
    stored = stored.reshape([sizes[axis] for axis in order], order="F").transpose(np.argsort(order))
    return stored, record, own.text.entries


def lps_grid(image: Image) -> tuple[np.ndarray, np.ndarray, np.ndarray, float | None]:
    """Each axis's direction as a row, the spacings and the origin in millimetres, and the seconds between volumes."""
    affine = LPS_TO_RAS @ image.affine
    return directions_of(affine).T, spacing_of(affine), affine[:3, 3], seconds_per_volume(image)


def data_name(output: Output) -> str | None:
    """How the header names its data file, if that is detached. Readers trim spaces, and take LIST for a keyword."""
    name = next((file.name for file in files_named_by(output.destination)[1:]), None)
    return f"./{name}" if name and (name[0].isspace() or name.upper().startswith(("LIST", "=", ":"))) else name


def store(output: Output, header: str, stored: np.ndarray, gzipped: bool = False) -> None:
    """Writes the text header and the little-endian voxels, to one file or two."""
    header_file, *detached = files_named_by(output.destination)
    preamble = os.fsencode(header)
    if detached:
        output.write_bytes(preamble, header_file)
    with open_to_write(output.staged(*detached), gzipped, b"" if detached else preamble) as stream:
        for part in stored.T:
            stream.write(part.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes())


def joined(values: ArrayLike, separator: str = " ") -> str:
    """Numbers as text that reads back exactly."""
    return separator.join(repr(value + 0) for value in np.ravel(values).tolist())
