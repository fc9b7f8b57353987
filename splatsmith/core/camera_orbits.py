"""Circular camera paths around a subject, in world space with z up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .cameras import Camera

_FRAMING_MARGIN = 1.08
# A camera looks at a point if that is within this angle of its optical axis.
_MIN_LOOK_AT_COSINE = math.cos(math.radians(35))
# Only cameras this close to the median elevation determine the covered azimuths.
_ELEVATION_TOLERANCE = math.radians(25)
_MAX_AZIMUTH_GAP = math.radians(75)  # The orbit does not cross a wider gap between cameras.
_ARC_SWEEP_FACTOR = 0.7  # The ends of an arc have the fewest photos.


class Orbit(NamedTuple):
    center: np.ndarray  # (3,)
    distance: float  # At 0, the camera rotates about its own position.
    elevation: float  # Radians above the horizon.
    azimuth: float = 0.0  # Of the middle of the sweep, about z; at 0 the camera looks along +y.
    sweep_angle: float = math.tau  # Radians. Less than 2π is an arc.

    def compute_eye_position(self, azimuth: float | None = None) -> np.ndarray:
        """Return the camera position (3,) at `azimuth`, by default the middle of the sweep."""
        azimuth = self.azimuth if azimuth is None else azimuth
        cosine = math.cos(self.elevation)
        outward = (
            cosine * math.sin(azimuth),
            -cosine * math.cos(azimuth),
            math.sin(self.elevation),
        )
        position: np.ndarray = self.center + self.distance * np.array(outward)
        return position


def fit_orbit_to_points(
    points: np.ndarray, elevation: float, half_fov_tangents: np.ndarray
) -> Orbit:
    """Return the smallest orbit that keeps `points` (N, 3) inside the frustum.

    `half_fov_tangents` (2,) are the tangents of half the horizontal and vertical fields of view.
    """
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    offsets = points - center
    radii, heights = np.hypot(offsets[:, 0], offsets[:, 1]), offsets[:, 2]
    sine, cosine = math.sin(elevation), math.cos(elevation)
    horizontal_tangent, vertical_tangent = half_fov_tangents / _FRAMING_MARGIN
    # The circle that each point traces must stay inside the frustum's side, top and bottom planes.
    min_distances = [radii * math.hypot(cosine, 1 / horizontal_tangent) + heights * sine]
    for slope in (1 / vertical_tangent, -1 / vertical_tangent):
        min_distances.append(radii * abs(cosine - slope * sine) + heights * (sine + slope * cosine))
    return Orbit(center, float(np.max(min_distances)) or 1.0, elevation)


def _estimate_look_at_point(eye_positions: np.ndarray, view_directions: np.ndarray) -> np.ndarray:
    """Return the least-squares intersection (3,) of the optical axes.

    It is regularised toward a point in front of the cameras, in case the axes are parallel.
    """
    mean_position = eye_positions.mean(axis=0)
    spread = np.linalg.norm(eye_positions - mean_position, axis=1).mean()
    prior_point = mean_position + 4 * spread * view_directions.mean(axis=0)
    projectors = np.eye(3) - view_directions[:, :, None] * view_directions[:, None]
    regularizer = 0.003 * np.eye(3)
    right_hand_side = (
        np.einsum("nij,nj->i", projectors, eye_positions) / len(eye_positions)
        + regularizer @ prior_point
    )
    return np.linalg.solve(projectors.mean(axis=0) + regularizer, right_hand_side)


def fit_orbit_to_cameras(cameras: Sequence[Camera]) -> Orbit:
    """Return the orbit through a capture's viewpoints; other viewpoints mostly show artefacts."""
    eyes = np.array([camera.center for camera in cameras])
    forwards = np.array([camera.rotation[2] for camera in cameras])
    center = _estimate_look_at_point(eyes, forwards)
    distances = np.linalg.norm(center - eyes, axis=1)
    inward = (center - eyes) / np.maximum(distances, 1e-30)[:, None]
    # An interior, photographed from inside.
    if np.median((inward * forwards).sum(axis=1)) > _MIN_LOOK_AT_COSINE:
        directions, distance = inward, float(np.quantile(distances, 0.8))  # Ignores close-ups.
    else:
        directions, distance, center = forwards, 0.0, np.median(eyes, axis=0)
    elevations = np.arcsin(-directions[:, 2].clip(-1, 1))
    elevation = float(np.quantile(elevations, 0.5, method="nearest"))
    typical_directions = directions[np.abs(elevations - elevation) <= _ELEVATION_TOLERANCE]
    azimuths = np.sort(np.arctan2(-typical_directions[:, 0], typical_directions[:, 1]))
    gaps = np.diff(azimuths, append=azimuths[0] + math.tau)
    widest_index = gaps.argmax()
    middle_azimuth = float(azimuths[widest_index] + gaps[widest_index] / 2 + math.pi)
    sweep = (
        math.tau
        if gaps[widest_index] <= _MAX_AZIMUTH_GAP
        else _ARC_SWEEP_FACTOR * float(math.tau - gaps[widest_index])
    )
    return Orbit(center, distance, elevation, middle_azimuth % math.tau, sweep)
