import numpy as np
import pytest
from PIL import Image

from eda_cli.simulation import phantoms
from tests.phantoms import CT_AFFINE, save


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three clean subjects for each task."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "shadow").mkdir()
    for number in range(3):
        rng = np.random.default_rng(number)
        save(folder / f"bfc/{number}.nii", phantoms.head_scan(rng, (32, 32, 32)).numpy())
        save(folder / f"bfc/labels/{number}.nii", phantoms.head_labels(rng, (32, 32, 32)).numpy())
        save(
            folder / f"mar/{number}.nii", phantoms.pelvis_slice(rng, 64).T[..., None].numpy(), CT_AFFINE * [3, 3, 1, 1]
        )
        Image.fromarray(phantoms.as_pixels(phantoms.paving(rng, (150, 150)))).save(folder / f"shadow/{number}.png")
    return folder
