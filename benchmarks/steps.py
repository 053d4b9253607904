"""Validation error by sampler steps, on held-out subjects. Usage: steps.py TASK DATA [--subjects CSV] [--model DIR]"""

import argparse
from dataclasses import replace
from pathlib import Path

from eda_cli.settings import TASKS, Settings
from eda_cli.tasks import bfc, mar
from eda_cli.tasks.engine import running
from eda_cli.tasks.model import UNMIRRORED
from eda_cli.training.batches import validation_batches
from eda_cli.training.data import load_items, split_by_subject
from eda_cli.training.loop import validation_error
from eda_cli.training.recipe import read_recipe
from eda_cli.training.train import OBJECTIVES

MIRRORS = {"bfc": bfc.MIRRORS, "mar": mar.MIRRORS, "shadow": UNMIRRORED}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task", choices=TASKS)
parser.add_argument("data", type=Path)
parser.add_argument("--subjects", type=Path)
parser.add_argument("--model", type=Path)
parser.add_argument("--steps", type=int, nargs="+", default=[1, 2, 3, 5, 8])
options = parser.parse_args()

recipe = read_recipe(options.task)
objective = OBJECTIVES[options.task](recipe)
items = load_items(options.data, objective, None, options.subjects)
_, held_out = split_by_subject(items, recipe.training.validation_share)
if options.task == "bfc":  # only label maps give an exact truth
    held_out = tuple(item for item in held_out if item.is_labels)
with running(options.task, Settings(model=options.model)) as model:
    batches = validation_batches(objective, held_out, model)
    for steps in options.steps:
        error = validation_error(replace(model, steps=steps), objective, batches, MIRRORS[options.task])
        print(f"{steps} steps: {error:.2f} {objective.error_unit}", flush=True)
