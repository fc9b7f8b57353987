"""Camera sampling for distillation: around an object, inside an interior, or along a shot."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..core.cameras import Camera
from ..core.gaussians import Gaussians
from ..core.harmonics import convert_rgb_to_sh_dc
from ..core.rotations import convert_quats_to_matrices
from ..raster.model import SplatModel

_SAMPLE_POINT_COUNT = 50_000
_PROBE_VIEW_COUNT = 24
_PROBE_IMAGE_SIZE = 96
_CANDIDATE_VIEW_COUNT = 160
_INTERIOR_LOG_SIZE_MARGIN = math.log(2)  # An interior's splats are half the size from inside.
_LOG_SIZE_RANGE = 12.0


def _sample_sphere_directions(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return unit vectors (N, 3) on a randomly rotated Fibonacci lattice, in random order."""
    heights = (np.arange(sample_count) + 0.5) * 2 / sample_count - 1
    azimuths = np.arange(sample_count) * 2.399963  # The golden angle.
    radii = np.sqrt(1 - heights**2)
    lattice = np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])
    directions: np.ndarray = rng.permutation(lattice) @ convert_quats_to_matrices(
        rng.normal(size=4)
    )
    return directions


class ViewSampler:
    """Infers plausible capture viewpoints from the distribution of the splats."""

    def __init__(
        self,
        splats: Gaussians,
        model_class: type[SplatModel],
        up: ArrayLike,
        rng: np.random.Generator,
    ) -> None:
        self._up, self._rng = up, rng
        weights = splats.opacities.astype(float).clip(1e-6)
        rows = rng.choice(len(splats), _SAMPLE_POINT_COUNT, p=weights / weights.sum())
        self._points = splats.means[rows].astype(float)
        # A probe image encodes log splat size in red, and a random splat ID in green and blue.
        log_sizes = np.log(np.abs(splats.scales).max(axis=1) + 1e-30)
        self._median_splat_size = float(np.exp(np.median(log_sizes[rows])))
        encoded_sizes = np.clip(
            0.5 + (log_sizes - math.log(self._median_splat_size)) / _LOG_SIZE_RANGE, 0, 1
        )
        colors = np.column_stack([encoded_sizes, rng.random((len(splats), 2))])
        self._probe_model = model_class.create_from_gaussians(
            replace(splats, sh=convert_rgb_to_sh_dc(colors)[:, None])
        )

    def _create_look_at_cameras(
        self,
        positions: np.ndarray,
        targets: np.ndarray,
        relative_focal_lengths: np.ndarray,
        image_size: int,
    ) -> list[Camera]:
        look_at_arguments = zip(
            positions, targets, relative_focal_lengths * image_size, strict=True
        )
        return [
            Camera.create_look_at(eye, target, self._up, focal_length, image_size, image_size)
            for eye, target, focal_length in look_at_arguments
        ]

    def _render_probe(self, camera: Camera) -> np.ndarray:
        return self._probe_model.render_image(
            camera.resize_viewport(_PROBE_IMAGE_SIZE, _PROBE_IMAGE_SIZE)
        )

    def _select_most_detailed_views(self, cameras: list[Camera], sample_count: int) -> list[Camera]:
        """Return the `sample_count` cameras whose probe images resolve the most splats.

        This rejects cameras that are behind a wall or very close to one.
        """
        detail_scores = [
            np.abs(np.diff(self._render_probe(camera)[..., 1:3], axis=0)).mean()
            for camera in cameras
        ]
        return [cameras[index] for index in np.sort(np.argsort(detail_scores)[-sample_count:])]

    def _measure_mean_log_size(self, camera: Camera) -> float:
        """Return the mean log size of the visible splats, or infinity if coverage is under 1%."""
        probe_image = self._render_probe(camera)
        encoded_size, alpha = probe_image[..., 0].mean(), probe_image[..., 3].mean()
        return float(_LOG_SIZE_RANGE * encoded_size / alpha) if alpha > 0.01 else math.inf

    def sample_exterior_views(self, sample_count: int, image_size: int) -> list[Camera]:
        """Sample cameras on all sides. Those too close to frame the object aim at a part of it."""
        rng = self._rng
        center = np.quantile(self._points, [0.01, 0.99], axis=0).mean(axis=0)
        radius = (
            np.quantile(np.linalg.norm(self._points - center, axis=1), 0.98)
            + self._median_splat_size
        )
        focal_lengths = rng.uniform(0.9, 1.5, sample_count)
        framing = rng.uniform(0.55, 1.25, sample_count)
        distances = radius * np.hypot(1, 2 * focal_lengths) * framing
        target_offsets = rng.choice(self._points, sample_count) - center
        targets = center + np.clip(1.2 - framing, 0.1, 1)[:, None] * target_offsets
        return self._create_look_at_cameras(
            center + _sample_sphere_directions(sample_count, rng) * distances[:, None],
            targets,
            focal_lengths,
            image_size,
        )

    def _sample_views_from_positions(self, positions: np.ndarray, image_size: int) -> list[Camera]:
        targets = self._rng.choice(self._points, len(positions))
        focal_lengths = self._rng.uniform(0.7, 1.2, len(positions))
        return self._create_look_at_cameras(positions, targets, focal_lengths, image_size)

    def _sample_nearby_positions(self, cameras: list[Camera], sample_count: int) -> np.ndarray:
        eyes = self._rng.choice([camera.center for camera in cameras], sample_count)
        positions: np.ndarray = eyes + 0.15 * self._radius_quantiles[0] * self._rng.normal(
            size=eyes.shape
        )
        return positions

    @cached_property
    def _radius_quantiles(self) -> np.ndarray:
        """The 0.6 and 0.9 quantiles (2,) of the splats' distance from their median position."""
        distances = np.linalg.norm(self._points - np.median(self._points, axis=0), axis=1)
        quantiles: np.ndarray = np.quantile(distances, [0.6, 0.9]) + self._median_splat_size
        return quantiles

    @cached_property
    def _interior_cameras(self) -> list[Camera]:
        """Probe cameras at log-uniform distances from the splats, resampled near the best ones."""
        rng, (typical_radius, outer_radius) = self._rng, self._radius_quantiles
        distances = np.exp(
            rng.uniform(
                math.log(typical_radius / 4), math.log(outer_radius), (_CANDIDATE_VIEW_COUNT, 1)
            )
        )
        anchors = rng.choice(self._points, _CANDIDATE_VIEW_COUNT)
        eyes = anchors + distances * _sample_sphere_directions(_CANDIDATE_VIEW_COUNT, rng)
        best_cameras = self._select_most_detailed_views(
            self._sample_views_from_positions(eyes, _PROBE_IMAGE_SIZE), _CANDIDATE_VIEW_COUNT // 5
        )
        nearby_cameras = self._sample_views_from_positions(
            self._sample_nearby_positions(best_cameras, _CANDIDATE_VIEW_COUNT), _PROBE_IMAGE_SIZE
        )
        return self._select_most_detailed_views(
            best_cameras + nearby_cameras, _CANDIDATE_VIEW_COUNT // 3
        )

    def sample_interior_views(self, sample_count: int, image_size: int) -> list[Camera]:
        """Sample cameras in the free space of a room or a street, aimed at its splats."""
        eyes = self._sample_nearby_positions(self._interior_cameras, sample_count * 3 // 2)
        return self._select_most_detailed_views(
            self._sample_views_from_positions(eyes, image_size), sample_count
        )

    def is_interior_scene(self) -> bool:
        """Return whether the splats visible from inside are smaller than those from outside.

        A scene's smallest splats face the positions from which it was photographed.
        """
        exterior_log_size, interior_log_size = (
            np.median([self._measure_mean_log_size(camera) for camera in cameras])
            for cameras in (
                self.sample_exterior_views(_PROBE_VIEW_COUNT, _PROBE_IMAGE_SIZE),
                self._interior_cameras,
            )
        )
        return bool(interior_log_size < exterior_log_size - _INTERIOR_LOG_SIZE_MARGIN)


def sample_jittered_views(
    cameras: Sequence[Camera], sample_count: int, position_sigma: float, rng: np.random.Generator
) -> list[Camera]:
    """Sample `cameras` evenly, each offset by `position_sigma` and rotated by about 1 degree."""
    jittered_cameras = []
    for index in np.linspace(0, len(cameras), sample_count, endpoint=False).astype(int):
        jitter = np.eye(4)
        jitter[:3, :3] = convert_quats_to_matrices(np.array([1, *rng.normal(0, 0.005, 3)]))
        jitter[:3, 3] = rng.normal(0, position_sigma, 3)
        jittered_cameras.append(
            replace(cameras[index], world_to_camera=jitter @ cameras[index].world_to_camera)
        )
    return jittered_cameras
