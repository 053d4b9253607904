#!/bin/sh
# Restores every MR and CT series under a folder, ready for a PACS. Usage: dicom_batch.sh STUDY OUTPUT
# Each command skips, aloud, the series that are not its own. Run it again to resume.
# The status is 1 if either command reported a fault, which includes finding no series of its kind.
set -u
status=0
for task in bfc mar; do
    eda "$task" "$1" -o "$2/$task" --report "$2/$task.html"
    case $? in
        0) ;;
        1 | 2) status=1 ;; # a bad or absent MR series must not keep the CT series from being restored
        *) exit 130 ;;
    esac
done
eda info "$2"
exit $status
