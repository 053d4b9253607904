"""What a volume's name and its JSON sidecar say about its content, in BIDS and dcm2niix terms."""

import json
from pathlib import Path
from typing import Any

from eda_cli.io import kinds
from eda_cli.io.formats import stem_of

_MAPS = """adc t1map t2map t2starmap r1map r2map r2starmap pdmap mtrmap mtsat mtvmap mwfmap chimap s0map m0map
    t1rho tb1map rb1map cbf cbv"""
_BY_SUFFIX = {
    **dict.fromkeys(_MAPS.split(), kinds.MAP),
    **dict.fromkeys(["phase", "phase1", "phase2", "phasediff", "ph"], kinds.PHASE),
    **dict.fromkeys(["fieldmap", "fieldmaphz"], kinds.FIELD_MAP),
    **dict.fromkeys(["mask", "dseg", "probseg"], kinds.MASK),
}
# These mean something else, or nothing, outside a BIDS name.
_BY_STRICT_SUFFIX = {
    **dict.fromkeys(["fa", "colfa", "expadc", "md", "dwimap", "unit1"], kinds.MAP),
    **dict.fromkeys(["epi", "magnitude", "magnitude1", "magnitude2"], kinds.FIELD_MAP),
    **dict.fromkeys(["tb1dam", "tb1epi", "tb1afi", "tb1tfl", "tb1rfm", "tb1srge", "rb1cor"], kinds.FIELD_MAP),
    **dict.fromkeys(["seg", "roi", "defacemask"], kinds.MASK),
    "localizer": kinds.LOCALIZER,
}
_BY_ENTITY = {"part-phase": kinds.PHASE, "part-real": kinds.COMPLEX_PART, "part-imag": kinds.COMPLEX_PART}
_MR = """t1w t2w pdw t2starw flair inplanet1 inplanet2 pdt2 angio flash bold sbref dwi asl m0scan mp2rage megre mese
    vfa irt1 mpm mts mtr"""
_MODALITIES = {**dict.fromkeys(_MR.split(), "MR"), "ct": "CT", "pet": "PT"}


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
    return modality, kinds.by_modality(modality) or kinds.by_image_type(terms, modality)


def _read_sidecar(path: Path) -> dict[str, Any]:
    try:
        sidecar = json.loads(path.with_name(stem_of(path) + ".json").read_bytes())
    except (OSError, ValueError):
        return {}
    return sidecar if isinstance(sidecar, dict) else {}
