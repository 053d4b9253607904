"""Telling restorable CT and MR slices from the other things that DICOM files hold."""

import re
from functools import lru_cache

from pydicom.dataset import Dataset

from eda_cli.io import kinds
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.instance import SCAN_CLASSES, Instance

_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_LOCALIZER = re.compile(r"locali[sz]er|scout|smartbrain|3.?pl(ane)?.?loc", re.IGNORECASE)
_LOCALIZER_IF_FEW_SLICES = re.compile(r"survey|pilot|(?<![a-z])loc(?![a-z])", re.IGNORECASE)
_ECHO_TERM = re.compile(r"TE\d+")

_by_image_type = lru_cache(maxsize=256)(kinds.by_image_type)


def component_of(dataset: Dataset, frame_type: Dataset) -> str:
    """PHASE, REAL or IMAGINARY, where an attribute other than ImageType says so."""
    if tags.text(dataset, 0x00430010) == "GEMS_PARM_01" and tags.text(dataset, "Modality") == "MR":
        code = next(iter(tags.values(dataset, 0x0043102F)), 0)
        code = int.from_bytes(code, "little") if isinstance(code, bytes) else code
        if code in _GE_COMPONENTS:
            return _GE_COMPONENTS[code]
    component = tags.text(frame_type, "ComplexImageComponent")
    return component if component in _GE_COMPONENTS.values() else ""


def distinguishing_terms(image_type: tuple[str, ...], modality: str) -> tuple[str, ...]:
    """The part of ImageType that all slices of one stack share. CT scanners vary the later values within a scan."""
    if modality == "CT":
        return (*image_type[:3], _by_image_type(image_type, modality) or "")
    return tuple(term for term in image_type if not _ECHO_TERM.fullmatch(term))


def of_frame(
    dataset: Dataset, instance: Instance, image_type: tuple[str, ...], component: str, units: str
) -> str | None:
    modality = instance.series.modality
    if reason := kinds.by_modality(modality or None) or _by_image_type(image_type, modality):
        return reason
    if component:
        return f"{kinds.PHASE if component == 'PHASE' else kinds.COMPLEX_PART} (component {component})"
    if instance.sop_class and instance.sop_class not in SCAN_CLASSES:
        return f"no CT or MR image ({instance.sop_class.name})"
    if not instance.is_grey:
        return "a colour image"
    if "ModalityLUTSequence" in dataset:
        return "an image whose values pass through a lookup table"
    if modality == "CT" and not units.upper().startswith(("HU", "US", "HOUNSFIELD")) and units:
        return f"{kinds.MAP} (in {units}, not HU)"
    return None


def of_description(description: str, slices: int, volumes: int) -> str | None:
    """MR localizers rarely say so in ImageType. A "functional localizer" has many volumes, and is a real scan."""
    found = _LOCALIZER.search(description) or (slices <= 9 and _LOCALIZER_IF_FEW_SLICES.search(description))
    return f'{kinds.LOCALIZER} (described as "{found.group()}")' if found and volumes == 1 else None
