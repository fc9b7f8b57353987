"""Rendered images of the original splats (the teacher), which replace photos in distillation."""

from collections.abc import Sequence

import numpy as np

from ..core.cameras import Camera, View
from ..raster.model import SplatModel
from ..training.normalization import NormalizedSpace


def quantize_to_uint8(image: np.ndarray) -> np.ndarray:
    pixels: np.ndarray = (np.minimum(image, 1) * 255 + 0.5).astype(np.uint8)
    return pixels


class TeacherViews(Sequence[View]):
    """A lazy sequence of RGBA views: each is rendered on first access, and cached."""

    def __init__(
        self, teacher_model: SplatModel, cameras: Sequence[Camera], space: NormalizedSpace
    ) -> None:
        """`teacher_model` and `cameras` are in `space`; the views are in world space."""
        self.cameras = [space.restore_world_camera(camera) for camera in cameras]
        self._teacher_model, self._normalized_cameras = teacher_model, cameras
        self._view_cache: dict[int, View] = {}

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: int) -> View:  # type: ignore[override]
        if index not in self._view_cache:
            pixels = quantize_to_uint8(
                self._teacher_model.render_image(self._normalized_cameras[index])
            )
            self._view_cache[index] = View(
                f"view {index + 1}", self.cameras[index], pixels, has_alpha=True
            )
        return self._view_cache[index]
