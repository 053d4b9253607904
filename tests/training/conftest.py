import numpy as np
import pytest
from PIL import Image

from eda_cli.tasks.bfc.physics import head_labels, head_scan
from eda_cli.tasks.mar.physics.cases import pelvis_slice
from eda_cli.tasks.shadow.scenes import as_pixels, paving
from tests.phantoms import CT_AFFINE, save


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three clean subjects for each task."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "shadow").mkdir()
    for number in range(3):
        rng = np.random.default_rng(number)
        save(folder / f"bfc/{number}.nii", head_scan(rng, (32, 32, 32)).numpy())
        save(folder / f"bfc/labels/{number}.nii", head_labels(rng, (32, 32, 32)).numpy())
        save(folder / f"mar/{number}.nii", pelvis_slice(rng, 64).T[..., None].numpy(), CT_AFFINE * [3, 3, 1, 1])
        Image.fromarray(as_pixels(paving(rng, (150, 150)))).save(folder / f"shadow/{number}.png")
    return folder
