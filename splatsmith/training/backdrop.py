"""A plain, dark backdrop: a studio's black cloth, a night sky, or photos matted over black.

A photo without alpha is opaque at every pixel, but such a backdrop has no seed points. Training
over random colours would grow the subject's splats across it, which costs the subject over 15 dB.
So the subject trains over the backdrop's colour, and a fixed sphere of splats makes it opaque.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from ..core.cameras import View
from ..core.gaussians import Gaussians
from ..core.harmonics import convert_rgb_to_sh_dc, convert_sh_dc_to_rgb
from ..raster.model import Color
from .normalization import NormalizedSpace

_MAX_VIEW_COUNT = 24
_MAX_POINT_COUNT = 20_000
_GRID_SIZE = 8  # Cells along each side of an image.
_MAX_LEVEL = 32  # Of 255, in each channel of a dark pixel.
_MIN_CELL_SHARE = 0.1  # Of all cells: those that are dark and have no seed point.
_MIN_SPLAT_COUNT, _MAX_SPLAT_COUNT = 32, 400
_RADIUS_FACTOR = 4.0  # The sphere's radius over the scene's.
_SCALE_FACTOR = 0.85  # Standard deviation over spacing. It leaves a transmittance of about 0.001.
_THICKNESS = 0.01  # Relative to the width.
_OPACITY = 0.97  # A pixel stops before a splat that would take its transmittance below 1e-4.


class Backdrop(NamedTuple):
    color: Color
    splats: Gaussians  # A sphere in normalised space. It is not trained.

    def format_notice(self) -> str:
        return (
            f"The photos have a plain, dark backdrop. {len(self.splats)} of the splats form it, on "
            "a far sphere; crop the result to remove them."
        )

    def append_sphere(self, subject: Gaussians) -> Gaussians:
        """Return `subject`, which is in normalised space, followed by the sphere."""
        sphere = replace(self.splats, antialiased=subject.antialiased)
        return Gaussians.concatenate_sets([subject, sphere])


def _sample_unseeded_cells(view: View, points: np.ndarray) -> np.ndarray:
    """Return RGB samples (N, 9, 3) of each opaque, unmasked grid cell with none of `points`."""
    camera = view.camera
    cell_size = np.array([camera.width, camera.height]) / _GRID_SIZE
    is_unseeded = np.ones((_GRID_SIZE, _GRID_SIZE), bool)
    cells = (camera.project_points(points[camera.is_in_frustum(points)])[0] / cell_size).astype(int)
    is_unseeded[*cells.clip(max=_GRID_SIZE - 1).T] = False
    offsets = (np.indices((3, 3)).reshape(2, -1, 1).T + 0.5) / 3  # (1, 9, 2) samples in a cell.
    samples = (np.argwhere(is_unseeded)[:, None] + offsets) * cell_size
    x, y = np.moveaxis(samples.astype(int), 2, 0)
    is_valid = (view.pixels[y, x, 3] == 255) & (view.mask is None or view.mask[y, x] > 0)
    colors: np.ndarray = view.pixels[y, x, :3][is_valid.all(axis=1)]
    return colors


def _create_sphere(count: int, radius: float, color: np.ndarray) -> Gaussians:
    """Return `count` discs on a Fibonacci lattice.

    They are tangent to the sphere, since a round splat beside a camera projects over its image.
    """
    z = 1 - (2 * np.arange(count) + 1) / count
    azimuths = np.arange(count) * math.pi * (3 - math.sqrt(5))
    x, y = np.sqrt(1 - z * z) * (np.cos(azimuths), np.sin(azimuths))
    spacing = radius * math.sqrt(4 * math.pi / count)
    parts = (
        radius * np.column_stack([x, y, z]),
        np.column_stack([1 + z, -y, x, 0 * z]) / np.sqrt(2 + 2 * z)[:, None],  # From +z to outward.
        np.tile(_SCALE_FACTOR * spacing * np.array([1, 1, _THICKNESS]), (count, 1)),
        np.full(count, _OPACITY),
        np.tile(convert_rgb_to_sh_dc(color), (count, 1, 1)),
    )
    means, quats, scales, opacities, sh = (part.astype(np.float32) for part in parts)
    return Gaussians(means, quats, scales, opacities, sh)


def is_backdrop_splat(splats: Gaussians) -> np.ndarray:
    """Return which `splats` (N,), in normalised space, are far, large and dark."""
    distances = norm(splats.means, axis=1)
    is_dark = convert_sh_dc_to_rgb(splats.sh[:, 0]).max(axis=1) <= _MAX_LEVEL / 255
    is_large = splats.scales.max(axis=1) > distances / 10
    is_backdrop: np.ndarray = is_dark & (distances > _RADIUS_FACTOR / 2) & is_large
    return is_backdrop


def select_subject_rows(splats: Gaussians, min_count: int) -> np.ndarray:
    """Return the indices of the `splats` that are not an earlier sphere, which a new one replaces.

    If fewer than `min_count` would remain, return all indices.
    """
    rows = np.flatnonzero(~is_backdrop_splat(splats))
    return rows if len(rows) >= min_count else np.arange(len(splats))


def select_surface_points(splats: Gaussians) -> np.ndarray:
    """Return the means (M, 3) of the trained `splats` that are evidence against a backdrop.

    A scan with a sphere has none: black splats that it left in front of the sphere are floaters.
    """
    has_sphere = is_backdrop_splat(splats).sum() >= _MIN_SPLAT_COUNT
    points: np.ndarray = splats.means[(splats.opacities > 0.5) & ~has_sphere]
    return points


def detect_backdrop(
    views: Sequence[View], points: np.ndarray, space: NormalizedSpace, final_count: int
) -> Backdrop | None:
    """Return the dark backdrop behind `points` (N, 3), which are in `space`, if `views` have one.

    It takes at most a quarter of `final_count`.
    """
    splat_count = min(_MAX_SPLAT_COUNT, final_count // 4)
    if splat_count < _MIN_SPLAT_COUNT or views[0].has_alpha:
        return None
    points = points[:: len(points) // _MAX_POINT_COUNT + 1]
    sampled = (views[index] for index in range(0, len(views), -(-len(views) // _MAX_VIEW_COUNT)))
    sampled_views = [replace(view, camera=space.normalize_camera(view.camera)) for view in sampled]
    colors = np.concatenate([_sample_unseeded_cells(view, points) for view in sampled_views])
    dark_colors = colors[colors.max(axis=(1, 2)) <= _MAX_LEVEL]
    if len(dark_colors) < _MIN_CELL_SHARE * _GRID_SIZE**2 * len(sampled_views):
        return None
    color = np.median(dark_colors, axis=(0, 1)) / 255
    scene_radius = max(1.0, *(float(norm(view.camera.center)) for view in sampled_views))
    sphere = _create_sphere(splat_count, _RADIUS_FACTOR * scene_radius, color)
    return Backdrop(tuple(color.tolist()), sphere)
