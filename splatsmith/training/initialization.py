"""Initial splats, from seed points or from random points."""

import math
from collections.abc import Sequence

import numpy as np
from pykdtree.kdtree import KDTree

from ..core.cameras import Camera, View
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.harmonics import convert_rgb_to_sh_dc

_INITIAL_OPACITY = 0.3
_MAX_SEED_FRACTION, _RANDOM_POINT_FRACTION = 0.6, 0.15  # Of max_count.
_MIN_SEED_POINT_COUNT = 500  # Fewer seed points are supplemented with random points.
_VOTING_VIEW_COUNT = 32  # Views against which each random point is tested.
_CANDIDATES_PER_POINT = 12


def initialize_gaussians(points: np.ndarray, colors: np.ndarray) -> Gaussians:
    """Return isotropic splats at `points` (N, 3), in normalised space, with uint8 `colors` (N, 3).

    Each scale is the RMS distance to the 3 nearest neighbours.
    """
    count = len(points)
    distances, _ = KDTree(points).query(points, k=min(4, count))
    spacings = np.sqrt(np.square(distances.reshape(count, -1)).sum(axis=1) / 3)
    return Gaussians(
        means=points,
        quats=np.tile(np.array([1, 0, 0, 0], np.float32), (count, 1)),
        scales=np.repeat(np.maximum(spacings, 1e-4)[:, None], 3, axis=1),
        opacities=np.full(count, _INITIAL_OPACITY, np.float32),
        sh=convert_rgb_to_sh_dc(colors.astype(np.float32) / 255)[:, None],
    )


def _estimate_viewing_distance(cameras: Sequence[Camera]) -> float:
    """Return the distance at which the optical axes converge; else twice the cameras' spread."""
    centers = np.array([camera.center for camera in cameras])
    centers -= centers.mean(axis=0)
    axes = np.array([camera.rotation[2] for camera in cameras])
    projectors = np.eye(3) - axes[:, :, None] * axes[:, None]
    focus = np.linalg.lstsq(
        projectors.sum(axis=0), np.einsum("nij,nj->i", projectors, centers), 1e-3
    )[0]
    focus_distance = np.median(((focus - centers) * axes).sum(axis=1))
    spread = np.linalg.norm(centers, axis=1).mean()
    return float(focus_distance if focus_distance > spread / 2 else 2 * spread) or 1.0


def _sample_random_points(
    views: Sequence[View], point_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return world-space points (N, 3) and their uint8 colours (N, 3).

    Points that lie in many frusta, and inside the alpha silhouettes, are preferred.
    """
    voting_views = [views[int(index)] for index in rng.permutation(len(views))[:_VOTING_VIEW_COUNT]]
    distance = _estimate_viewing_distance([view.camera for view in voting_views])
    points, colors = [], []
    for view in voting_views:
        camera = view.camera
        rows, columns = np.nonzero(view.pixels[::2, ::2, 3] > 127)
        pixel_indices = rng.integers(
            max(len(rows), 1), size=point_count * _CANDIDATES_PER_POINT // len(voting_views) + 1
        )
        if len(rows):
            y, x = 2 * rows[pixel_indices], 2 * columns[pixel_indices]
            rays = [(x + 0.5 - camera.cx) / camera.fx, (y + 0.5 - camera.cy) / camera.fy, x * 0 + 1]
            depths = distance * 2 ** rng.uniform(-1, 1, (len(pixel_indices), 1))
            points.append(np.column_stack(rays) * depths @ camera.rotation + camera.center)
            colors.append(view.pixels[y, x, :3])
    if not points:
        raise SplatsmithError(
            f"All {len(voting_views)} sampled images are transparent (alpha < 128), so there is "
            "nothing to train on. Check the alpha channel of the capture's images."
        )

    candidates = np.concatenate(points)
    votes = rng.uniform(0, len(voting_views), len(candidates))
    for view in voting_views:
        size = (view.camera.width, view.camera.height)
        pixels, depths = view.camera.project_points(candidates)
        visible_indices = np.flatnonzero(
            (depths > 0) & ((pixels >= 0) & (pixels < size)).all(axis=1)
        )
        x, y = pixels[visible_indices].astype(int).T
        votes[visible_indices] += np.where(view.pixels[y, x, 3] > 0, 0.5, -len(voting_views))
    top_indices = np.argsort(-votes, kind="stable")[:point_count]
    return candidates[top_indices], np.concatenate(colors)[top_indices]


def select_initial_points(
    views: Sequence[View],
    points: np.ndarray,
    colors: np.ndarray,
    max_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `max_count` initial points (N, 3) and their colours (N, 3).

    Many seed points are subsampled, to leave part of the budget for densification. Few are
    supplemented with random points.
    """
    finite_indices = np.flatnonzero(np.isfinite(points).all(axis=1))
    seed_indices = np.sort(
        rng.permutation(finite_indices)[: math.ceil(max_count * _MAX_SEED_FRACTION)]
    )
    if len(finite_indices) >= _MIN_SEED_POINT_COUNT:
        return points[seed_indices], colors[seed_indices]
    count = min(math.ceil(max_count * _RANDOM_POINT_FRACTION), max_count - len(seed_indices))
    random_points, random_colors = _sample_random_points(views, count, rng)
    return np.concatenate([points[seed_indices], random_points]), np.concatenate(
        [colors[seed_indices], random_colors]
    )
