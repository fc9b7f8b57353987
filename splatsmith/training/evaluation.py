"""PSNR and SSIM of splats against views."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..core.cameras import View
from ..core.gaussians import Gaussians
from ..raster.devices import select_device
from ..raster.model import BLACK, WHITE, SplatModel

BACKGROUNDS = (BLACK, WHITE)


class QualityScore(NamedTuple):
    """Means over views. `psnr` and `ssim` are each the lower of those over the two BACKGROUNDS."""

    psnr: float
    ssim: float
    psnr_over_black: float
    psnr_over_white: float

    @classmethod
    def create_from_view_scores(cls, view_scores: np.ndarray) -> Self:
        """Reduce the result of `evaluate_views`."""
        means = view_scores.mean(axis=0)
        return cls(*means.min(axis=0).tolist(), *means[:, 0].tolist())


def compute_psnr(mean_squared_error: float) -> float:
    return -10 * math.log10(max(mean_squared_error, 1e-10))


def evaluate_views(model: SplatModel, views: Sequence[View]) -> np.ndarray:
    """Return PSNR and SSIM (views, BACKGROUNDS, 2). No parameter is fitted to `views`."""
    metric_pairs = ([model.evaluate_view(view, color) for color in BACKGROUNDS] for view in views)
    return np.array(
        [
            [(compute_psnr(metrics.l2_error), metrics.ssim) for metrics in pair]
            for pair in metric_pairs
        ]
    )


def evaluate_gaussians(
    gaussians: Gaussians, views: Sequence[View], device_name: str = "auto"
) -> QualityScore:
    model = select_device(device_name).model_class.create_from_gaussians(gaussians)
    return QualityScore.create_from_view_scores(evaluate_views(model, views))
