#!/bin/sh
# Usage: replace_n4.sh SCAN MASK. It replaces this step of a pipeline:
#   N4BiasFieldCorrection -d 3 -i "$1" -x "$2" -s 4 -b [200] -c [50x50x50x50] -o [corrected.nii.gz,field.nii.gz]
set -eu
eda bfc "$1" --mask "$2" -o corrected.nii.gz --field field.nii.gz --overwrite
