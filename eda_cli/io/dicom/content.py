"""What a frame shows, in the standard's attributes and in each vendor's own: its echo, b-value, time and kind."""

import math
import re
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from pydicom.dataset import Dataset

from eda_cli.image import VolumeKind
from eda_cli.io import kinds
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.instance import SCAN_CLASSES, Instance
from eda_cli.io.dicom.tags import Groups, Private, Vendor

DAY = 86400
"""In seconds."""
DIXON: dict[str, VolumeKind] = {
    **dict.fromkeys(["W", "WATER"], "water"),
    **dict.fromkeys(["F", "FAT"], "fat"),
    **dict.fromkeys(["IP", "IN_PHASE", "INPHASE"], "in-phase"),
    **dict.fromkeys(["OP", "OPP_PHASE", "OUT_PHASE", "OUT_OF_PHASE", "OUTPHASE", "OPPOSED_PHASE"], "opposed-phase"),
}
_SPIN_LABELS: dict[str, VolumeKind] = {"M": "m0", "C": "control", "L": "label"}
"""By first letter, since Philips abbreviates them."""
_VARYING_IN_DIXON = re.compile(r"ORIGINAL|DERIVED|PRIMARY|SECONDARY|DIXON|OTHER|NONE|M|(M_)?(FFE|SE)")
_ECHO_TERM = re.compile(r"TE\d+")
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_GE_B_OFFSET = 10**9
_SIEMENS_B_VALUE = re.compile(r"(?:ep|re)_?b(\d+)")
_CANON_DIFFUSION = re.compile(r"b=(\d+)(?:\((-?[\d.]+),(-?[\d.]+),(-?[\d.]+)\))?")
_CLOCK = re.compile(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)")

_HOUNSFIELD = re.compile(r"HU.*|HO?UN.*|HF?|UH|CT.*|US|UNSPEC.*|UNKNOWN|NONE|NA|[01]|LINEAR|NORMALI[SZ]ED|")
"""RescaleType, less its punctuation, where it means HU or says nothing."""
_MR_QUANTITY = re.compile(r"m?s(ec)?|hz|1/s|%|ppm|kpa|[cm]m/s(ec)?|.*mm\^?2/s.*|(milli|m)?rad\w*|ml/.*", re.IGNORECASE)
_LOCALIZER = re.compile(r"locali[sz]er|scout|smartbrain|3.?pl(ane)?.?loc", re.IGNORECASE)
_LOCALIZER_IF_FEW_SLICES = re.compile(r"survey|pilot|(?<![a-z])loc(?![a-z])", re.IGNORECASE)
_MAP_IF_DERIVED = re.compile(
    r"(?<![a-z])([ed]?adc|fa$|r?cb[fv]|qsm|[tr][12](\*|.?star)?.?map)(?![a-z])"
    r"|apparent diff|fractional aniso|fat.?frac|cerebral blood",
    re.IGNORECASE,
)

_by_image_type = lru_cache(maxsize=256)(kinds.by_image_type)


class Content(NamedTuple):
    """What tells a frame from the others at its position. Times are in milliseconds; None where the file is silent."""

    time_point: float | None = None
    phase: float | None = None
    """In the cardiac or respiratory cycle, or the number of a delay after spin labelling."""
    trigger: float | None = None
    dimensions: tuple[float, ...] = ()
    kind: VolumeKind | None = None
    echo_time: float | None = None
    echo_number: float | None = None
    inversion_time: float | None = None
    flip_angle: float | None = None
    b_value: float | None = None
    gradient: tuple[float, ...] = (0, 0, 0)
    diffusion_order: float | None = None
    diffusion_numbers: tuple[float, ...] = ()
    """Philips' numbers of the b-value and of the gradient."""


class Identity(NamedTuple):
    """What a frame is."""

    content: Content
    kind: tuple[str, ...]
    """Frames of different kinds never share a stack."""
    unsuitable: str | None


def identify(groups: Groups, instance: Instance, vendor: Vendor) -> Identity:
    """Reads the frame's own attributes. `vendor` has the private ones at the top of its dataset."""
    dataset, modality = groups.dataset, instance.series.modality
    content = _timing(groups)
    image_types = [tags.terms(groups.frame_type, "FrameType") or tags.terms(dataset, "ImageType")]
    component = tags.text(groups.frame_type, "ComplexImageComponent")
    if modality == "MR":
        component = _GE_COMPONENTS.get(int(vendor.hint(Private.GE_COMPONENT) or 0), component)
        vendor = _of_frame(groups, vendor)
        # Enhanced images of Philips and Siemens name what the standard has no term for in a second, private type.
        image_types.append(tags.terms(vendor.dataset, "ImageType") if vendor.dataset is not dataset else ())
        image_types.append(tuple(map(str, vendor.values(Private.SIEMENS_IMAGE_TYPE))))
        content = _with_mr(content, groups, vendor, [term for terms in image_types for term in terms[2:]])
    component = component if component in _GE_COMPONENTS.values() else ""
    units = tags.text(groups["PixelValueTransformationSequence"], "RescaleType")
    return Identity(
        content,
        (component, *_shared_terms(image_types[0], modality, content.kind in DIXON.values())),
        _why_unsuitable(instance, image_types, component, units),
    )


def described_as(description: str, slices: int, volumes: int, is_derived: bool) -> str | None:
    """Why an MR series is unsuitable by its description, where ImageType rarely says so."""
    if is_derived and (found := _MAP_IF_DERIVED.search(description)):
        return f'{kinds.MAP} (described as "{found.group()}")'
    found = _LOCALIZER.search(description) or (_LOCALIZER_IF_FEW_SLICES.search(description) if slices <= 9 else None)
    # A "functional localizer" has many volumes, and is a real scan.
    return f'{kinds.LOCALIZER} (described as "{found.group()}")' if found and volumes == 1 else None


def clock_of(groups: Groups) -> float | None:
    """When the frame was acquired, in seconds."""
    dataset = groups.dataset
    if stamp := tags.text(groups["FrameContentSequence"], "FrameAcquisitionDateTime"):
        return _seconds(stamp[:8], stamp[8:])
    if time := tags.text(dataset, "AcquisitionTime"):
        return _seconds(tags.text(dataset, "AcquisitionDate"), time)
    stamp = tags.text(dataset, "AcquisitionDateTime")
    return _seconds(stamp[:8], stamp[8:])


def has_contrast(groups: Groups, clock: float | None) -> bool | None:
    """Whether a contrast agent had been given at that time, as far as the file says."""
    if given := tags.text(groups["ContrastBolusUsageSequence"], "ContrastBolusAgentAdministered"):
        return given == "YES"
    agent = tags.text(groups.dataset, "ContrastBolusAgent").upper()
    if not agent or agent in ("NO", "NONE"):
        return False if agent else None
    start = _seconds("", tags.text(groups.dataset, "ContrastBolusStartTime"))
    return not start or clock is None or (clock - start) % DAY < DAY / 2


@lru_cache(maxsize=256)
def _seconds(day: str, time: str) -> float | None:
    if not (parts := _CLOCK.match(time)):
        return None
    try:
        days = date.fromisoformat(day).toordinal()
    except ValueError:
        days = 0
    return days * DAY + int(parts[1]) * 3600 + int(parts[2]) * 60 + float(parts[3])


def _first(*found: float | None) -> float | None:
    return next((value for value in found if value is not None), None)


def _timing(groups: Groups) -> Content:
    frame, heart = groups["FrameContentSequence"], groups["CardiacSynchronizationSequence"]
    return Content(
        time_point=_first(
            tags.hint(frame, "TemporalPositionIndex"), tags.hint(groups.dataset, "TemporalPositionIdentifier")
        ),
        phase=_first(
            tags.hint(heart, "NominalPercentageOfCardiacPhase"),
            tags.hint(groups["RespiratorySynchronizationSequence"], "NominalPercentageOfRespiratoryPhase"),
        ),
        trigger=_first(tags.hint(heart, "NominalCardiacTriggerDelayTime"), tags.hint(groups.dataset, "TriggerTime")),
        dimensions=tags.hints(frame, "DimensionIndexValues"),
    )


def _of_frame(groups: Groups, vendor: Vendor) -> Vendor:
    if groups.per_frame is None:
        return vendor
    own = Vendor(groups.per_frame, tags.text(groups.dataset, "Manufacturer"))
    return own.within(Private.PHILIPS_FRAME) or own.within(Private.SIEMENS_FRAME) or vendor


def _with_mr(content: Content, groups: Groups, vendor: Vendor, terms: list[str]) -> Content:
    dataset = groups.dataset
    label = tags.text(groups["MRArterialSpinLabelingSequence"], "ASLContext")
    label = label or "".join(map(str, vendor.values(Private.PHILIPS_LABEL)))
    dixon = (DIXON.get(_spelled(term)) for term in terms)
    b_value, gradient = _diffusion(groups, vendor)
    return content._replace(
        phase=_first(vendor.hint(Private.PHILIPS_PHASE), content.phase),
        kind=next(filter(None, dixon), None) or _SPIN_LABELS.get(label[:1]),
        echo_time=_first(tags.hint(groups["MREchoSequence"], "EffectiveEchoTime"), tags.hint(dataset, "EchoTime")),
        echo_number=tags.hint(dataset, "EchoNumbers"),
        inversion_time=tags.hint(groups["MRModifierSequence"], "InversionTimes")
        or tags.hint(dataset, "InversionTime")
        or None,
        flip_angle=tags.hint(groups["MRTimingAndRelatedParametersSequence"], "FlipAngle"),
        b_value=b_value,
        gradient=tuple(round(part, 3) for part in (*gradient, 0, 0, 0)[:3]),
        diffusion_order=vendor.hint(Private.PHILIPS_DIFFUSION_ORDER) or None,
        diffusion_numbers=vendor.numbers(Private.PHILIPS_B_NUMBER, Private.PHILIPS_GRADIENT_NUMBER),
    )


def _diffusion(groups: Groups, vendor: Vendor) -> tuple[float | None, tuple[float, ...]]:
    """The b-value and the gradient, in whichever axes the vendor uses."""
    group: Dataset = groups["MRDiffusionSequence"]
    b_value = _first(
        tags.hint(group, "DiffusionBValue"),
        *map(vendor.hint, (Private.SIEMENS_B_VALUE, Private.PHILIPS_B_VALUE, Private.UIH_B_VALUE, Private.GE_B_VALUE)),
    )
    gradient = (
        tags.hints(
            tags.first_item(group, "DiffusionGradientDirectionSequence") or group, "DiffusionGradientOrientation"
        )
        or vendor.numbers(Private.SIEMENS_GRADIENT, Private.UIH_GRADIENT)
        or vendor.numbers(Private.PHILIPS_GRADIENT_X, Private.PHILIPS_GRADIENT_Y, Private.PHILIPS_GRADIENT_Z)
    )
    if canon := _CANON_DIFFUSION.match(tags.text(groups.dataset, "ImageComments")):
        return _first(b_value, float(canon[1])), gradient or tuple(float(part) for part in canon.groups()[1:] if part)
    if b_value is None:
        siemens = _SIEMENS_B_VALUE.search(tags.text(groups.dataset, "SequenceName"))
        return float(siemens[1]) if siemens else None, gradient
    b_value %= _GE_B_OFFSET
    # Outside diffusion, GE keeps other things in these attributes. It gives a lower shell as a shorter gradient.
    if b_value and (own := vendor.numbers(Private.GE_GRADIENT_X, Private.GE_GRADIENT_Y, Private.GE_GRADIENT_Z)):
        length = math.hypot(*own)
        return round(b_value * length**2) if 0.03 < length < 0.97 else b_value, own
    return b_value, gradient


def _spelled(term: str) -> str:
    return term.replace(" ", "_").replace("-", "_")


@lru_cache(maxsize=256)
def _shared_terms(image_type: tuple[str, ...], modality: str, is_dixon: bool) -> tuple[str, ...]:
    """The part of ImageType that all frames of one stack share. CT scanners vary the later values within a scan."""
    if modality == "CT":
        return image_type[:3]
    terms = tuple(term for term in image_type if not _ECHO_TERM.fullmatch(term))
    if is_dixon:
        return "DIXON", *(term for term in terms if not (_spelled(term) in DIXON or _VARYING_IN_DIXON.fullmatch(term)))
    return terms


def _why_unsuitable(instance: Instance, image_types: list[tuple[str, ...]], component: str, units: str) -> str | None:
    if not instance.is_grey:  # first, since it is the only one that is no guess
        return "a colour image"
    modality = instance.series.modality
    by_type = next(filter(None, (_by_image_type(terms, modality) for terms in image_types)), None)
    if reason := kinds.by_modality(modality or None) or by_type:
        return reason
    if component:
        return f"{kinds.PHASE if component == 'PHASE' else kinds.COMPLEX_PART} (component {component})"
    if instance.sop_class and instance.sop_class not in SCAN_CLASSES:
        return f"{kinds.RENDERING} ({instance.sop_class.name})"
    if modality == "CT" and not _HOUNSFIELD.fullmatch(re.sub(r"[^A-Z0-9%]", "", units.upper())):
        return f"{kinds.MAP} (in {units}, not HU)"
    return f"{kinds.MAP} (in {units})" if _MR_QUANTITY.fullmatch(units) else None
