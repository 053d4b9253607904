"""The rules of docs/architecture.md, in its order."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import eda_cli
from eda_cli.tasks import TASKS

PACKAGE = Path(eda_cli.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
LAYERS, SCAN_PATH = (PAGE.split(f"## {heading}")[1].split("\n## ")[0] for heading in ("Layers", "The path of one scan"))
ORDER = [
    part for row in LAYERS.splitlines() if row.startswith("| `") for part in re.findall(r"`(\w+)`", row.split("|")[1])
]
MODULES = {path: path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")}
del MODULES[PACKAGE / "__init__.py"]


def imports():
    """(the importing module, the imported name), each as its parts."""
    for path, module in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}".split(".")) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((module, alias.name.split(".")) for alias in node.names)


def test_the_page_lists_every_part_and_names_real_modules():
    assert sorted(ORDER) == sorted({module[0] for module in MODULES.values()})
    named = re.findall(r"`(\w+/[\w/]+)`", SCAN_PATH)
    assert named
    assert [name for name in named if tuple(name.split("/")) not in MODULES.values()] == []


def test_imports_flow_one_way():
    own = {(module[0], names[1]) for module, names in imports() if names[0] == "eda_cli"}
    assert own
    assert [(part, used) for part, used in own if ORDER.index(used) > ORDER.index(part)] == []


def test_no_task_imports_another():
    among_tasks = {
        (module[1], names[2])
        for module, names in imports()
        if module[0] == "tasks" and module[1] != "__init__" and names[:2] == ["eda_cli", "tasks"] and names[2] in TASKS
    }
    assert among_tasks == {(name, name) for name in TASKS}


def test_the_core_names_no_task():
    word = re.compile(rf"(?<![a-z])({'|'.join(TASKS)})(?![a-z])", re.IGNORECASE)
    core = [path for path, module in MODULES.items() if module[0] not in ("tasks", "api", "cli")]
    assert [path for path in core if word.search(path.read_text(encoding="utf-8"))] == []


def test_only_the_command_line_uses_typer_and_rich():
    assert {module[0] for module, names in imports() if names[0] in ("typer", "rich")} == {"cli"}


@pytest.mark.parametrize(
    ("work", "unwanted"),
    [
        ("from eda_cli.cli.main import main; main(['--help']); main(['bfc', '--help'])", {"numpy", "torch"}),
        ("import eda_cli.api, eda_cli.io.dicom, eda_cli.jobs.report, eda_cli.tasks.bfc.guides", {"torch"}),
        (
            "import eda_cli.training.train; from eda_cli.tasks import TASKS; "
            "[task.objective(task.recipe()) for task in TASKS.values()]",
            {"SimpleITK", "cv2"},
        ),
    ],
    ids=["help", "planning", "training"],
)
def test_heavy_libraries_load_only_where_they_are_needed(work, unwanted):
    script = f"import sys; {work}; assert not {unwanted} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
