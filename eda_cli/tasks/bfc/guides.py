"""Which file gives a scan its field. Images that are analysed as ratios must share one.

A set is found from its folder, never from a call's inputs, so no batch can change a result.
"""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.tasks.bfc import APPLY_FIELD, FIELD_FROM, check_one_way_to_the_field
from eda_cli.tasks.task import Companion

VARYING = re.compile(r"_(echo|flip|inv|mt)-([A-Za-z0-9]+)")
WEIGHTING = re.compile(r"(?<=_acq-)([A-Za-z0-9]*?)(MT[Oo]ff|PDw?|T1w?|MT[Oo]n|MTw?)(?=[A-Z0-9_])")
WEIGHTED_SUFFIXES = ("_MPM", "_MTS", "_MTR")
"""Their members may also differ in the weighting that `acq` names."""
ECHO_POSTFIX = re.compile(r"_e(\d+)(?=[a-z]?$)")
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

    @cached_property
    def name_of_set(self) -> str:
        """Its name without what varies within a set."""
        if not self.stem.startswith("sub-") or ECHO_POSTFIX.search(self.stem):
            return ECHO_POSTFIX.sub("", self.stem)
        name = VARYING.sub("", self.stem).replace("_part-mag", "")
        return WEIGHTING.sub(r"\1", name) if name.endswith(WEIGHTED_SUFFIXES) else name

    @property
    def is_named_as_member(self) -> bool:
        return self.name_of_set != self.stem.replace("_part-mag", "")

    @cached_property
    def series(self) -> Hashable:
        """Equal for the files of one acquisition. Siemens gives each Dixon image a series of its own."""
        started = str(self.metadata.get("AcquisitionTime") or "") if self.dixon is not None else ""
        return started or self.number("SeriesNumber"), *(str(self.metadata.get(key)) for key in SERIES_KEYS.split())

    @cached_property
    def dixon(self) -> int | None:
        terms = self.metadata.get("ImageType")
        return next((DIXON[t] for t in map(str, terms[2:]) if t in DIXON), None) if isinstance(terms, list) else None

    @property
    def part_of_series(self) -> tuple[float | None, ...]:
        """What dcm2niix splits a series by."""
        return self.dixon, self.number("EchoNumber"), self.number("TriggerDelayTime")

    @property
    def is_part_of_series(self) -> bool:
        return any(part is not None for part in self.part_of_series)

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
    """The scans in one folder. It is listed once, and each set is ranked once."""

    def __init__(self, path: Path) -> None:
        with io.reading(path):
            files = [path / name for name in sorted(os.listdir(path)) if not name.startswith(".")]  # noqa: PTH208
        self.scans = {file.name: Scan(file) for file in files if file.name.lower().endswith((".nii", ".nii.gz"))}
        self._by_name: dict[str, list[Scan]] = defaultdict(list)
        for scan in self.scans.values():
            self._by_name[scan.name_of_set].append(scan)
        self._guides: dict[Path, Scan] = {}

    def guide_of(self, scan: Scan) -> Scan:
        """The best member of its set, which may be the scan itself."""
        if scan.path not in self._guides:
            if m0 := self._m0_of(scan):
                return self.guide_of(m0)
            members = [each for each in self._set_of(scan) if not (each.source.unsuitable or each.source.is_output)]
            best = _best(members) if scan in members else scan
            self._guides |= dict.fromkeys([each.path for each in (members if scan in members else [scan])], best)
        return self._guides[scan.path]

    def _set_of(self, scan: Scan) -> list[Scan]:
        namesakes = self._by_name[scan.name_of_set]
        if scan.is_named_as_member and not ECHO_POSTFIX.search(scan.stem):  # BIDS
            return [each for each in namesakes if each.is_named_as_member]
        members = [scan]
        if any(ECHO_POSTFIX.search(each.stem) for each in namesakes):
            members += [each for each in namesakes if each.series == scan.series]
        if scan.number("SeriesNumber") is not None and scan.is_part_of_series:
            parts = self._by_series[scan.series]
            if len({each.part_of_series for each in parts}) == len(parts):  # or it may be two patients
                members += parts
        return sorted(set(members), key=lambda each: each.path)

    @cached_property
    def _by_series(self) -> dict[Hashable, list[Scan]]:
        series = defaultdict(list)
        for scan in filter(_is_readable, self.scans.values()):
            if scan.is_part_of_series and not scan.source.unsuitable:
                series[scan.series].append(scan)
        return series

    def _m0_of(self, scan: Scan) -> Scan | None:
        """Perfusion is an ASL scan's ratio to its M0 scan."""
        if not (scan.stem.startswith("sub-") and scan.stem.endswith("_asl")):
            return None
        namesakes = self._by_name.get(scan.name_of_set.removesuffix("asl") + "m0scan", [None])
        return self._m0_by_target.get(scan.path.name) or namesakes[0]

    @cached_property
    def _m0_by_target(self) -> dict[str, Scan]:
        found: dict[str, Scan] = {}
        for scan in self.scans.values():
            targets = scan.metadata.get("IntendedFor") if scan.stem.endswith("_m0scan") else None
            for target in targets if isinstance(targets, list) else [targets] * bool(targets):
                found.setdefault(str(target).rpartition("/")[2], scan)
        return found


class Guides:
    """Finds the companions of one call's scans."""

    def __init__(self) -> None:
        self._folders: dict[Path, Folder] = {}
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
        if (place := source.path.parent) not in self._folders:
            self._folders[place] = Folder(place)
        scan = self._folders[place].scans.get(source.path.name)
        return source if scan is None else self._folders[place].guide_of(scan).source


def _is_readable(scan: Scan) -> bool:
    """A neighbour whose JSON is broken fails its own job, and no other."""
    try:
        return bool(scan.metadata)
    except EdaError:
        return False


def _best(members: list[Scan]) -> Scan:
    """A number from the metadata counts only where every member has it."""
    table = [each.demerits() for each in members]
    is_stated = [all(stated is not None for stated, _ in column) for column in zip(*table, strict=True)]
    ranks = [[pair if stated else pair[1:] for pair, stated in zip(row, is_stated, strict=True)] for row in table]
    return members[min(range(len(members)), key=ranks.__getitem__)]
