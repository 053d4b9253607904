"""What a polychromatic beam measures, and the water correction that scanners apply to it."""

import numpy as np
import torch
from torch import Tensor

KEV = torch.tensor([30, 40, 50, 60, 70, 80, 100, 120.0])
BIN_WIDTHS = torch.tensor([10, 10, 10, 10, 10, 15, 20, 25.0])
REFERENCE_BIN = 4  # HU are read as attenuation at 70 keV
MASS_ATTENUATION = {  # cm²/g at KEV, after the NIST tables
    "water": torch.tensor([0.3756, 0.2683, 0.2269, 0.2059, 0.1929, 0.1837, 0.1707, 0.1614]),
    "bone": torch.tensor([1.331, 0.6655, 0.4242, 0.3148, 0.2571, 0.2229, 0.1855, 0.1656]),
    "titanium": torch.tensor([4.972, 2.214, 1.213, 0.7661, 0.5362, 0.4052, 0.2721, 0.2085]),
    "steel": torch.tensor([8.176, 3.629, 1.958, 1.205, 0.8164, 0.5952, 0.3717, 0.2688]),
    "amalgam": torch.tensor([36.68, 17.19, 9.444, 5.766, 3.80, 2.651, 1.470, 0.930]),
}
DENSITY = {"titanium": 4.5, "steel": 8.0, "amalgam": 10.0}  # g/cm³
WATER_PER_MM = float(MASS_ATTENUATION["water"][REFERENCE_BIN]) / 10


def tube_spectrum(peak_kv: float, filter_g_per_cm2: float) -> Tensor:
    """The share of the signal in each bin: Kramers' law behind a light filter, on a detector that sums energy."""
    energy = (peak_kv - KEV).clamp(min=0) * BIN_WIDTHS * (-filter_g_per_cm2 * MASS_ATTENUATION["bone"]).exp()
    return energy / energy.sum()


def relative_attenuation(tissue: str) -> Tensor:
    return MASS_ATTENUATION[tissue] / MASS_ATTENUATION[tissue][REFERENCE_BIN]


def transmission(spectrum: Tensor, optical_depth: Tensor) -> Tensor:
    """Beer–Lambert over the spectrum. `optical_depth` is (..., energy)."""
    return (-optical_depth.clamp(max=60)).exp() @ spectrum


def water_corrected(spectrum: Tensor, transmitted: Tensor) -> Tensor:
    """The optical depth, at the reference energy, of the water that would transmit as much."""
    depth = torch.linspace(-2, 30, 641)
    measured = -transmission(spectrum, depth[:, None] * relative_attenuation("water")).log()
    return torch.from_numpy(np.interp(-transmitted.log(), measured, depth)).float()
