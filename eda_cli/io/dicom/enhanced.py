"""What deriving an enhanced multi-frame image takes, beyond a classic one."""

import numpy as np
from pydicom.dataset import Dataset

from eda_cli.io.dicom import derivation, pixel_tags, tags
from eda_cli.io.dicom.frames import Frame, frame_type_group, group_lookup
from eda_cli.io.dicom.instance import Instance
from eda_cli.io.values import Scale

# Validators accept these only in an ORIGINAL image. They stay in the source, which each frame refers to.
_ORIGINAL_ONLY = """PulseSequenceName MRAcquisitionType EchoPulseSequence MultipleSpinEcho MultiPlanarExcitation
    PhaseContrast VelocityEncodingAcquisitionSequence TimeOfFlightContrast ArterialSpinLabelingContrast
    SteadyStatePulseSequence EchoPlanarPulseSequence SaturationRecovery SpectrallySelectedSuppression OversamplingPhase
    GeometryOfKSpaceTraversal RectilinearPhaseEncodeReordering SegmentedKSpaceTraversal CoverageOfKSpace
    NumberOfKSpaceTrajectories BulkMotionCompensationTechnique BulkMotionSignalSource"""
_SUMMARIES = "ComplexImageComponent AcquisitionContrast PixelPresentation VolumetricProperties"


def derive(dataset: Dataset, frames: dict[int, tuple[Frame, Scale]], dtype: np.dtype, explanation: str) -> None:
    """Keeps only `frames`, which gives each index its new scale, and marks them as derived."""
    items = [dataset.PerFrameFunctionalGroupsSequence[index] for index in frames]
    shared = tags.first_item(dataset, "SharedFunctionalGroupsSequence") or Dataset()
    shared.pop("DerivationImageSequence", None)
    for item, (frame, scale) in zip(items, frames.values(), strict=True):
        _derive_frame(dataset, item, frame, explanation)
        if pixel_tags.changes_meaning(frame, scale, dtype):
            pixel_tags.drop_value_mappings(item)
            pixel_tags.drop_value_mappings(shared)
        if scale != frame.scale:
            holder = shared if "PixelValueTransformationSequence" in shared else item
            holder.PixelValueTransformationSequence = holder.get("PixelValueTransformationSequence") or [Dataset()]
            pixel_tags.set_rescale(holder.PixelValueTransformationSequence[0], scale, frame.instance.series.modality)
    instance = next(iter(frames.values()))[0].instance
    if len(items) < instance.shape[0]:
        dataset.PerFrameFunctionalGroupsSequence, dataset.NumberOfFrames = items, len(items)
        _summarise(dataset, frame_type_group(dataset, group_lookup(dataset, items[0])))
        _renumber_dimensions(items)
    if instance.sop_uid:
        dataset.SourceImageEvidenceSequence = [_evidence(instance)]
    for keyword in _ORIGINAL_ONLY.split():
        dataset.pop(keyword, None)


def _derive_frame(dataset: Dataset, item: Dataset, frame: Frame, explanation: str) -> None:
    typed = frame_type_group(dataset, group_lookup(dataset, item))
    if frame_type := tags.values(typed, "FrameType"):
        typed.FrameType = ["DERIVED", *frame_type[1:]]
    step = Dataset()
    step.DerivationDescription = explanation
    step.DerivationCodeSequence = [derivation.code("RESTORATION", "99EDA", "Image restoration")]
    step.SourceImageSequence = [derivation.source_image(frame.instance)] if frame.instance.sop_uid else []
    for reference in step.SourceImageSequence:
        reference.ReferencedFrameNumber = frame.index + 1
    item.DerivationImageSequence = [step]


def _summarise(dataset: Dataset, typed: Dataset) -> None:
    """The frames that are left are of one kind, so the image is no longer MIXED."""
    if frame_type := tags.values(typed, "FrameType"):
        dataset.ImageType = list(frame_type)
    for keyword in _SUMMARIES.split():
        if dataset.get(keyword) == "MIXED" and keyword in typed:
            dataset[keyword].value = typed[keyword].value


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
    series.ReferencedSOPSequence = [derivation.reference_to(instance)]
    study.StudyInstanceUID = instance.series.study_uid
    study.ReferencedSeriesSequence = [series]
    return study
