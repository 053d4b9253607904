from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from eda_cli.diffusion.process import Process
from eda_cli.errors import EdaError
from eda_cli.runtime.model import Model
from eda_cli.tasks import TASKS
from eda_cli.tasks.shadow import examples
from eda_cli.tasks.shadow.estimate import JUDGE_FOLDER
from eda_cli.tasks.shadow.network import Judge
from eda_cli.tasks.shadow.physics import Dice, miscoloured
from eda_cli.tasks.shadow.scenes import as_pixels, paving
from eda_cli.tasks.shadow.shapes import rough_mask
from eda_cli.tasks.shadow.skin import draw_skin
from eda_cli.tasks.shadow.training import ShadowObjective
from eda_cli.training.objective import Item
from eda_cli.training.train import train

MODEL = Model(Judge(8, 64), Process(10), 2)
GROUND = paving(np.random.default_rng(0), (150, 150))


def batch_of(items, **options):
    objective = ShadowObjective(replace(TASKS["shadow"].recipe(None), examples=options))
    rng, items = np.random.default_rng(0), tuple(objective.prepare(item, None) for item in items)
    return objective.views(rng, [objective.example(rng, items, MODEL) for _ in range(24)], MODEL)


def label(batch, name):
    return batch["clean"][:, 3 + MODEL.network.labels.index(name)]


def test_marks_on_shadow_free_skin_are_to_be_kept():
    batch = batch_of([Item("a", "a", GROUND)], skin_share=1, mask_share=0, shadow_free_share=1)
    assert torch.equal(batch["clean"][:, :3], batch["degraded"][:, :3])
    assert not label(batch, "shadow").any()
    assert label(batch, "skin").mean() > 0.6 and batch["skin_marks"].mean() > 0.05


@pytest.mark.parametrize("shares", [{"skin_share": 1}, {"skin_share": 0, "document_share": 1}, {"skin_share": 0}])
def test_the_shadow_label_lies_where_the_light_was_taken(shares):
    batch = batch_of([Item("a", "a", GROUND)], **shares)
    drop, shadow = (batch["clean"] - batch["degraded"])[:, :3].mean(1), label(batch, "shadow")
    assert drop[shadow == 1].mean() > 0.08 > 4 * drop[shadow == 0].mean()


def test_flesh_colour_teaches_nothing_until_photos_of_skin_are_set_apart(monkeypatch):
    monkeypatch.setattr(examples, "chance", lambda rng, probability: False)  # no bare walls
    flesh = draw_skin(np.random.default_rng(0), (150, 150), 0.4)
    unsorted, portrait = Item("a", "a", flesh), Item("skin/b", "b", flesh)
    assert (label(batch_of([unsorted], skin_share=0), "skin") < 0).float().mean() > 0.2
    assert not label(batch_of([unsorted] * 200 + [portrait], skin_share=0), "skin").any()


def test_nothing_in_a_portrait_is_taught_not_to_be_skin():
    rng, photo = np.random.default_rng(0), torch.full((3, 150, 150), 20, dtype=torch.uint8)
    portrait = examples.Portrait("skin/a", "a", photo)
    scenes = [examples.Studio(rng, (portrait,), 64).ground(portrait, False) for _ in range(20)]
    assert sum(bool((scene.skin == examples.UNKNOWN).all()) for scene in scenes) > 13


def test_a_photo_and_its_truth_are_miscoloured_alike():
    photos = GROUND.expand(40, -1, -1, -1)
    first, second = miscoloured(Dice(np.random.default_rng(0), 40), 0.5, photos, photos)
    assert torch.equal(first, second)
    assert 10 < (first == photos).flatten(1).all(1).sum() < 30
    assert (first.std(1).amax((1, 2)) < 1e-3).any()


def test_real_pairs_are_not_relit():
    batch = batch_of([Item("a", "a", GROUND, GROUND / 2)], skin_share=0)
    assert torch.allclose(batch["clean"][:, :3] / 2, batch["degraded"][:, :3], atol=0.01)
    assert not batch["condition"][:, :2].any()


def test_rough_masks_are_too_small_and_too_large():
    rng, matte = np.random.default_rng(0), (torch.arange(256) < 128).float().expand(256, -1)
    widths = [rough_mask(rng, matte).sum() / 256 for _ in range(30)]
    assert min(widths) < 120 and max(widths) > 140


def test_the_judge_learns_from_its_bundled_recipe(tmp_path):
    for number in range(3):
        Image.fromarray(as_pixels(paving(np.random.default_rng(number), (64, 64)))).save(tmp_path / f"{number}.png")
    recipe = TASKS["shadow"].recipe(JUDGE_FOLDER / "recipe.toml")
    settings = replace(recipe.training, steps=10, batch=2, validation_examples=4)
    run = train(ShadowObjective(replace(recipe, training=settings)), tmp_path, tmp_path / "out", device="cpu")
    assert run.validations[-1][1] < 0.95 * run.validations[0][1]
    with pytest.raises(EdaError, match="belong together"):
        ShadowObjective(replace(recipe, training=replace(settings, loss="clean")))
