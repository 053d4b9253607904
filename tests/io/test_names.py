import nibabel as nib
import numpy as np
import pytest

from eda_cli.io import kinds
from eda_cli.io.names import kind_named
from tests.builders import only_source, ramp, write_nifti

NAMES = {
    kinds.MAP: """ADC adc_resampled ep2d_diff_ADC_12 T1map T2star_map T2*-map dti_FA dti_MD dti_L1 mtr Ktrans dixon_FF
        case01_PDFF p1_rCBV t2_ADC R2star zstat1 sub-1_T1map sub-1_MTRmap sub-1_mtr sub-1_UNIT1 sub-1_model-DTI_FA
        dtiFA myADC ECV zmap wm_prob bias_field""",
    kinds.MASK: """mask labels case01_seg aparc+aseg brainmask T1_brain_mask mask_liver segmentation-12 t1_pve_0
        Segmentation.seg sub-1_desc-brain_mask sub-1_label-GM_probseg BraTS20_001_seg tumourSeg wmmask""",
    kinds.PHASE: "gre_e2_ph swi_phase sub-1_part-phase_bold sub-1_phasediff",
    kinds.FIELD_MAP: "gre_fieldmap sub-1_dir-AP_epi sub-1_magnitude1",
    None: """T1 t1_masked T1_no_mask spgr_FA15 spgr_fa_15 t1map_FA15 t2_map_TE20 ADC_study_T2w MAP_001_T1 subj01_AD
        liver_arterial_phase t1_in_phase opposed-phase dce_phase1 ep_seg_fid pcasl_label fieldmap_mag brain_epi t1_roi
        bitmap segment_scan hadcock sub-ADC_T1w sub-1_acq-mask_T1w sub-1_mt-on_MTR mt_off_mtr ct_gt 3_MD_Anderson
        CT_phase1 liver_phase2 nephrographic_phase ADC_01_T1c hip_noMask T1_unmask eADC_study_T2 pCASL_label""",
}


@pytest.mark.parametrize("kind", NAMES)
def test_everyday_names(kind):
    found = {stem: kind_named(stem) for stem in NAMES[kind].split()}
    assert {stem: reason for stem, reason in found.items() if (reason and reason.partition(" (")[0]) != kind} == {}


@pytest.mark.parametrize(("dtype", "is_mask"), [("uint8", True), ("int16", False)])
def test_a_ground_truth_is_a_mask_by_name_only_if_it_holds_bytes(tmp_path, dtype, is_mask):
    assert bool(only_source(write_nifti(tmp_path / "case01_gt.nii.gz", ramp(dtype=dtype))).unsuitable) == is_mask


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image, nib.Nifti1Pair])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("intent", "reason"), [("label", kinds.MASK), ("z score", kinds.MAP), ("vector", None)])
def test_the_intent_of_a_nifti_file(tmp_path, kind, byte_order, intent, reason):
    file = kind(ramp(), np.eye(4), kind.header_class(endianness=byte_order))
    file.header.set_intent(intent)
    file.to_filename(path := tmp_path / ("a.img" if kind is nib.Nifti1Pair else "a.nii.gz"))
    found = only_source(path).unsuitable
    assert (found and found.partition(" (")[0]) == reason
