"""RANSAC estimation of the ground plane, and the transform that levels it."""

import numpy as np

from ..core import rotations
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians

_SAMPLE_COUNT = 6000
_RANSAC_TRIAL_COUNT = 600
_RANSAC_INLIER_THRESHOLD = 0.01  # Of the scene's radius.
_MIN_INLIER_FRACTION = 0.03
_MIN_NORMAL_COSINE = 0.9  # Between the plane's normal and an inlier's.
_UPRIGHT_BONUS = 0.5
_UP_VECTOR = np.array([0.0, 0.0, 1.0])


def find_ground_plane(gaussians: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """Return a point (3,) on the ground, and its unit normal (3,), oriented toward the scene.

    RANSAC selects the plane with the greatest weight of coplanar splats. Between a floor and a wall
    of similar support, the normal closer to +z is preferred, so an approximate manual rotation
    resolves the ambiguity.
    """
    rng = np.random.default_rng(0)
    opacities = gaussians.opacities.clip(1e-6, 1).astype(float)
    sample = gaussians[rng.choice(len(gaussians), _SAMPLE_COUNT, p=opacities / opacities.sum())]
    center = np.median(sample.means, axis=0).astype(float)
    points = sample.means - center
    radius = np.quantile(np.linalg.norm(points, axis=1), 0.7)
    sizes = np.abs(sample.scales)
    normals = rotations.convert_quats_to_matrices(sample.quats)[
        np.arange(_SAMPLE_COUNT), :, sizes.argmin(axis=1)
    ]
    shortest, middle, _ = np.sort(sizes, axis=1).T
    has_no_normal = shortest > 0.5 * middle
    # Weight by size: a plain floor has few, large splats, and the objects on it many small ones.
    weights = np.minimum(middle, np.quantile(middle, 0.9)) + 1e-30
    weights /= weights.sum()

    a, b, c = points[rng.integers(_SAMPLE_COUNT, size=(3, _RANSAC_TRIAL_COUNT))]
    candidate_normals = np.vstack([np.cross(b - a, c - a), normals[:_RANSAC_TRIAL_COUNT]])
    candidate_normals /= np.maximum(
        np.linalg.norm(candidate_normals, axis=1, keepdims=True), 1e-300
    )
    origins = np.vstack([a, points[:_RANSAC_TRIAL_COUNT]])
    heights = (
        candidate_normals @ points.T - np.einsum("ij,ij->i", candidate_normals, origins)[:, None]
    )
    is_aligned = has_no_normal | (abs(candidate_normals @ normals.T) > _MIN_NORMAL_COSINE)
    is_inlier = (
        (abs(heights) < _RANSAC_INLIER_THRESHOLD * radius)
        & is_aligned
        & candidate_normals.any(axis=1, keepdims=True)
    )
    support = is_inlier @ weights
    upward_cosines = (
        np.sign(heights.clip(-0.1 * radius, 0.1 * radius).sum(axis=1)) * candidate_normals[:, 2]
    )
    best_index = (support * (1 + _UPRIGHT_BONUS * upward_cosines)).argmax()
    if support[best_index] < _MIN_INLIER_FRACTION:
        raise SplatsmithError(
            f"No ground was found: the best plane has {support[best_index]:.1%} of the splats, "
            f"and needs {_MIN_INLIER_FRACTION:.0%}. Select three or more splats on the ground in "
            "Edit Mode, and level again."
        )
    is_on_ground = is_inlier[best_index]
    for _ in range(4):
        origin, normal = fit_plane(points[is_on_ground], points)
        is_near = abs((points - origin) @ normal) < _RANSAC_INLIER_THRESHOLD * radius
        is_on_ground = is_near & is_aligned[best_index]
    return center + origin, normal


def fit_plane(points: np.ndarray, scene_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroid (3,) and least-squares normal (3,) of `points` (N, 3).

    The normal is oriented toward the majority of `scene_points` (M, 3).
    """
    origin = points.mean(axis=0, dtype=float)
    eigenvalues, eigenvectors = np.linalg.eigh((points - origin).T @ (points - origin))
    if eigenvalues[1] <= 1e-8 * eigenvalues[2]:
        raise SplatsmithError(
            f"The {len(points):,} ground splats are collinear. Select three or more splats on the "
            "ground that are not in a line."
        )
    normal = eigenvectors[:, 0] * np.copysign(1, eigenvectors[2, 0])
    heights = (scene_points - origin) @ normal
    noise_threshold = 3 * np.sqrt(max(eigenvalues[0], 1e-6 * eigenvalues[1]) / len(points))
    below_count, above_count = (
        np.count_nonzero(heights < -noise_threshold),
        np.count_nonzero(heights > noise_threshold),
    )
    # Without a clear majority on one side, the normal keeps its positive z component.
    return origin, -normal if below_count > 1.2 * above_count + 0.02 * len(scene_points) else normal


def compute_leveling_matrix(origin: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the transform (4, 4) that maps the plane through `origin` to z = 0.

    It is the minimal rotation about `origin` from `normal` to +z, then a translation along z.
    """
    quat = np.array([1 + normal[2], *np.cross(normal, _UP_VECTOR)])
    matrix = np.eye(4)
    matrix[:3, :3] = rotations.convert_quats_to_matrices(
        quat if quat[0] > 1e-12 else np.array([0, 1.0, 0, 0])
    )
    matrix[:3, 3] = origin * (1, 1, 0) - matrix[:3, :3] @ origin
    return matrix
