"""Writing TIFF, through tifffile, since Pillow has no 16-bit colour and OpenCV no profile."""

import tifffile

from eda_cli.image import Photo
from eda_cli.io.hashing import hash_photo
from eda_cli.io.output import Output
from eda_cli.io.picture import interleaved


def write(photo: Photo, output: Output) -> None:
    planes = interleaved(photo)
    tifffile.imwrite(
        output.staged(),
        planes[..., 0] if planes.shape[2] == 1 else planes,
        photometric="rgb" if photo.pixels.shape[2] == 3 else "minisblack",
        planarconfig="contig" if planes.shape[2] > 1 else None,
        extrasamples=None if photo.alpha is None else ["unassalpha"],
        compression="zlib",
        compressionargs={"level": 1},
        predictor=True,
        iccprofile=photo.header.icc_profile,
        resolution=photo.header.dpi,
        description=output.seal(hash_photo(photo)),
        metadata=None,
    )
