"""Pinhole cameras, and views: images with their cameras."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Camera:
    """Looks along +z with y down; u = fx·x/z + cx, and a pixel's centre is its index + 0.5."""

    world_to_camera: np.ndarray  # (4, 4) float64, rigid
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @classmethod
    def create_look_at(
        cls,
        eye: ArrayLike,
        target: ArrayLike,
        up: ArrayLike,
        focal_length: float,
        width: int,
        height: int,
    ) -> "Camera":
        eye = np.asarray(eye, float)
        forward = np.asarray(target, float) - eye
        right = np.cross(forward, np.asarray(up, float))
        axes = np.array([right, np.cross(forward, right), forward])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = axes, -axes @ eye
        return cls(pose, focal_length, focal_length, width / 2, height / 2, width, height)

    @property
    def rotation(self) -> np.ndarray:
        """World to camera (3, 3). The rows are the camera's right, down and forward axes."""
        return self.world_to_camera[:3, :3]

    @property
    def center(self) -> np.ndarray:
        """The camera's position (3,) in world space."""
        position: np.ndarray = -self.rotation.T @ self.world_to_camera[:3, 3]
        return position

    def resize_viewport(self, width: int, height: int) -> "Camera":
        """Return a camera with the same frustum and a resolution of `width` × `height`."""
        x_scale, y_scale = width / self.width, height / self.height
        fx, fy, cx, cy = self.fx * x_scale, self.fy * y_scale, self.cx * x_scale, self.cy * y_scale
        return replace(self, fx=fx, fy=fy, cx=cx, cy=cy, width=width, height=height)

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel coordinates (N, 2) and depths (N,) of world-space `points` (N, 3)."""
        local = points @ self.rotation.T + self.world_to_camera[:3, 3]
        depths = local[:, 2]
        with np.errstate(divide="ignore", invalid="ignore"):
            return local[:, :2] / depths[:, None] * (self.fx, self.fy) + (self.cx, self.cy), depths

    def is_in_frustum(self, points: np.ndarray) -> np.ndarray:
        """Return which world-space `points` (N, 3) are in front of the camera and in its image."""
        pixels, depths = self.project_points(points)
        return (depths > 0) & ((pixels >= 0) & (pixels < (self.width, self.height))).all(axis=1)


@dataclass(frozen=True, eq=False)
class View:
    """An undistorted image, and a pinhole camera of the same resolution."""

    name: str
    camera: Camera
    pixels: np.ndarray  # (H, W, 4) uint8, contiguous; sRGB multiplied by alpha, then alpha
    has_alpha: bool = False  # Whether alpha is supervised. If not, it is 255 throughout.
    mask: np.ndarray | None = None  # (H, W) uint8, contiguous; pixels at 0 are ignored
