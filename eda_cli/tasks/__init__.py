"""The one table of tasks. Each has a folder that holds all that is particular to it."""

from eda_cli.errors import EdaError
from eda_cli.tasks.bfc import BiasTask
from eda_cli.tasks.mar import MetalTask
from eda_cli.tasks.shadow import ShadowTask
from eda_cli.tasks.task import Task

TASKS: dict[str, Task] = {
    "bfc": BiasTask(),
    "mar": MetalTask(),
    "shadow": ShadowTask(),
}


def task_named(name: str) -> Task:
    """Refuses a name that is not in the table."""
    if name not in TASKS:
        raise EdaError(f"the task must be one of {', '.join(TASKS)}, got {name!r}")
    return TASKS[name]
