"""The Python API on an array, a file and a folder."""

import nibabel as nib

import eda_cli

scan = nib.load("scan.nii.gz")
result = eda_cli.bfc(scan.get_fdata(), scan.affine)
print(f"the field runs from {result.field.min():.2f} to {result.field.max():.2f}")

outcome = eda_cli.restore_file("mar", "ct.nii.gz", "api/ct.nii.gz", side_output="api/metal.nii.gz")
print(outcome.status, outcome.output)

for outcome in eda_cli.restore_many("bfc", ["bids"], "api/derivatives", settings=eda_cli.Settings(device="cpu")):
    print(outcome.status, outcome.output, outcome.message)
