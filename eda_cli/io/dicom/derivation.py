"""The attributes that make a copy of a slice part of a new, derived series."""

from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydicom import uid
from pydicom.charset import convert_encodings, encode_string
from pydicom.dataset import Dataset

from eda_cli.io.dicom import tags
from eda_cli.io.dicom.instance import Instance
from eda_cli.io.output import DICOM_MARKER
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

INHERITED = "SpecificCharacterSet ImageType SeriesDescription ContributingEquipmentSequence LossyImageCompression"
"""All that `series_attributes` reads from the source's dataset."""

_SERIES_NUMBER_OFFSET = 1000
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
_MAYBE_LOSSY = (uid.JPEG2000, uid.HTJ2K)


def new_uid() -> uid.UID:
    return uid.generate_uid(prefix=None)


@dataclass(frozen=True)
class Derivation:
    description: str
    record: str
    series_uid: str = field(default_factory=new_uid)
    study_uid: str = field(default_factory=new_uid)
    """Only for a source whose own is empty: no archive stores a series without one."""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def explanation(self) -> str:
        return f"{self.description} by eda {__version__}. Research software, not a certified medical device."


def series_attributes(source: Dataset, instance: Instance, derivation: Derivation) -> Dataset:
    changes = Dataset()
    if "SpecificCharacterSet" in source:
        changes.SpecificCharacterSet = source.SpecificCharacterSet
    changes.SOPClassUID = sop_class(instance)
    changes.SeriesInstanceUID = derivation.series_uid
    if not instance.series.study_uid:
        changes.StudyInstanceUID = derivation.study_uid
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


def sop_class(instance: Instance) -> str:
    by_modality = uid.CTImageStorage if instance.series.modality == "CT" else uid.MRImageStorage
    return instance.sop_class or by_modality


def reference_to(instance: Instance) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = sop_class(instance)
    item.ReferencedSOPInstanceUID = instance.sop_uid
    return item


def source_image(instance: Instance) -> Dataset:
    item = reference_to(instance)
    item.PurposeOfReferenceCodeSequence = [code("121322", "DCM", "Source image for image processing operation")]
    item.SpatialLocationsPreserved = "YES"
    return item


def code(value: str, scheme: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, scheme, meaning
    return item


def _image_type(source: Dataset, instance: Instance) -> list[str]:
    later = list(tags.values(source, "ImageType")[2:]) or ["AXIAL" if instance.series.modality == "CT" else "OTHER"]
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
    item = Dataset()
    item.Manufacturer = "eda"
    item.ManufacturerModelName = "eda-cli"
    item.SoftwareVersions = __version__
    item.ContributionDateTime = derivation.time.strftime("%Y%m%d%H%M%S%z")
    item.ContributionDescription = derivation.description
    item.PurposeOfReferenceCodeSequence = [code("109102", "DCM", "Processing Equipment")]
    return item
