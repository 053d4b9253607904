import ast
import subprocess
import sys
from pathlib import Path

import eda_cli

PACKAGE = Path(eda_cli.__file__).parent
LAYERS = [
    "version errors image geometry settings catalog",
    "diffusion networks",
    "io",
    "tasks simulation provenance",
    "jobs",
    "restore",
    "batch report training evaluation",
    "cli",
]
ORDER = " ".join(LAYERS).split()


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def imports_by_part():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if part != "__init__":
            yield from ((part, names) for names in imports_of(path))


def test_imports_flow_one_way():
    own = {(part, names[1]) for part, names in imports_by_part() if names[0] == "eda_cli"}
    assert own
    assert [(part, used) for part, used in own if ORDER.index(used) > ORDER.index(part)] == []


def test_only_the_command_line_uses_typer_and_rich():
    assert {part for part, names in imports_by_part() if names[0] in ("typer", "rich")} == {"cli"}


def test_files_and_planning_need_no_torch_and_training_no_simpleitk():
    script = """import sys, eda_cli.batch.run, eda_cli.io.dicom
assert "torch" not in sys.modules
import eda_cli.training.train
assert not {"SimpleITK", "cv2"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
