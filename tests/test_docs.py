"""Runs the `sh` and `python` blocks of the manual. Blocks that need another machine are marked `text`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import BIN

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ENVIRONMENT = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "EXAMPLES": str(ROOT / "examples")}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    subprocess.run([sys.executable, ROOT / "examples/make_samples.py"], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_commands_work(page, samples, tmp_path):
    folder = shutil.copytree(samples, tmp_path / "work")
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=False)
        assert result.returncode == 0, code + result.stderr


def test_links_lead_somewhere():
    pages = [*PAGES, *ROOT.glob("*.md"), *ROOT.glob("models/*/card.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_list_of_commands_is_current():
    listed = subprocess.check_output([sys.executable, ROOT / "scripts/list_commands.py"], text=True)
    assert "`--metal-mask PATH`" in listed
    assert listed == (ROOT / "docs/commands.md").read_text("utf-8"), "run scripts/list_commands.py > docs/commands.md"


@pytest.mark.parametrize("call", ["--help", "bfc --help", "train --help"])
def test_help_shows_whole_summaries_and_no_python_types(eda, call):
    shown = eda(*call.split()).out.partition("\n")[2]
    assert shown and not re.search(r"\.\.\.$|<\w+.*>", shown, re.MULTILINE)
