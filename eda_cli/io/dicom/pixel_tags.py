"""The attributes that say how the new pixels are stored."""

import numpy as np
from pydicom.dataset import Dataset

from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.storage import decimal_string
from eda_cli.io.values import Scale

_PHILIPS_SCALING = {"Philips MR Imaging DD 001": (0x0D, 0x0E), "Philips MR Imaging DD 005": (0x09, 0x0A)}


def pixel_attributes(frame: Frame, scale: Scale, dtype: np.dtype) -> Dataset:
    changes = Dataset()
    changes.BitsAllocated, changes.BitsStored, changes.HighBit = 16, 16, 15
    changes.PixelRepresentation = int(dtype.kind == "i")
    for keyword, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), frame.instance.padding, strict=False):
        changes.add_new(
            keyword, "SS" if dtype.kind == "i" else "US", round(float(scale.stored(frame.scale.real(value))))
        )
    return changes


def changes_meaning(frame: Frame, scale: Scale, dtype: np.dtype) -> bool:
    """Whether a stored number means something else than it did in the source."""
    return scale != frame.scale or frame.instance.is_signed != (dtype.kind == "i")


def set_rescale(holder: Dataset, scale: Scale, modality: str) -> None:
    holder.RescaleSlope, holder.RescaleIntercept = map(decimal_string, scale)
    if not holder.get("RescaleType"):
        holder.RescaleType = "HU" if modality == "CT" else "US"


def drop_value_mappings(holder: Dataset) -> None:
    """These map stored numbers, not rescaled ones, to physical units, and would now give wrong values."""
    holder.pop("RealWorldValueMappingSequence", None)
    for creator, offsets in _PHILIPS_SCALING.items():
        if creator in holder.private_creators(0x2005):
            block = holder.private_block(0x2005, creator)
            for offset in offsets:
                holder.pop(block.get_tag(offset), None)
    for element in holder.group_dataset(0x2005):
        for item in element.value if element.VR == "SQ" else ():
            drop_value_mappings(item)
