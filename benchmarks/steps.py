"""Validation error by sampler steps, on held-out subjects. Usage: steps.py TASK DATA [--subjects CSV] [--model DIR]"""

import argparse
from dataclasses import replace
from pathlib import Path

from eda_cli.settings import Settings
from eda_cli.tasks import TASKS
from eda_cli.training.batches import validation_batches
from eda_cli.training.data import load_items, split_by_subject
from eda_cli.training.loop import validation_error

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task", choices=TASKS)
parser.add_argument("data", type=Path)
parser.add_argument("--subjects", type=Path)
parser.add_argument("--model", type=Path)
parser.add_argument("--steps", type=int, nargs="+", default=[1, 2, 3, 4, 5, 8])
options = parser.parse_args()

task = TASKS[options.task]
recipe = task.recipe()
objective = task.objective(recipe)
items = load_items(options.data, objective, None, options.subjects)
_, held_out = split_by_subject(items, recipe.training.validation_share)
if options.task == "bfc":  # only label maps give an exact truth
    held_out = tuple(item for item in held_out if item.is_labels)
with task.running(Settings(model=options.model)) as model:
    batches = validation_batches(objective, held_out, model)
    for steps in options.steps:
        error = validation_error(replace(model, steps=steps), objective, batches, objective.mirrors)
        print(f"{steps} steps: {error:.2f} {objective.error_unit}", flush=True)
