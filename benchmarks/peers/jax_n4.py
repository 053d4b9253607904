"""n4ax with its defaults. Usage: jax_n4.py INPUT OUTPUT"""

import sys

import n4ax
import nibabel as nib
import numpy as np

scan = nib.load(sys.argv[1])
nib.save(nib.Nifti1Image(np.asarray(n4ax.n4(scan.get_fdata(dtype=np.float32))), scan.affine), sys.argv[2])
