"""Fills the current folder with phantom files for the other examples and the manual's commands."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
from PIL import Image
from pydicom.data import get_testdata_file
from pydicom.uid import generate_uid

from eda_cli.tasks.bfc.physics import bias_case, head_scan
from eda_cli.tasks.mar.physics.cases import metal_case, pelvis_slice
from eda_cli.tasks.shadow.scenes import as_pixels, paving, shadow_case

STUDY_UID = generate_uid()


def save_nifti(path, voxels, spacing):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.asarray(voxels, np.float32), np.diag([*spacing, 1])), path)


def save_series(folder, template, slices, spacing, number):
    """(slice, row, column) values, under the header of one of pydicom's sample files."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    dataset = pydicom.dcmread(get_testdata_file(template, download=False))
    dataset.PatientName, dataset.PatientID, dataset.StudyInstanceUID = "Phantom", "phantom", STUDY_UID
    dataset.SeriesInstanceUID, dataset.SeriesNumber = generate_uid(), number
    dataset.PixelSpacing, dataset.ImageOrientationPatient = [spacing, spacing], [1, 0, 0, 0, 1, 0]
    for index, values in enumerate(np.asarray(slices)):
        stored = (values - dataset.get("RescaleIntercept", 0)).round().astype(np.int16)
        dataset.set_pixel_data(stored, "MONOCHROME2", 16)
        dataset.InstanceNumber, dataset.ImagePositionPatient = index + 1, [0, 0, spacing * index]
        dataset.save_as(f"{folder}/{index}.dcm", enforce_file_format=True)


Path("photos").mkdir(exist_ok=True)
for subject in (1, 2):
    rng = np.random.default_rng(subject)
    head = bias_case(rng, head_scan(rng, (64, 64, 64)), ["array"])
    save_nifti(f"bids/sub-0{subject}/anat/sub-0{subject}_T1w.nii.gz", head.degraded, (3, 3, 3))
    Image.fromarray(as_pixels(paving(rng, (480, 640)))).save(f"photos/site-{subject}.png")
Path("bids/dataset_description.json").write_text(json.dumps({"Name": "Phantoms", "BIDSVersion": "1.10.0"}))

save_nifti("scan.nii.gz", head.degraded, (3, 3, 3))
save_nifti("brain.nii.gz", head.mask, (3, 3, 3))
save_series("study/mr", "MR_small.dcm", head.degraded.numpy().T, 3, number=2)

pelvis = metal_case(rng, pelvis_slice(rng, 256).repeat(3, 1, 1), 1.5, 1.5, ["screws"])
save_nifti("ct.nii.gz", pelvis.degraded.numpy().T, (-1.5, -1.5, 1.5))
save_series("study/ct", "CT_small.dcm", pelvis.degraded, 1.5, number=3)
Image.fromarray((pelvis.degraded[1].numpy() + 32768).astype(np.uint16)).save("slice.png")

photo = shadow_case(rng, paving(rng, (480, 640)))
Image.fromarray(as_pixels(photo.degraded)).save("photo.jpg", quality=95)
Image.fromarray(photo.mask.numpy()).save("shadow.png")

Path("jobs.csv").write_text("input,output,mask\nscan.nii.gz,listed/scan.nii.gz,brain.nii.gz\nstudy/mr,listed/mr,\n")
