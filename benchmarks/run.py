"""Runs eda beside its peers, and prints time, peak memory and error, each also as a ratio to the first row."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from measuring import EDA, HERE, Contender, measure, script

OUT = "out.nii.gz"


class Benchmark:
    def __init__(self, options, work):
        self.options, self.work = options, work

    def input(self, name):
        folder = self.work / name
        if not folder.exists():
            partial = Path(tempfile.mkdtemp(dir=self.work))
            subprocess.run(script("inputs.py", name, partial), check=True)
            partial.rename(folder)
        return folder

    def compare(self, title, contenders, task=None, truth=None):
        first = None
        for contender in contenders:
            found = measure(contender, self.work / "scratch", task, truth)
            first = first or found
            cells = [f"{found.seconds:.3g} ({found.seconds / first.seconds:.2f}×)"]
            cells.append(f"{found.megabytes:.0f} ({found.megabytes / first.megabytes:.1f}×)")
            cells.append(f"{found.error:.3g} ({found.error / first.error:.1f}×)" if found.error and first.error else "")
            print("|", " | ".join([title if found is first else "", contender.name, *cells]), "|", flush=True)

    def n4_peers(self, scan, mask=None, with_ants=True):
        peers = [Contender("SimpleITK N4", script("peers/simpleitk_n4.py", scan, OUT), OUT)]
        if self.options.n4ax_python:
            peers.append(Contender("n4ax", [self.options.n4ax_python, HERE / "peers/jax_n4.py", scan, OUT], OUT))
        if self.options.ants and with_ants:
            ants = [self.options.ants, "-d", "3", "-i", scan, "-o", OUT]
            peers.append(Contender("ANTs N4", ants, OUT))
            peers += [Contender("ANTs N4, masked", [*ants, "-x", mask], OUT)] if mask else []
        return peers

    def bfc(self):
        for name, title in (("epi", "64³ EPI"), ("head", "1 mm head"), ("fine-head", "0.5 mm head")):
            folder = self.input(name)
            scan = folder / "input.nii.gz"
            peers = self.n4_peers(scan, folder / "mask.nii.gz", with_ants=name != "fine-head")
            self.compare(
                title, [*ours("bfc", scan, OUT), in_float32("bfc", scan), *peers], "bfc", folder / "truth.nii.gz"
            )
        for scan in self.options.scan:
            self.compare("your scan", [*ours("bfc", scan, OUT), in_float32("bfc", scan), *self.n4_peers(scan)])
        self.compare("300 volumes of 64³", ours("bfc", self.input("series") / "input.nii.gz", OUT))

    def loop(self):
        socket = self.work / "eda.sock"
        with subprocess.Popen([EDA, "serve", "--socket", socket, "--workers", "1"], stderr=subprocess.PIPE) as server:
            try:
                server.stderr.readline()  # it is ready
                for name, title in (("epi", "64³ EPI"), ("head", "1 mm head")):
                    scan = self.input(name) / "input.nii.gz"
                    cold = ours("bfc", scan, OUT)[0]
                    served = Contender("eda, with a server", ["env", f"EDA_SERVER={socket}", *cold.command])
                    self.compare(title, [cold, served, *self.n4_peers(scan, with_ants=False)])
            finally:
                server.terminate()

    def batch(self):
        for name, title, count in (("50-heads", "50 heads, each", 50), ("500-files", "500 EPIs, each", 500)):
            folder = self.input(name)
            command = [EDA, "bfc", folder, "-o", "out", "--quiet"]
            contenders = [Contender("eda", command, items=count)]
            if count == 50:
                contenders.append(Contender("eda --report", [*command, "--report", "r.html"], items=count))
            self.compare(title, contenders + self.n4_peers(folder / "0.nii.gz"))

    def mar(self):
        one, twenty = self.input("ct-slice"), self.input("ct-20") / "input.nii.gz"
        contenders = [Contender("eda, API, warm", script("warm.py", "mar", twenty), times_itself=True, items=20)]
        exact = script("warm.py", "mar", twenty, "float32")
        contenders.append(Contender("eda, API, warm, float32", exact, times_itself=True, items=20))
        quick = script("warm.py", "nmar", one / "input.nii.gz")
        contenders.append(Contender("NMAR in torch, ours", quick, times_itself=True))
        self.compare("512² with metal, a slice", contenders + sinogram_peers(one, times_itself=True))
        contenders = ours("mar", one / "input.nii.gz", OUT)[:1] + sinogram_peers(one, times_itself=False)
        self.compare("one slice, whole process", contenders, "mar", one / "truth.nii.gz")
        self.compare("1,000 slices, 100 with metal", ours("mar", self.input("ct-1000") / "input.nii.gz", OUT)[:1])
        for count in (300, 3000):
            series = self.input(f"dicom-{count}") / "input"
            info = Contender("eda info", [EDA, "info", series])
            self.compare(f"{count:,} DICOM slices, a tenth with metal", [ours("mar", series, "out")[0], info])

    def shadow(self):
        for megapixels in (0.3, 12, 50):
            photo = self.input(f"photo-{megapixels}") / "input.jpg"
            copy = Contender("import torch, copy the JPEG", script("peers/jpeg_copy.py", photo, "out.jpg"), "out.jpg")
            contenders = [*ours("shadow", photo, "out.jpg"), copy]
            self.compare(f"{megapixels} megapixels", contenders, "shadow", photo.with_name("truth.jpg"))

    def tools(self):
        clean, head = self.input("ct-slice") / "truth.nii.gz", self.input("head")
        pair = Contender("eda, API, warm", script("warm.py", "metal-pair", clean), times_itself=True)
        peer = Contender("scikit-image radon, iradon", script("warm.py", "radon", clean), times_itself=True)
        self.compare("simulating a 512² metal pair", [pair, peer])
        commands = {
            "simulate": ["simulate", "bfc", head / "truth.nii.gz", "-o", "cases"],
            "evaluate": ["evaluate", "bfc", head / "input.nii.gz", "--truth", head / "truth.nii.gz"],
            "info": ["info", head / "input.nii.gz"],
            "--help": ["--help"],
        }
        self.compare("1 mm head", [Contender(f"eda {name}", [EDA, *words]) for name, words in commands.items()])
        step = Contender("eda, API, warm", script("warm.py", "train", self.input("clean-photos")), times_itself=True)
        self.compare("a shadow training step", [step])


def ours(task, path, output):
    whole = Contender("eda", [EDA, task, path, "-o", output, "--quiet"], output)
    return [whole, Contender("eda, API, warm", script("warm.py", task, path), times_itself=True)]


def in_float32(task, path):
    return Contender("eda, float32", [EDA, task, path, "-o", OUT, "--quiet", "--precision", "float32"], OUT)


def sinogram_peers(folder, times_itself):
    files = [folder / "input.nii.gz", folder / "mask.nii.gz", OUT]
    methods = {"linear interpolation": "li", "NMAR": "nmar"}
    return [
        Contender(name, script("peers/sinogram_mar.py", m, *files), OUT, times_itself) for name, m in methods.items()
    ]


def main():
    def absolute(text):
        return Path(text).absolute()

    groups = ["bfc", "loop", "batch", "mar", "shadow", "tools"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=groups)
    parser.add_argument("--ants", type=absolute, default=shutil.which("N4BiasFieldCorrection"), help="that program")
    parser.add_argument("--n4ax-python", type=absolute, help="a Python that has n4ax and nibabel")
    parser.add_argument("--scan", type=absolute, action="append", default=[], help="also time bfc on this NIfTI file")
    parser.add_argument("--keep", type=absolute, help="a folder that keeps the inputs for the next run")
    options = parser.parse_args()
    for name, found in (("ANTs (--ants)", options.ants), ("n4ax (--n4ax-python)", options.n4ax_python)):
        if not found:
            print(f"{name} was not found, and is left out.")
    print("| input | program | seconds | peak MB | error |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        work = options.keep or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        for group in options.only or groups:
            getattr(Benchmark(options, work), group)()


if __name__ == "__main__":
    main()
