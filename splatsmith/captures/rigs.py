"""Camera placement for generated rigs, in world space with +Z up."""

from collections.abc import Callable

import numpy as np

from ..core.cameras import Camera

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_EXTERIOR_HALF_FOV = np.radians(20)  # About a 50 mm lens.
_INTERIOR_HALF_FOV = np.radians(45)
_RING_ELEVATIONS = np.radians([-10, 20, 50])
_UP_VECTOR = (0, 0, 1)


def _compute_directions(azimuths: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return unit vectors (N, 3) from `azimuths` (N,) in radians and z components `heights`."""
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.sin(azimuths), -radii * np.cos(azimuths), heights])


def _sample_fibonacci_directions(
    direction_count: int, min_height: float, max_height: float = 1
) -> np.ndarray:
    """Sample directions (N, 3) on a Fibonacci lattice, with z in [min_height, max_height]."""
    indices = np.arange(direction_count)
    return _compute_directions(
        indices * _GOLDEN_ANGLE,
        min_height + (max_height - min_height) * (indices + 0.5) / direction_count,
    )


def _sample_ring_directions(direction_count: int) -> np.ndarray:
    rings = np.array_split(np.arange(direction_count), len(_RING_ELEVATIONS))
    azimuth_fractions = [
        (np.arange(len(ring)) + ring_index / len(rings)) / max(len(ring), 1)
        for ring_index, ring in enumerate(rings)
    ]
    heights = np.repeat(np.sin(_RING_ELEVATIONS), [len(ring) for ring in rings])
    return _compute_directions(2 * np.pi * np.concatenate(azimuth_fractions), heights)


def create_exterior_rig(
    shape: str, points: np.ndarray, camera_count: int, image_size: int
) -> list[Camera]:
    """Create square cameras whose frustums each contain all `points` (N, 3).

    `shape` is "DOME", "SPHERE" or "RINGS".
    """
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    distance = 1.03 * np.linalg.norm(points - center, axis=1).max() / np.sin(_EXTERIOR_HALF_FOV)
    directions = (
        _sample_ring_directions(camera_count)
        if shape == "RINGS"
        else _sample_fibonacci_directions(camera_count, 0 if shape == "DOME" else -1)
    )
    focal_length = image_size / 2 / np.tan(_EXTERIOR_HALF_FOV)
    eyes = center + distance * directions
    return [
        Camera.create_look_at(eye, center, _UP_VECTOR, focal_length, image_size, image_size)
        for eye in eyes
    ]


def create_interior_rig(
    points: np.ndarray,
    camera_count: int,
    image_size: int,
    has_clearance: Callable[[np.ndarray, float], bool],
) -> list[Camera]:
    """Create wide-angle cameras inside the bounding box of `points` (N, 3), facing all directions.

    `has_clearance(position, radius)` tests that no geometry is within `radius` of `position`. Fewer
    than `camera_count` cameras are returned if too few positions pass.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    # The R3 low-discrepancy sequence, an additive recurrence, fills the box evenly at any count.
    unit_samples = (
        0.5 + np.arange(20 * camera_count)[:, None] / 1.2207440846 ** np.arange(1, 4)
    ) % 1
    positions = low + (high - low) * (0.15 + 0.7 * unit_samples)
    clear_positions = (
        position for position in positions if has_clearance(position, 0.08 * (high - low).min())
    )
    focal_length = image_size / 2 / np.tan(_INTERIOR_HALF_FOV)
    order = np.random.default_rng(0).permutation(camera_count)
    cameras = []
    for direction, eye in zip(
        _sample_fibonacci_directions(camera_count, -0.8, 0.7)[order], clear_positions, strict=False
    ):
        # Face the interior instead of the nearest wall.
        inward = (low + high) / 2 - eye
        if direction[:2] @ inward[:2] < 0:
            direction = direction * (-1, -1, 1)
        cameras.append(
            Camera.create_look_at(
                eye, eye + direction, _UP_VECTOR, focal_length, image_size, image_size
            )
        )
    return cameras
