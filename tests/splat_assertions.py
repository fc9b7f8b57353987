"""Comparison of splats by the quantities that determine their rendering, and synthetic scenes."""

from pathlib import Path

import numpy as np
import pytest
from synthetic_data import create_random_gaussians

from splatsmith.core import harmonics, rotations
from splatsmith.core.gaussians import Gaussians

SAMPLES_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data" / "splats"
needs_samples = pytest.mark.skipif(
    not SAMPLES_DIRECTORY.is_dir(), reason="../shared/data does not exist"
)

_VIEW_DIRECTIONS = np.random.default_rng(0).normal(size=(3, 20))
_VIEW_DIRECTIONS /= np.linalg.norm(_VIEW_DIRECTIONS, axis=0)


def compute_appearance(gaussians, matrix=None):
    """Return means, covariances, opacities and colours in 20 directions, under `matrix` (4, 4)."""
    matrix = np.eye(4) if matrix is None else np.array(matrix, float)
    linear = matrix[:3, :3]
    axes = linear @ (
        rotations.convert_quats_to_matrices(gaussians.quats.astype(float))
        * gaussians.scales[:, None]
    )
    left, _, right = np.linalg.svd(linear)
    sh_rest_basis = harmonics.evaluate_sh_rest_basis(*((left @ right).T @ _VIEW_DIRECTIONS))
    basis = np.column_stack([np.full(20, harmonics.C0), *sh_rest_basis])[:, : gaussians.sh.shape[1]]
    means = gaussians.means @ linear.T + matrix[:3, 3]
    return means, axes @ axes.transpose(0, 2, 1), gaussians.opacities, basis @ gaussians.sh


def concatenate_appearances(*appearances):
    return tuple(map(np.concatenate, zip(*appearances, strict=True)))


def compute_max_errors(actual, expected):
    """Return the maximum errors (4,) in mean, covariance (relative), opacity and colour."""
    assert len(actual[0]) == len(expected[0])
    sizes = np.linalg.norm(expected[1], axis=(1, 2), keepdims=True) + 1e-30
    differences = [a - b for a, b in zip(actual, expected, strict=True)]
    return np.array(
        [
            abs(difference).max()
            for difference in (differences[0], differences[1] / sizes, *differences[2:])
        ]
    )


def assert_appearance_close(actual, expected, tolerance=2e-5):
    max_errors = compute_max_errors(actual, expected)
    assert (max_errors <= tolerance).all(), max_errors


def reorder_to_match(actual, expected):
    """Return `actual` in the order of `expected`, matching splats by their nearest means."""
    distances = np.linalg.norm(expected.means[:, None] - actual.means, axis=2)
    return actual[distances.argmin(axis=1)]


def create_skewed_transform(seed=0):
    """Return a transform (4, 4): rotation, non-uniform scale, shear, reflection, translation."""
    matrix = np.eye(4)
    first, second = rotations.convert_quats_to_matrices(
        np.random.default_rng(seed).normal(size=(2, 4))
    )
    matrix[:3, :3], matrix[:3, 3] = first * (1.4, -0.6, 0.9) @ second, (0.1, -0.2, 0.05)
    return matrix


def create_planar_patch(splats_per_side, width):
    """Return an opaque square of `splats_per_side`² flat splats at z = 0."""
    splats = create_random_gaussians(splats_per_side * splats_per_side, 0)
    splats.means[:, :2] = (
        np.indices((splats_per_side, splats_per_side)).reshape(2, -1).T / (splats_per_side - 1)
        - 0.5
    ) * width
    splats.means[:, 2], splats.quats[:], splats.opacities[:] = 0, (1, 0, 0, 0), 0.95
    splats.scales[:] = np.array([0.8, 0.8, 0.01]) * width / splats_per_side
    return splats


def create_ground_scene():
    """Return a ground patch of width 4 at z = 0, with a unit cube of splats on it."""
    cube = create_random_gaussians(3000, 0, size=0.04)
    cube.means[:, 2] += 0.5
    return Gaussians.concatenate_sets([create_planar_patch(50, 4), cube])
