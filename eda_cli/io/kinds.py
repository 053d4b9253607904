"""Kinds of image that no command should restore, by their DICOM terms and NIfTI intents."""

import re
from collections.abc import Sequence

LOCALIZER = "a localizer"
PHASE = "a phase image"
COMPLEX_PART = "the real or imaginary part of a complex image"
FIELD_MAP = "a field map"
MAP = "a quantitative map"
MASK = "a mask or segmentation"
RENDERING = "a projection or screen capture"
OTHER_MODALITY = "neither MR nor CT"

_MAP_TERMS = """ADC EADC FA EXP ADC_MAP DIFFUSION_MAP DIFFUSION_ANISO DIFFUSION_ISO ATTNTD TENSOR COLFA
    T1_MAP T2_MAP T2_STAR_MAP R1_MAP R2_MAP R2_STAR_MAP T1MAP T2MAP T2STAR_MAP T1RHO_MAP DENSITY_MAP VELOCITY_MAP
    PERFUSION_MAP METABOLITE_MAP QSM FAT_FRACTION FAT_FRAC FF WATER_FRACTION TEMPERATURE MTR RHO_MAP
    CBF RCBF RELCBF CBV RCBV RELCBV MTT RELMTT TTP TMAX PBP T_TEST TTEST Z_SCORE GLM
    UNI STIFFNESS SUB SUBTRACT SUBTRACTION EFF_ATOMIC_NUM ELECTRON_DENSITY MAT_SPECIFIC MAT_FRACTIONAL"""
_BY_TERM = {
    **dict.fromkeys(["LOCALIZER", "SCOUT", "TOPOGRAM"], LOCALIZER),
    **dict.fromkeys(["FIELD_MAP", "FIELDMAPHZ", "B0", "B0_MAP", "B1", "B1_MAP", "FLIP_ANGLE_MAP"], FIELD_MAP),
    **dict.fromkeys(_MAP_TERMS.split(), MAP),
    **dict.fromkeys(["P", "PHASE", "PHASE_MAP", "PHASE_SUBTRACT"], PHASE),
    **dict.fromkeys(["R", "REAL", "CR", "I", "IMAGINARY"], COMPLEX_PART),
    **dict.fromkeys(["PROJECTION_IMAGE", "SCREEN_SAVE", "VRT", "MIP", "MNIP", "MINIP", "MAX_IP", "MIN_IP"], RENDERING),
    **dict.fromkeys(["MIP_SAG", "MIP_COR", "MIP_TRA", "CSA_MIP", "PJN"], RENDERING),
    **dict.fromkeys(["MASK", "SEG", "SEGMENTATION", "LABELMAP", "LABEL_MAP"], MASK),
}
# A perfusion or T1 *acquisition* may carry these terms too; only a computed image is a map.
_MAP_IF_DERIVED = re.compile(
    r"PERFUSION|PWI|QUANTITY|SER|PE(\d+|_\w+)?|WASH_?(IN|OUT)|K_?TRANS|KEP|V[EP]|I?AUC|PEI|PDFF|[AMR]D|KURTOSIS|[RT]2STAR"
)
_MAP_AFTER_THIRD = {"T1", "T2", "T2_STAR", "R2", "R2_STAR", "RHO", "PERFUSION"}

_BY_INTENT = {
    **dict.fromkeys([*range(2, 25), 1001, 1004, 1005, 1006, *range(2006, 2019)], MAP),  # statistics, tensors and warps
    **dict.fromkeys([1002, 1003], MASK),
}


def by_image_type(image_type: Sequence[str], modality: str | None) -> str | None:
    """Why an image with this DICOM ImageType is unsuitable, if it is."""
    terms = [term.strip().replace(" ", "_") for term in image_type[2:]]
    is_derived = bool(image_type) and image_type[0] == "DERIVED"
    for position, term in enumerate(terms):
        kind = _BY_TERM.get(term) or (MAP if term.endswith("MAP") else None)
        if modality == "CT" and kind in (PHASE, COMPLEX_PART, FIELD_MAP):
            continue
        # The third value of an enhanced image gives its weighting. Later, the same word names a computed quantity.
        if (is_derived and _MAP_IF_DERIVED.fullmatch(term)) or (position > 0 and term in _MAP_AFTER_THIRD):
            kind = MAP
        if kind:
            return f"{kind} (ImageType {term})"
    return None


def by_modality(modality: str | None) -> str | None:
    """Why an image of this DICOM modality is unsuitable, if it is."""
    return None if modality in (None, "MR", "CT") else f"{OTHER_MODALITY} (modality {modality})"


def by_intent(code: int) -> str | None:
    """Why an image with this NIfTI intent code is unsuitable, if it is."""
    return f"{_BY_INTENT[code]} (NIfTI intent {code})" if code in _BY_INTENT else None


def is_guess(reason: str) -> bool:
    """Whether an image that is unsuitable for this reason could be restored, if the user knows better."""
    return reason.startswith((LOCALIZER, PHASE, COMPLEX_PART, FIELD_MAP, MAP, MASK, RENDERING, OTHER_MODALITY))
