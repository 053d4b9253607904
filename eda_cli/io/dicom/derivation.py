"""The attributes that make a copy of a classic or enhanced image part of a new, derived series."""

from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
from pydicom import uid
from pydicom.charset import convert_encodings, encode_string
from pydicom.dataset import Dataset

from eda_cli.io.dicom import tags
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import CAMERA_CLASSES, SCAN_CLASSES, Instance
from eda_cli.io.output import DICOM_MARKER
from eda_cli.io.values import Scale
from eda_cli.version import __version__

STALE = """SmallestImagePixelValue LargestImagePixelValue SmallestPixelValueInSeries LargestPixelValueInSeries
    SmallestImagePixelValueInPlane LargestImagePixelValueInPlane IconImageSequence HistogramSequence
    ExtendedOffsetTable ExtendedOffsetTableLengths EncapsulatedPixelDataValueTotalLength PixelDataProviderURL
    PlanarConfiguration MACParametersSequence EncryptedAttributesSequence InstanceCreationDate InstanceCreationTime
    InstanceCreatorUID InstanceCoercionDateTime SOPInstanceStatus SOPAuthorizationDateTime SOPAuthorizationComment
    AuthorizationEquipmentCertificationNumber SourceImageSequence DerivationCodeSequence SeriesDescriptionCodeSequence
    ConcatenationUID SOPInstanceUIDOfConcatenationSource InConcatenationNumber InConcatenationTotalNumber
    ConcatenationFrameOffsetNumber"""
"""These describe the old pixels or the old file."""

INHERITED = """SpecificCharacterSet ImageType SeriesDescription ContributingEquipmentSequence LossyImageCompression
    ScanningSequence ScanOptions"""
"""What `series_attributes` and `blanks` read from the source's dataset, and may differ within a series."""

_TYPE_2 = """PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime ReferringPhysicianName StudyID
    AccessionNumber"""
_TYPE_2_BY_CLASS = {
    uid.CTImageStorage: "SliceThickness KVP AcquisitionNumber",
    uid.MRImageStorage: "SliceThickness ScanOptions MRAcquisitionType RepetitionTime EchoTime EchoTrainLength",
    uid.SecondaryCaptureImageStorage: "PatientOrientation",
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage: "PatientOrientation",
    **dict.fromkeys(CAMERA_CLASSES, "PatientOrientation AcquisitionContextSequence LossyImageCompression"),
}
_SIDE_IS_ELSEWHERE = ("ImageLaterality", "AnatomicRegionSequence", "PerFrameFunctionalGroupsSequence")
_PAIRED_PARTS = """ANKLE ARM BREAST CALF CLAVICLE EAR ELBOW EXTREMITY EYE FEMUR FINGER FOOT FOREARM HAND HIP
    HUMERUS KIDNEY KNEE LEG ORBIT SCAPULA SHOULDER THIGH THUMB TOE WRIST"""

_SERIES_NUMBER_OFFSET = 1000
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
_MAYBE_LOSSY = (uid.JPEG2000, uid.HTJ2K)

_PHILIPS_SCALING = {"Philips MR Imaging DD 001": (0x0D, 0x0E), "Philips MR Imaging DD 005": (0x09, 0x0A)}

# Validators accept these only in an ORIGINAL image. They stay in the source, which each frame refers to.
_ORIGINAL_ONLY = """PulseSequenceName MRAcquisitionType EchoPulseSequence MultipleSpinEcho MultiPlanarExcitation
    PhaseContrast VelocityEncodingAcquisitionSequence TimeOfFlightContrast
    SteadyStatePulseSequence EchoPlanarPulseSequence SaturationRecovery SpectrallySelectedSuppression OversamplingPhase
    GeometryOfKSpaceTraversal RectilinearPhaseEncodeReordering SegmentedKSpaceTraversal CoverageOfKSpace
    NumberOfKSpaceTrajectories BulkMotionCompensationTechnique BulkMotionSignalSource"""
_SUMMARIES = "ComplexImageComponent AcquisitionContrast PixelPresentation VolumetricProperties"


def new_uid() -> uid.UID:
    """A UID made from a random UUID."""
    return uid.generate_uid(prefix=None)


@dataclass(frozen=True)
class Derivation:
    """What all files of one derived series share."""

    description: str
    record: str
    study_uid: str
    frame_of_reference: str
    series_uid: str = field(default_factory=new_uid)
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    @classmethod
    def of(cls, first: Instance, description: str, record: str) -> "Derivation":
        """With the first file's study and frame of reference; new ones if it has none, since archives need them."""
        return cls(description, record, first.series.study_uid or new_uid(), first.frame_of_reference or new_uid())

    @property
    def explanation(self) -> str:
        """What was done, and by what."""
        return f"{self.description} by eda {__version__}. Research software, not a certified medical device."


def series_attributes(source: Dataset, instance: Instance, derivation: Derivation) -> Dataset:
    """The attributes that change alike in each file of the series."""
    changes = Dataset()
    if "SpecificCharacterSet" in source:
        changes.SpecificCharacterSet = source.SpecificCharacterSet
    changes.SOPClassUID = sop_class(instance)
    changes.SeriesInstanceUID = derivation.series_uid
    changes.StudyInstanceUID = derivation.study_uid
    if sop_class(instance) in SCAN_CLASSES:
        changes.FrameOfReferenceUID = derivation.frame_of_reference
    changes.ContentQualification = "RESEARCH"
    changes.SeriesNumber = ((instance.series.number or 0) + _SERIES_NUMBER_OFFSET) % 2**31
    changes.SeriesDescription = _series_description(source, derivation.description)
    changes.ImageType = _image_type(source, instance)
    changes.DerivationDescription = derivation.explanation
    earlier = deepcopy(list(source.get("ContributingEquipmentSequence") or []))
    changes.ContributingEquipmentSequence = [*earlier, _equipment(derivation)]
    if instance.syntax in _ALWAYS_LOSSY or (
        instance.syntax in _MAYBE_LOSSY and not source.get("LossyImageCompression")
    ):
        changes.LossyImageCompression = "01"
    changes.add_new(tags.MARKER_TAG, "LO", DICOM_MARKER)
    changes.add_new(tags.RECORD_TAG, "UT", derivation.record)
    return changes


def blanks(source: Dataset, instance: Instance) -> Dataset:
    """The attributes that the image must have even if empty (Type 2), for those that its source has lost."""
    kind, is_enhanced = sop_class(instance), "PerFrameFunctionalGroupsSequence" in source
    keywords = [*_TYPE_2.split(), *_TYPE_2_BY_CLASS.get(kind, "").split()]
    may_be_paired = tags.text(source, "BodyPartExamined") in ("", *_PAIRED_PARTS.split())
    conditional = {
        "PositionReferenceIndicator": kind in SCAN_CLASSES,
        "PatientPosition": kind in SCAN_CLASSES and "PatientOrientationCodeSequence" not in source,
        "AcquisitionContextSequence": is_enhanced,
        "InstanceNumber": not is_enhanced,  # these two need a value there, which nobody can supply
        "Manufacturer": not is_enhanced and kind != uid.DermoscopicPhotographyImageStorage,
        "Laterality": may_be_paired and not any(keyword in source for keyword in _SIDE_IS_ELSEWHERE),
        "InversionTime": kind == uid.MRImageStorage and "IR" in tags.terms(source, "ScanningSequence"),
        "TriggerTime": kind == uid.MRImageStorage and {"CG", "PPG"} & set(tags.terms(source, "ScanOptions")),
    }
    empty = Dataset()
    for keyword in (*keywords, *filter(conditional.get, conditional)):
        setattr(empty, keyword, None)
    return empty


def sop_class(instance: Instance) -> uid.UID:
    """The source's SOP class, or its modality's if it has lost that."""
    by_modality = uid.CTImageStorage if instance.series.modality == "CT" else uid.MRImageStorage
    return instance.sop_class or by_modality


def reference_to(instance: Instance) -> Dataset:
    """A sequence item that names the file."""
    item = Dataset()
    item.ReferencedSOPClassUID = sop_class(instance)
    item.ReferencedSOPInstanceUID = instance.sop_uid
    return item


def source_image(instance: Instance) -> Dataset:
    """An item of SourceImageSequence."""
    item = reference_to(instance)
    item.PurposeOfReferenceCodeSequence = [code("121322", "DCM", "Source image for image processing operation")]
    item.SpatialLocationsPreserved = "YES"
    return item


def code(value: str, scheme: str, meaning: str) -> Dataset:
    """An item of a code sequence."""
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, scheme, meaning
    return item


def _image_type(source: Dataset, instance: Instance) -> list[str]:
    later = list(tags.values(source, "ImageType")[2:])
    if not later and sop_class(instance) in SCAN_CLASSES:
        later = ["AXIAL" if instance.series.modality == "CT" else "OTHER"]
    is_enhanced = "PerFrameFunctionalGroupsSequence" in source
    return ["DERIVED", "PRIMARY" if is_enhanced else "SECONDARY", *later]  # enhanced images allow only PRIMARY


def _series_description(source: Dataset, description: str) -> str:
    """eda's words come first, so that a narrow column in a viewer still shows them."""
    original = str(source.get("SeriesDescription") or "").replace("\ufffd", "?")
    text = f"{description}: {original}" if original else description
    encodings = convert_encodings(source.get("SpecificCharacterSet"))
    while len(encode_string(text, encodings)) > 64:
        text = text[:-1]
    return text


def _equipment(derivation: Derivation) -> Dataset:
    """Without a model name or software version: dcm2niix takes the last that it meets for the scanner's."""
    item = Dataset()
    item.Manufacturer = "eda"
    item.ContributionDateTime = derivation.time.strftime("%Y%m%d%H%M%S%z")
    item.ContributionDescription = derivation.explanation
    item.PurposeOfReferenceCodeSequence = [code("109102", "DCM", "Processing Equipment")]
    return item


def pixel_attributes(frame: Frame, scale: Scale, dtype: np.dtype) -> Dataset:
    """The attributes that say how the new pixels are stored."""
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
    """States the rescale in `holder`."""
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


def decimal_string(value: float) -> str:
    """The shortest text for the value, or the closest that fits DICOM's 16 characters."""
    texts = (f"{value:.{digits}g}" for digits in range(15, 0, -1))
    return next(text for text in texts if len(text) <= 16)


def derive_enhanced(
    dataset: Dataset, frames: dict[int, tuple[Frame, Scale]], dtype: np.dtype, explanation: str
) -> None:
    """Keeps only `frames`, which gives each index its new scale, and marks them as derived."""
    items = [dataset.PerFrameFunctionalGroupsSequence[index] for index in frames]
    shared = tags.first_item(dataset, "SharedFunctionalGroupsSequence") or Dataset()
    shared.pop("DerivationImageSequence", None)
    for item, (frame, scale) in zip(items, frames.values(), strict=True):
        _derive_frame(dataset, item, frame, explanation)
        if changes_meaning(frame, scale, dtype):
            drop_value_mappings(item)
            drop_value_mappings(shared)
        if scale != frame.scale:
            holder = shared if "PixelValueTransformationSequence" in shared else item
            holder.PixelValueTransformationSequence = holder.get("PixelValueTransformationSequence") or [Dataset()]
            set_rescale(holder.PixelValueTransformationSequence[0], scale, frame.instance.series.modality)
    instance = next(iter(frames.values()))[0].instance
    if len(items) < instance.shape[0]:
        dataset.PerFrameFunctionalGroupsSequence, dataset.NumberOfFrames = items, len(items)
        _summarise(dataset, [tags.Groups(dataset, item).frame_type for item in items])
        _renumber_dimensions(items)
    if instance.sop_uid:
        dataset.SourceImageEvidenceSequence = [_evidence(instance)]
    for keyword in _ORIGINAL_ONLY.split():
        dataset.pop(keyword, None)
    if tags.terms(dataset, "ImageType")[2:3] != ("ASL",):  # else it is required, derived or not
        dataset.pop("ArterialSpinLabelingContrast", None)


def _derive_frame(dataset: Dataset, item: Dataset, frame: Frame, explanation: str) -> None:
    typed = tags.Groups(dataset, item).frame_type
    if frame_type := tags.values(typed, "FrameType"):
        typed.FrameType = ["DERIVED", *frame_type[1:]]
    step = Dataset()
    step.DerivationDescription = explanation
    step.DerivationCodeSequence = [code("RESTORATION", "99EDA", "Image restoration")]
    step.SourceImageSequence = [source_image(frame.instance)] if frame.instance.sop_uid else []
    for reference in step.SourceImageSequence:
        reference.ReferencedFrameNumber = frame.index + 1
    item.DerivationImageSequence = [step]


def _summarise(dataset: Dataset, frame_types: list[Dataset]) -> None:
    """The image is MIXED only in what still differs among the frames that are left."""
    if all(types := [tags.values(typed, "FrameType") for typed in frame_types]):
        dataset.ImageType = [terms[0] if len(set(terms)) == 1 else "MIXED" for terms in zip(*types, strict=False)]
    for keyword in _SUMMARIES.split():
        stated = {tags.text(typed, keyword) for typed in frame_types}
        if dataset.get(keyword) == "MIXED" and len(stated) == 1 and all(stated):
            dataset[keyword].value = stated.pop()


def _renumber_dimensions(items: list[Dataset]) -> None:
    """Each dimension's index must count up from 1."""
    contents = [tags.first_item(item, "FrameContentSequence") or Dataset() for item in items]
    indices = [tags.values(content, "DimensionIndexValues") for content in contents]
    if all(indices):
        ranks = [np.unique(dimension, return_inverse=True)[1] + 1 for dimension in zip(*indices, strict=False)]
        for content, values in zip(contents, np.transpose(ranks).tolist(), strict=True):
            content.DimensionIndexValues = values


def _evidence(instance: Instance) -> Dataset:
    series, study = Dataset(), Dataset()
    series.SeriesInstanceUID = instance.series.uid
    series.ReferencedSOPSequence = [reference_to(instance)]
    study.StudyInstanceUID = instance.series.study_uid
    study.ReferencedSeriesSequence = [series]
    return study
