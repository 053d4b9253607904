"""Which file gives a scan its field. Images that are analysed as ratios must share one.

A set is found from its folder, never from a call's inputs, so no batch can change a result.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.tasks.bfc import APPLY_FIELD, FIELD_FROM, check_one_way_to_the_field
from eda_cli.tasks.task import Companion

VARYING = re.compile(r"_(echo|flip|inv|mt)-([A-Za-z0-9]+)")
WEIGHTING = re.compile(r"(?<=_acq-)([A-Za-z0-9]*?)((?i:MToff|PDw?|T1w?|MTon|MTw?))(?=[A-Z0-9_])")
WEIGHTED_SUFFIXES = ("_MPM", "_MTS", "_MTR")
"""Their members may also differ in the weighting that `acq` names."""
ECHO_POSTFIX = re.compile(r"_e(\d+)(?=[a-z]?$|_(?:Eq_|Crop_|[it]\d))")
TIME_POSTFIX = re.compile(r"_t\d+(?=[a-z]?$)")
DIXON = {"IN_PHASE": 0, "IP": 0, "WATER": 1, "W": 1, "OUT_OF_PHASE": 2, "OPP_PHASE": 2, "OUT_PHASE": 2, "OP": 2}
DIXON |= {"FAT": 3, "F": 3}
"""ImageType's terms, from the image in which most of the body has signal."""
SERIES_KEYS = """SeriesInstanceUID StudyInstanceUID PatientID DeviceSerialNumber ProtocolName RepetitionTime
    ImagingFrequency ShimSetting ImageOrientationPatientDICOM"""
"""What the files of one series agree in. dcm2niix omits the UIDs by default, and a folder may hold many patients."""


@dataclass(frozen=True)
class Scan:
    """A NIfTI file, as far as its name and its JSON tell."""

    path: Path

    @cached_property
    def stem(self) -> str:
        return io.stem_of(self.path)

    @cached_property
    def metadata(self) -> dict[str, object]:
        return io.metadata_of(self.path)

    @cached_property
    def source(self) -> io.Source:
        return io.find_sources(self.path)[0]

    @property
    def kind(self) -> tuple[str, bool]:
        """What a set's members have in common, so that echoes which need --force still share a field."""
        return (self.source.unsuitable or "").partition(" (")[0], self.source.is_output

    @cached_property
    def collection(self) -> str | None:
        """Its BIDS name without what varies within a file collection, if it is named as a member of one."""
        plain = self.stem.replace("_part-mag", "")
        name = VARYING.sub("", plain)
        name = WEIGHTING.sub(r"\1", name) if name.endswith(WEIGHTED_SUFFIXES) else name
        return name if name != plain and name.startswith("sub-") and not ECHO_POSTFIX.search(name) else None

    @cached_property
    def name_of_series(self) -> str:
        """Its name without dcm2niix's postfixes. The first echo or time point may have none, and no number."""
        name = ECHO_POSTFIX.sub("", self.stem)
        is_timed = TIME_POSTFIX.search(name) and _is_readable(self) and self.number("TriggerDelayTime") is not None
        return TIME_POSTFIX.sub("", name) if is_timed else name

    @cached_property
    def entities(self) -> frozenset[str]:
        return frozenset((self.collection or self.stem.replace("_part-mag", "")).split("_")[:-1])

    @cached_property
    def targets(self) -> list[str]:
        """The stems of the scans that it is intended for."""
        paths = self.metadata.get("IntendedFor") or []
        return [io.stem_of(Path(str(path))) for path in (paths if isinstance(paths, list) else [paths])]

    @cached_property
    def series(self) -> Hashable:
        """Equal for the files of one acquisition. Siemens gives each Dixon image a series of its own.

        Where the metadata cannot tell two patients apart, their grids must.
        """
        started = str(self.metadata.get("AcquisitionTime") or "") if self.dixon is not None else ""
        stated = (str(self.metadata.get(key)) for key in SERIES_KEYS.split())
        is_told_apart = "SeriesInstanceUID" in self.metadata or "ImagingFrequency" in self.metadata
        return self.kind, started or self.number("SeriesNumber"), *stated, is_told_apart or io.grid_of(self.source)

    @cached_property
    def dixon(self) -> int | None:
        terms = self.metadata.get("ImageType")
        return next((DIXON[t] for t in map(str, terms[2:]) if t in DIXON), None) if isinstance(terms, list) else None

    @cached_property
    def part_of_series(self) -> tuple[float | None, ...]:
        """What dcm2niix splits a series by."""
        return self.dixon, self.number("EchoNumber"), self.number("TriggerDelayTime")

    @property
    def is_part_of_series(self) -> bool:
        is_numbered = not self.collection and _is_readable(self) and self.number("SeriesNumber") is not None
        return is_numbered and any(part is not None for part in self.part_of_series)

    def number(self, key: str) -> float | None:
        value = self.metadata.get(key)
        return value if isinstance(value, int | float) else None

    def demerits(self) -> list[tuple[float | None, float]]:
        """The least contrast and the most signal suit a fit best. Each as its metadata states it, and by its name."""
        labels = dict(VARYING.findall(ECHO_POSTFIX.sub(r"_echo-\1_", self.stem)))
        index = {entity: int(label) if label.isdecimal() else 0 for entity, label in labels.items()}
        weighting = match[2].lower() if (match := WEIGHTING.search(self.stem)) else ""
        is_saturated = labels.get("mt") == "on" or weighting in ("mton", "mtw", "mt")
        inversion = self.number("InversionTime")
        return [
            (None, self.dixon or 0),
            (None, is_saturated),
            (None, weighting.startswith("t1")),
            (inversion and -inversion, -index.get("inv", 0)),  # an early inversion nulls some tissue
            (self.number("FlipAngle"), index.get("flip", 0)),
            (self.number("EchoTime"), index.get("echo", self.number("EchoNumber") or 0)),
            (None, self.number("TriggerDelayTime") or 0),  # before any contrast agent arrives
        ]


class Folder:
    """The scans in one folder. It is listed once, and each set is found and ranked once."""

    def __init__(self, path: Path) -> None:
        with io.reading(path):
            files = [path / name for name in sorted(os.listdir(path)) if not name.startswith(".")]  # noqa: PTH208
        self.scans = {file.name: Scan(file) for file in files if file.name.lower().endswith((".nii", ".nii.gz"))}
        self._namesakes = _grouped(self.scans.values(), lambda scan: scan.collection or (scan.name_of_series,))
        m0_scans = (scan for scan in self.scans.values() if re.fullmatch("sub-.*_m0scan", scan.stem))
        self._m0_scans = _grouped(m0_scans, lambda scan: scan.stem.partition("_")[0])
        self._guides: dict[Scan, Scan] = {}
        self._named_alike = cache(self._series_named)

    def guide_of(self, scan: Scan) -> Scan:
        """The best member of its set, which may be the scan itself."""
        if scan not in self._guides:
            members = self._set_of(scan)
            m0 = next(filter(None, map(self._m0_of, members)), None)
            self._guides |= dict.fromkeys(members, self.guide_of(m0) if m0 else _best(members))
        return self._guides[scan]

    def _set_of(self, scan: Scan) -> list[Scan]:
        """All that names and metadata link with it, so that every member finds the same set."""
        if scan.collection:
            return [each for each in self._namesakes[scan.collection] if each.kind == scan.kind]
        members, waiting, seen = {scan}, [scan], set[int]()
        while waiting:
            for group in self._links_of(waiting.pop()):
                if id(group) not in seen:
                    seen.add(id(group))
                    waiting += set(group) - members
                    members.update(group)
        return sorted(members, key=lambda each: each.path)

    def _links_of(self, scan: Scan) -> Iterator[list[Scan]]:
        if by_series := self._named_alike(scan.name_of_series):
            yield by_series[scan.series]
        if scan.is_part_of_series and scan.series in self._by_series:
            yield self._by_series[scan.series]

    def _series_named(self, name: str) -> dict[Hashable, list[Scan]]:
        scans = self._namesakes[name,]
        has_postfix = any(scan.stem != name for scan in scans)
        return _grouped(scans, lambda scan: scan.series) if has_postfix else {}

    @cached_property
    def _by_series(self) -> dict[Hashable, list[Scan]]:
        """Without those that hold a part twice, which may be two patients."""
        parts = (scan for scan in self.scans.values() if scan.is_part_of_series and _is_sound(scan))
        series = _grouped(parts, lambda scan: scan.series).items()
        return {key: scans for key, scans in series if len({scan.part_of_series for scan in scans}) == len(scans)}

    def _m0_of(self, scan: Scan) -> Scan | None:
        """Perfusion is an ASL scan's ratio to its M0 scan: one intended for it, or with no entity that it lacks."""
        if not scan.stem.endswith("_asl"):
            return None
        is_separate = scan.metadata.get("M0Type") not in ("Included", "Estimate", "Absent")
        candidates = (m0 for m0 in self._m0_scans.get(scan.stem.partition("_")[0], []) if m0.kind == scan.kind)
        ranks = {m0: (scan.stem in m0.targets, is_separate and m0.entities <= scan.entities) for m0 in candidates}
        fitting = (m0 for m0, rank in ranks.items() if any(rank))
        return max(fitting, key=lambda m0: (ranks[m0], len(m0.entities & scan.entities)), default=None)


class Guides:
    """Finds the companions of one call's scans."""

    def __init__(self) -> None:
        self._folder = cache(Folder)
        self._named = cache(io.only_source)

    def __call__(self, source: io.Source, given: Mapping[str, Path]) -> Companion | None:
        check_one_way_to_the_field(given)
        if APPLY_FIELD in given:
            return Companion(APPLY_FIELD, self._named(given[APPLY_FIELD]))
        guide = self._named(given[FIELD_FROM]) if FIELD_FROM in given else self._neighbour_of(source)
        is_itself = {*map(os.path.realpath, guide.files)} == {*map(os.path.realpath, source.files)}
        return None if is_itself else Companion(FIELD_FROM, guide)

    def _neighbour_of(self, source: io.Source) -> io.Source:
        if source.format != "nifti":
            return source
        folder = self._folder(source.path.parent)
        if (scan := folder.scans.get(source.path.name)) is None:
            return source
        place = source.path.absolute().parent
        if place.name == "fmap" and scan.stem.endswith("_m0scan") and place.with_name("perf").is_dir():
            perfusion = self._folder(place.with_name("perf"))  # with reversed phase encoding, it unwarps a scan there
            for twin in perfusion.scans.values():
                if twin.stem in scan.targets:
                    return perfusion.guide_of(twin).source
        return folder.guide_of(scan).source


def _grouped(scans: Iterable[Scan], key: Callable[[Scan], Hashable]) -> dict[Hashable, list[Scan]]:
    groups = defaultdict(list)
    for scan in scans:
        groups[key(scan)].append(scan)
    return groups


def _is_readable(scan: Scan) -> bool:
    """A neighbour whose JSON is broken fails its own set's jobs, and no others."""
    try:
        return bool(scan.metadata)
    except EdaError:
        return False


def _is_sound(scan: Scan) -> bool:
    """Likewise for one whose header is broken."""
    try:
        return bool(scan.series)
    except EdaError:
        return False


def _best(members: list[Scan]) -> Scan:
    """A number from the metadata counts only where every member has it."""
    table = [each.demerits() for each in members]
    is_stated = [all(stated is not None for stated, _ in column) for column in zip(*table, strict=True)]
    ranks = [[pair if stated else pair[1:] for pair, stated in zip(row, is_stated, strict=True)] for row in table]
    return members[min(range(len(members)), key=ranks.__getitem__)]
