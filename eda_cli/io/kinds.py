"""Kinds of image that no command should restore, by their DICOM terms, BIDS names and JSON sidecars."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eda_cli.io.formats import stem_of

LOCALIZER = "a localizer"
PHASE = "a phase image"
COMPLEX_PART = "the real or imaginary part of a complex image"
FIELD_MAP = "a field map"
MAP = "a quantitative map"
MASK = "a mask or segmentation"
RENDERING = "a projection or screen capture"

_MAP_TERMS = """ADC EADC FA EXP ADC_MAP DIFFUSION_MAP DIFFUSION_ANISO DIFFUSION_ISO ATTNTD TENSOR COLFA
    T1_MAP T2_MAP T2_STAR_MAP R1_MAP R2_MAP R2_STAR_MAP T1MAP T2MAP T2STAR_MAP T1RHO_MAP DENSITY_MAP VELOCITY_MAP
    PERFUSION_MAP METABOLITE_MAP QSM FAT_FRACTION FAT_FRAC FF WATER_FRACTION TEMPERATURE MTR RHO_MAP
    CBF RCBF RELCBF CBV RCBV RELCBV MTT RELMTT TTP TMAX PBP T_TEST TTEST Z_SCORE GLM
    UNI STIFFNESS SUB SUBTRACTION EFF_ATOMIC_NUM ELECTRON_DENSITY MAT_SPECIFIC MAT_FRACTIONAL"""
_BY_TERM = {
    **dict.fromkeys(["LOCALIZER", "SCOUT", "TOPOGRAM"], LOCALIZER),
    **dict.fromkeys(["FIELD_MAP", "FIELDMAPHZ", "B0", "B0_MAP", "B1", "B1_MAP", "FLIP_ANGLE_MAP"], FIELD_MAP),
    **dict.fromkeys(_MAP_TERMS.split(), MAP),
    **dict.fromkeys(["P", "PHASE", "PHASE_MAP", "PHASE_SUBTRACT"], PHASE),
    **dict.fromkeys(["R", "REAL", "CR", "I", "IMAGINARY"], COMPLEX_PART),
    **dict.fromkeys(["PROJECTION_IMAGE", "SCREEN_SAVE", "VRT", "MIP", "MNIP", "MINIP", "MAX_IP", "MIN_IP"], RENDERING),
    **dict.fromkeys(["MIP_SAG", "MIP_COR", "MIP_TRA", "CSA_MIP"], RENDERING),
    **dict.fromkeys(["MASK", "SEG", "SEGMENTATION", "LABELMAP", "LABEL_MAP"], MASK),
}
# A perfusion or T1 *acquisition* carries these terms too; only a computed image is a map.
_MAP_IF_DERIVED = {"PERFUSION", "QUANTITY"}
_MAP_AFTER_THIRD = {"T1", "T2", "T2_STAR", "R2", "R2_STAR", "RHO", "PERFUSION"}

_MAPS = """adc t1map t2map t2starmap r1map r2map r2starmap pdmap mtrmap mtsat mtvmap mwfmap chimap s0map m0map
    t1rho tb1map rb1map cbf cbv"""
_BY_SUFFIX = {
    **dict.fromkeys(_MAPS.split(), MAP),
    **dict.fromkeys(["phase", "phase1", "phase2", "phasediff", "ph"], PHASE),
    **dict.fromkeys(["fieldmap", "fieldmaphz"], FIELD_MAP),
    **dict.fromkeys(["mask", "dseg", "probseg"], MASK),
}
# These mean something else, or nothing, outside a BIDS name.
_BY_STRICT_SUFFIX = {
    **dict.fromkeys(["fa", "colfa", "expadc", "md", "dwimap", "unit1"], MAP),
    **dict.fromkeys(["epi", "magnitude", "magnitude1", "magnitude2"], FIELD_MAP),
    **dict.fromkeys(["tb1dam", "tb1epi", "tb1afi", "tb1tfl", "tb1rfm", "tb1srge", "rb1cor"], FIELD_MAP),
    **dict.fromkeys(["seg", "roi", "defacemask"], MASK),
    "localizer": LOCALIZER,
}
_BY_ENTITY = {"part-phase": PHASE, "part-real": COMPLEX_PART, "part-imag": COMPLEX_PART}
_MR = """t1w t2w pdw t2starw flair inplanet1 inplanet2 pdt2 angio flash bold sbref dwi asl m0scan mp2rage megre mese
    vfa irt1 mpm mts mtr"""
_MODALITIES = {**dict.fromkeys(_MR.split(), "MR"), "ct": "CT", "pet": "PT"}


def by_image_type(image_type: Sequence[str], modality: str | None) -> str | None:
    """Why an image with this DICOM ImageType is unsuitable, if it is."""
    terms = [term.strip().replace(" ", "_") for term in image_type[2:]]
    is_derived = bool(image_type) and image_type[0] == "DERIVED"
    for position, term in enumerate(terms):
        kind = _BY_TERM.get(term) or (MAP if term.endswith("MAP") else None)
        if modality == "CT" and kind in (PHASE, COMPLEX_PART, FIELD_MAP):
            continue
        # The third value of an enhanced image gives its weighting. Later, the same word names a computed quantity.
        if (is_derived and term in _MAP_IF_DERIVED) or (position > 0 and term in _MAP_AFTER_THIRD):
            kind = MAP
        if kind:
            return f"{kind} (ImageType {term})"
    return None


def by_modality(modality: str | None) -> str | None:
    """Why an image of this DICOM modality is unsuitable, if it is."""
    return None if modality in (None, "MR", "CT") else f"neither MR nor CT (modality {modality})"


def classify(path: Path) -> tuple[str | None, str | None]:
    """The modality, and why the image is unsuitable, as far as either is stated."""
    *entities, suffix = stem_of(path).split("_")
    is_bids = path.name.startswith("sub-")
    sidecar = _read_sidecar(path)
    modality = sidecar.get("Modality") or (_MODALITIES.get(suffix.lower()) if is_bids else None)
    modality = {"MRI": "MR", "PET": "PT"}.get(str(modality).upper(), str(modality).upper()) if modality else None

    by_suffix = _BY_SUFFIX | _BY_STRICT_SUFFIX if is_bids else _BY_SUFFIX
    if entities and (kind := by_suffix.get(suffix.lower())):
        return modality, f"{kind} (its name ends in _{suffix})"
    for entity in entities:
        if entity in _BY_ENTITY:
            return modality, f"{_BY_ENTITY[entity]} ({entity})"
    image_type = sidecar.get("ImageType")
    terms = [str(term).upper() for term in image_type] if isinstance(image_type, list) else []
    return modality, by_modality(modality) or by_image_type(terms, modality)


def _read_sidecar(path: Path) -> dict[str, Any]:
    try:
        sidecar = json.loads(path.with_name(stem_of(path) + ".json").read_bytes())
    except (OSError, ValueError):
        return {}
    return sidecar if isinstance(sidecar, dict) else {}
