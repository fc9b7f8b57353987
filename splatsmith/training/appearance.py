"""Compensation of exposure and white balance that vary between photos."""

from collections.abc import Sequence

import numpy as np
from pykdtree.kdtree import KDTree

from ..core.cameras import Camera
from ..raster.model import LossMetrics

_LEARNING_RATE = 0.5
_COLOR_EPSILON = 0.01
_NEIGHBOR_COUNT = 4
_LOG_GAIN_THRESHOLD = 0.04  # A smaller log gain reflects reconstruction error, not exposure.


class ExposureModel:
    """An RGB gain for each view, which multiplies the splats' colours.

    The geometric mean of the gains is 1, so the splats have the average exposure. The component
    that a view shares with its nearest neighbours is indistinguishable from view-dependent colour,
    and is left to the spherical harmonics.
    """

    def __init__(self, cameras: Sequence[Camera]) -> None:
        """`cameras` are in normalised space."""
        self.log_gains = np.zeros((len(cameras), 3))
        poses = np.array([[*camera.center, *camera.rotation[2]] for camera in cameras])
        nearest_indices = KDTree(poses).query(poses, k=min(_NEIGHBOR_COUNT + 1, len(cameras)))[1]
        self._neighbor_indices = nearest_indices.reshape(len(cameras), -1)[:, 1:]

    def _get_thresholded_log_gain(self, view_index: int) -> np.ndarray:
        """Return the log gain (3,) after shrinkage, which is 0 below _LOG_GAIN_THRESHOLD."""
        log_gain = self.log_gains[view_index]
        thresholded: np.ndarray = log_gain * max(
            0, 1 - _LOG_GAIN_THRESHOLD**2 / (np.square(log_gain).max() + 1e-20)
        )
        return thresholded

    def get_gain(self, view_index: int) -> tuple[float, float, float]:
        red, green, blue = np.exp(self._get_thresholded_log_gain(view_index)).tolist()
        return red, green, blue

    def update_gain(self, view_index: int, metrics: LossMetrics) -> None:
        """Move the view's gain toward equal rendered and target mean colours."""
        target_log_gain = self._get_thresholded_log_gain(view_index) + np.log(
            (metrics.target_mean_color + _COLOR_EPSILON)
            / (metrics.rendered_mean_color + _COLOR_EPSILON)
        )
        self.log_gains[view_index] += _LEARNING_RATE * (
            target_log_gain - self.log_gains[view_index]
        )

    def normalize_gains(self) -> None:
        """Subtract the mean log gain and its regression on the neighbours. Call once per epoch."""
        self.log_gains -= self.log_gains.mean(axis=0)
        if self._neighbor_indices.size:
            neighbor_means = self.log_gains[self._neighbor_indices].mean(axis=1)
            slope = np.vdot(self.log_gains, neighbor_means) / (
                np.vdot(neighbor_means, neighbor_means) + 1e-20
            )
            self.log_gains -= np.clip(slope, 0, 1) * neighbor_means
