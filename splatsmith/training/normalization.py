"""The normalised space, which makes training independent of a scene's units and origin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.cameras import Camera
from ..core.gaussians import Gaussians
from ..core.morton import compute_morton_keys

_MORTON_BITS = 10


@dataclass(frozen=True)
class NormalizedSpace:
    """normalised = (world − origin) / unit_length."""

    origin: np.ndarray  # (3,) float64
    unit_length: float

    @classmethod
    def fit_to_cameras(cls, cameras: Sequence[Camera], points: np.ndarray) -> "NormalizedSpace":
        """Centre on the median of `points` (N, 3); the unit is their median camera distance."""
        sample = points[:: max(1, len(points) // 2000)].astype(float)
        centers = np.array([camera.center for camera in cameras[:: max(1, len(cameras) // 50)]])
        unit_length = np.median(np.linalg.norm(sample[:, None] - centers, axis=2))
        return cls(np.median(sample, axis=0), float(unit_length) or 1.0)

    @classmethod
    def fit_to_points(cls, points: np.ndarray) -> "NormalizedSpace":
        """Centre on the median of `points` (N, 3); the unit is their median distance from it."""
        sample = points[:: max(1, len(points) // 2000)].astype(float)
        origin = np.median(sample, axis=0)
        return cls(origin, float(np.median(np.linalg.norm(sample - origin, axis=1))) or 1.0)

    def normalize_points(self, points: np.ndarray) -> np.ndarray:
        normalized: np.ndarray = ((points - self.origin) / self.unit_length).astype(np.float32)
        return normalized

    def normalize_camera(self, camera: Camera) -> Camera:
        pose = camera.world_to_camera.copy()
        pose[:3, 3] = (pose[:3, 3] + camera.rotation @ self.origin) / self.unit_length
        return replace(camera, world_to_camera=pose)

    def restore_world_camera(self, camera: Camera) -> Camera:
        return NormalizedSpace(
            -self.origin / self.unit_length, 1 / self.unit_length
        ).normalize_camera(camera)

    def normalize_gaussians(self, splats: Gaussians) -> Gaussians:
        return replace(
            splats,
            means=self.normalize_points(splats.means),
            scales=splats.scales / self.unit_length,
        )

    def restore_world_gaussians(self, splats: Gaussians) -> Gaussians:
        means = (splats.means.astype(float) * self.unit_length + self.origin).astype(np.float32)
        return replace(splats, means=means, scales=splats.scales * self.unit_length)


def compute_morton_order(points: np.ndarray) -> np.ndarray:
    """Return the indices (N,) that sort `points` (N, 3), in normalised space, in Morton order.

    A frustum then contains long contiguous runs of splats, and the kernels skip the other runs.
    """
    # Contract space to (−1, 1)³, so that a distant background does not coarsen the central cells.
    points = np.nan_to_num(points)
    contracted = points / (1 + np.abs(points).max(axis=1, keepdims=True))
    cells = np.clip((contracted + 1) * 2 ** (_MORTON_BITS - 1), 0, 2**_MORTON_BITS - 1).astype(int)
    keys = compute_morton_keys(np.ascontiguousarray(cells.T))
    return np.argsort(keys, kind="stable")
