"""SimpleITK's N4 with shrink 4 and an Otsu mask. Usage: simpleitk_n4.py INPUT OUTPUT"""

import sys

import SimpleITK as sitk

scan = sitk.ReadImage(sys.argv[1], sitk.sitkFloat32)
corrector = sitk.N4BiasFieldCorrectionImageFilter()
corrector.Execute(sitk.Shrink(scan, [4] * 3), sitk.Shrink(sitk.OtsuThreshold(scan, 0, 1, 200), [4] * 3))
sitk.WriteImage(sitk.Cast(scan / sitk.Exp(corrector.GetLogBiasFieldAsImage(scan)), sitk.sitkFloat32), sys.argv[2])
