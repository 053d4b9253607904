"""Reading and writing a CT series, beside a plain pydicom loop. Usage: python benchmarks/dicom_io.py [SLICES ...]"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pydicom
from pydicom.data import get_testdata_file
from pydicom.uid import generate_uid

from eda_cli import io

ROUNDS = 5


def make_series(folder: Path, slices: Iterable[np.ndarray]) -> None:
    """512 x 512 slices of HU + 1024, with the header of a real scanner, which pydicom ships."""
    folder.mkdir()
    dataset = pydicom.dcmread(str(get_testdata_file("CT_small.dcm", download=False)))
    dataset.Rows = dataset.Columns = 512
    for index, stored in enumerate(slices):
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), index + 1
        dataset.ImagePositionPatient = [-158.0, -179.0, float(index)]
        dataset.PixelData = stored.tobytes()
        dataset.save_as(folder / f"{index:05}.dcm", enforce_file_format=True)


def copy_loop(source: Path, destination: Path) -> None:
    """The least that pydicom can do: no pixel is decoded."""
    destination.mkdir()
    for path in sorted(source.iterdir()):
        pydicom.dcmread(path).save_as(destination / path.name)


def pixel_loop(source: Path, destination: Path) -> None:
    """What a script does to change pixels, one slice at a time."""
    destination.mkdir()
    series_uid = generate_uid()
    for path in sorted(source.iterdir()):
        dataset = pydicom.dcmread(path)
        dataset.PixelData = dataset.pixel_array.tobytes()
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = series_uid, generate_uid()
        dataset.save_as(destination / path.name, enforce_file_format=True)


def eda(source: Path, destination: Path) -> None:
    (series,) = io.find_sources(source)
    io.write_image(io.read_image(series), destination, record={}, description="EDA benchmark", overwrite=False)


CONTENDERS = {function.__name__: function for function in (copy_loop, pixel_loop, eda)}


def run_one(name: str, source: Path, destination: Path) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    CONTENDERS[name](source, destination)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(time.perf_counter() - wall, time.process_time() - cpu, peak)


def compare(slices: int) -> None:
    results: dict[str, list[list[float]]] = {name: [] for name in CONTENDERS}
    with tempfile.TemporaryDirectory() as folder:
        source, destination = Path(folder, "source"), Path(folder, "result")
        noise = np.random.default_rng(0).integers(0, 2000, (512, 512), dtype=np.int16)
        make_series(source, (np.roll(noise, index) for index in range(slices)))
        for name in [*CONTENDERS] * (ROUNDS if slices <= 1000 else 2):
            command = [sys.executable, __file__, "--one", name, str(source), str(destination)]
            results[name].append([float(word) for word in subprocess.check_output(command).split()])
            shutil.rmtree(destination)
    best = {name: np.min(runs, axis=0) for name, runs in results.items()}
    for name, (wall, cpu, peak) in best.items():
        ratios = f"eda takes {best['eda'][0] / wall:.2f}x (CPU {best['eda'][1] / cpu:.2f}x)" if name != "eda" else ""
        print(f"{slices:5} slices  {name:11} {wall:6.2f} s  CPU {cpu:6.2f} s  {peak:5.0f} MiB  {ratios}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        run_one(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
    else:
        for count in sys.argv[1:] or ["300", "3000"]:
            compare(int(count))
