"""What a file's name says about the image in it: in BIDS, and as people and converters name things."""

import re

from eda_cli.io.kinds import COMPLEX_PART, FIELD_MAP, LOCALIZER, MAP, MASK, PHASE

_MR = """t1w t2w pdw t2starw flair inplanet1 inplanet2 pdt2 angio flash bold sbref dwi asl m0scan mp2rage megre mese
    vfa irt1 mpm mts mtr"""
_MODALITIES = {**dict.fromkeys(_MR.split(), "MR"), "ct": "CT", "pet": "PT"}
# These mean something else, or nothing, outside a BIDS name.
_BY_BIDS_SUFFIX = {
    "unit1": MAP,
    **dict.fromkeys(["epi", "magnitude", "magnitude1", "magnitude2"], FIELD_MAP),
    **dict.fromkeys(["tb1dam", "tb1epi", "tb1afi", "tb1tfl", "tb1rfm", "tb1srge", "rb1cor"], FIELD_MAP),
    "roi": MASK,
    "localizer": LOCALIZER,
}
_BY_ENTITY = {"part-phase": PHASE, "part-real": COMPLEX_PART, "part-imag": COMPLEX_PART}

_QUANTITY = r"([tr][12]_?(star|s|rho)?|pd|mtr?|mtv|mwf|chi|[sm]0|[tr]b1|e?adc|fa|md|ff|cb[fv]|dwi|prob|param(etric)?)"
_CONTRAST_PHASE = r"""(in|out|out_of|opp?|opposed|arterial|art|venous|portal|pv|delay(ed)?|late|early|dce|dyn|ct|liver
    |hepat\w+|nephro\w+|cortico\w+|pancreatic|excretory|equilibrium|native|plain|contrast|cardiac|(dia|sy)stolic)"""
_LAST = r"(_?\d+)*$"
# The words of a name are joined by "_". The match that ends last decides, and the longest of those.
_WORDS: dict[str | None, str] = {
    MAP: rf"""{_QUANTITY}_?maps?\d* | map{_LAST} | (e|exp)?adc\d* | pdff | fat_?frac(tion)? | k_?trans | kep | iauc\d*
        | ecv$ | [tz]_?map\d* | prob(ability)?$ | jacobian$ | bias_?field$
        | qsm | mt_?sat$ | t1rho$ | col_?fa | (r|rel)?cb[fv] | (mtt|ttp|tmax|mtr|mwf|md|ff|r2s|r2_?star){_LAST} | fa$
        | (dti|dwi|dki|dtifit|tensor)_(fa|md|ad|rd|mk|mo|[lv][123]) | [tzf]stat\d* | spm[tf]_\d+ | icvf | isovf""",
    MASK: rf"""(?!no|un)[a-z]*masks?\d* | label(s|maps?)?\d* | segmentations?\d* | seg{_LAST}
        | (a|d|prob|synth)seg | (a|wm)parc | parcellation | pve_?\d""",
    PHASE: r"phase[12]?$ | ph[as]?$ | phase_?(diff|map)",
    COMPLEX_PART: r"imag(inary)?$",
    FIELD_MAP: r"field_?map(hz)?$ | b[01]_?map$",
    # What names a scan, as in ADC_study_T2w, t1map_FA15 or arterial_phase.
    None: rf"""{_CONTRAST_PHASE}_phase\d? | t[12](w|c|ce|gd)? | pdw? | flair | bold | dwi | b0 | mp2?rage | gre | ct
        | mri? | img | image | scan | vol(ume)? | mag(nitude)?\d? | (fa|ti|te|inv|flip)\d+ | applied
        | (no|with|without)_(mask|labels?)
        | (p?c?asl|control)_label | (ep|epi|tfl)_seg{_LAST} | (mt_?)?(on|off)_mtr""",
}
_PATTERNS = {kind: re.compile(rf"(?<![^_])(?=((?:{words})(?![^_])))", re.VERBOSE) for kind, words in _WORDS.items()}
_LABELS_IF_BYTES = re.compile(rf"(?<![^_])(gt|ground_?truth|truth|roi|voi|atlas|annotations?|lesions?|ribbon){_LAST}")


def modality_named(stem: str) -> str | None:
    """The DICOM code of the modality that a BIDS name states."""
    return _MODALITIES.get(stem.rpartition("_")[2].lower()) if stem.startswith("sub-") else None


def kind_named(stem: str, holds_bytes: bool = False) -> str | None:
    """Why an image of this name is no scan to restore. Some words mean labels only if the file `holds_bytes`."""
    parts = stem.split("_")
    if stem.startswith("sub-"):
        if entity := next(filter(_BY_ENTITY.get, parts), None):
            return f"{_BY_ENTITY[entity]} ({entity})"
        if kind := _BY_BIDS_SUFFIX.get(parts[-1].lower()):
            return f"{kind} (its name ends in _{parts[-1]})"
        if modality_named(stem) and (parts[-1].lower() != "mtr" or "_mt-" in stem):
            return None
        parts = [part for part in parts if "-" not in part]  # the labels of entities are free text
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", " ".join(parts))  # as in tumourSeg
    words = "_".join(re.findall(r"[a-z0-9]+", spaced.lower().replace("*", "star")))
    found = [(match, kind) for kind, pattern in _PATTERNS.items() for match in pattern.finditer(words)]
    if holds_bytes:
        found += [(match, MASK) for match in _LABELS_IF_BYTES.finditer(words)]
    match, kind = max(found, key=lambda each: (each[0].end(1), -each[0].start(1)), default=(None, None))
    return f'{kind} (its name says "{match[1]}")' if match and kind else None
