"""The choices that fix a model's diffusion process."""

from dataclasses import dataclass

from torch import Tensor

from eda_cli.diffusion.denoiser import Prediction
from eda_cli.diffusion.schedule import Schedule, paper_sigma, unit_sigma


@dataclass(frozen=True)
class Process:
    eta: float
    prediction: Prediction = "clean"
    calibrated: bool = True
    """Whether x_T holds all of the degradation, as an input does. In the paper it holds 73% at η = 10."""

    def __post_init__(self) -> None:
        if self.eta < 0 or self.prediction not in ("clean", "noise"):
            raise ValueError(f"eta must be 0 or more and prediction 'clean' or 'noise', got {self}")

    @property
    def schedule(self) -> Schedule:
        return Schedule(unit_sigma if self.calibrated else paper_sigma)

    def difference_basis(self, clean: Tensor, degraded: Tensor) -> Tensor:
        """The sample-dependent basis of sections E.3 and E.4: one element, the degradation itself."""
        gain = (self.eta + 1) / self.eta if self.calibrated and self.eta > 0 else 1
        return gain * (degraded - clean)[:, None]
