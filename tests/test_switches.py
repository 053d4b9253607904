"""The API leaves the caller's program as it found it."""

import subprocess
import sys
import threading
import warnings

import cv2
import numpy as np
import PIL.Image

from eda_cli.switches import quiet_libraries
from tests import phantoms
from tests.builders import load, save, save_dicom, siemens_mosaic

CALLER = """
import logging, os, pathlib, warnings
import cv2, nibabel, numpy, PIL.Image, pydicom, scipy.ndimage, scipy.special, SimpleITK, tifffile, torch

def switches():
    loggers = [logging.getLogger(name) for name in ("", "nibabel.global", "tifffile", "pydicom", "PIL")]
    return (
        PIL.Image.MAX_IMAGE_PIXELS,
        list(warnings.filters),
        [(logger.level, list(logger.filters), list(logger.handlers)) for logger in loggers],
        cv2.utils.logging.getLogLevel(),
        cv2.getNumThreads(),
        SimpleITK.ProcessObject.GetGlobalWarningDisplay(),
        numpy.geterr(),
        torch.get_num_threads(),
        dict(os.environ),
    )

PIL.Image.MAX_IMAGE_PIXELS = 100  # so that these photos are far too large
before = switches()
import eda_cli
settings = eda_cli.Settings(steps=1, threads=2)
for task, folder in (("bfc", "scans"), ("shadow", "photos")):
    print(*(job.status for job in eda_cli.restore_many(task, [folder], folder + "-out", settings=settings)))
assert switches() == before, [pair for pair in zip(before, switches()) if pair[0] != pair[1]]
"""


def test_no_switch_is_left_changed_and_nothing_is_printed(tmp_path):
    voxels = phantoms.biased_head()[0][::2, ::2, ::6].astype("int16")
    image = load(phantoms.save(tmp_path / "scans/a.nii", voxels))
    for name in ("b.nrrd", "c.mha", "d.mgz"):
        save(image, tmp_path / name).rename(tmp_path / "scans" / name)
    with warnings.catch_warnings(action="ignore"):
        save_dicom(tmp_path / "scans/mosaic", [siemens_mosaic(voxels, StudyInstanceUID="1.02.x")])
    (tmp_path / "photos").mkdir()
    pixels = phantoms.shadowed_paving()[0][:64, :64]
    for name in ("a.jpg", "b.tif", "c.webp"):
        PIL.Image.fromarray(pixels).save(tmp_path / "photos" / name)
    cv2.imwrite(tmp_path / "photos/deep.png", pixels * np.uint16(257))
    run = subprocess.run([sys.executable, "-c", CALLER], cwd=tmp_path, capture_output=True, text=True)
    assert (run.stdout.split(), run.stderr) == (["done"] * 9, "")


def test_the_last_thread_to_leave_restores_and_keeps_what_was_added_meanwhile():
    before, inside, leave = list(warnings.filters), threading.Event(), threading.Event()

    def other():
        with quiet_libraries:
            inside.set()
            leave.wait()

    with quiet_libraries:
        (thread := threading.Thread(target=other)).start()
        inside.wait()
        warnings.filterwarnings("ignore", "the caller's own")
    held = list(warnings.filters)
    leave.set()
    thread.join()
    assert (len(held), warnings.filters) == (len(before) + 2, [held[0], *before])
