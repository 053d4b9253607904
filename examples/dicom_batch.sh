#!/bin/sh
# Restores every MR and CT series under a folder, ready for a PACS. Usage: dicom_batch.sh STUDY OUTPUT
# Each command skips, aloud, the series that are not its own. Run it again to resume.
set -eu
eda bfc "$1" -o "$2/bfc" --report "$2/bfc.html"
eda mar "$1" -o "$2/mar" --report "$2/mar.html"
eda info "$2"
