"""Baking an affine transform into means, covariances and spherical harmonics."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from . import harmonics, parallel, rotations
from .gaussians import Gaussians, is_planar

_UNIFORM_SCALE_TOLERANCE = 1e-6  # Singular values this close differ only by float32 rounding.
_IDENTITY_TOLERANCE = 3e-7  # The residual of a float32 rotation times its inverse.
_MIN_AXIS_RATIO = 1e-7  # Minimum axis length over the longest, so that every axis has a direction.
_MAX_JACOBI_SWEEPS = 12


def transform_gaussians(
    gaussians: Gaussians, matrix: ArrayLike, sh_rotation: np.ndarray | None = None
) -> Gaussians:
    """Return `gaussians` with the affine transform `matrix` (4, 4) applied.

    Non-uniform scale, shear and reflection are exact. Unchanged arrays are shared. The SH
    coefficients are rotated by `sh_rotation` (3, 3), by default the orthogonal polar factor of
    `matrix`.
    """
    matrix = np.asarray(matrix, float)
    if np.allclose(matrix, np.eye(4), rtol=0, atol=_IDENTITY_TOLERANCE):
        return gaussians
    linear = matrix[:3, :3]
    left, singular_values, right = np.linalg.svd(linear)
    orthogonal = left @ right
    means = np.empty(gaussians.means.shape, np.float32)

    def transform_means(rows: slice) -> None:
        means[rows] = gaussians.means[rows] @ linear.T + matrix[:3, 3]

    parallel.map_row_chunks(transform_means, len(gaussians))
    if singular_values[0] - singular_values[2] <= _UNIFORM_SCALE_TOLERANCE * singular_values[0]:
        # An ellipsoid is point-symmetric, so a reflection is equivalent to a rotation.
        quat = rotations.convert_matrices_to_quats(orthogonal * np.sign(np.linalg.det(orthogonal)))
        quats = rotations.normalize_quats(gaussians.quats)
        quats = quats @ rotations.compute_quat_product_matrix(quat).astype(np.float32)
        scales = gaussians.scales * np.float32(singular_values.mean())
    else:
        regularized = (
            left * np.maximum(singular_values / singular_values[0], _MIN_AXIS_RATIO) @ right
        )
        quats, scales = _transform_covariances(gaussians, regularized)
        scales *= np.float32(singular_values[0])
    sh = _rotate_sh(gaussians.sh, orthogonal if sh_rotation is None else sh_rotation)
    return replace(gaussians, means=means, quats=quats, scales=scales, sh=sh)


def convert_to_local_space(
    gaussians: Gaussians, source_matrix: np.ndarray, target_matrix: np.ndarray
) -> Gaussians:
    """Return splats that render under `target_matrix` as `gaussians` do under `source_matrix`.

    Both matrices are (4, 4), and `target_matrix` must be invertible.
    """
    left, _, right = np.linalg.svd(np.array([source_matrix[:3, :3], target_matrix[:3, :3]]))
    source_rotation, target_rotation = left @ right
    return transform_gaussians(
        gaussians,
        np.linalg.solve(target_matrix, source_matrix),
        target_rotation.T @ source_rotation,
    )


def _rotate_sh(sh: np.ndarray, orthogonal: np.ndarray) -> np.ndarray:
    count = sh.shape[1]
    if count == 1 or np.allclose(orthogonal, np.eye(3), rtol=0, atol=1e-7):
        return sh
    sh_matrix = harmonics.compute_sh_rotation_matrix(orthogonal)[:count, :count].astype(np.float32)
    if is_planar(sh):
        planes = sh.swapaxes(0, 1)
        rotated_planes: np.ndarray = sh_matrix @ planes.reshape(count, -1)
        return rotated_planes.reshape(planes.shape).swapaxes(0, 1)
    matrix = np.kron(sh_matrix.T, np.eye(3, dtype=np.float32))
    rotated: np.ndarray = (sh.reshape(-1, 3 * count) @ matrix).reshape(sh.shape)
    return rotated


def _transform_covariances(
    gaussians: Gaussians, linear: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quats (N, 4) and scales (N, 3) under the invertible map `linear` (3, 3)."""
    quats = np.empty((len(gaussians), 4), np.float32)
    scales = np.empty((len(gaussians), 3), np.float32)

    def transform_chunk(rows: slice) -> None:
        sizes = np.abs(gaussians.scales[rows].T, dtype=float, order="C")
        longest = np.maximum(sizes.max(axis=0), 1e-300)
        unit_quats = np.ascontiguousarray(rotations.normalize_quats(gaussians.quats[rows]).T, float)
        frames = np.reshape(rotations.compute_rotation_entries(*unit_quats), (3, 3, -1))
        axes = np.einsum("ij,jkn->kin", linear, frames, order="C")
        axes *= np.maximum(sizes / longest, _MIN_AXIS_RATIO)[:, None]
        lengths = _compute_principal_axes(axes)
        axes /= lengths[:, None]
        axes[2] = np.cross(axes[0], axes[1], axis=0)
        quats[rows] = rotations.convert_matrices_to_quats(axes.T)
        scales[rows] = (lengths * longest).T

    parallel.map_row_chunks(transform_chunk, len(gaussians))
    return quats, scales


def _compute_principal_axes(axes: np.ndarray) -> np.ndarray:
    """Orthogonalise the semi-axes `axes` (3 axes, 3, N) in place, and return their lengths (3, N).

    One-sided Jacobi preserves the short axes of a needle-like splat, which an eigendecomposition of
    the covariance loses.
    """
    for _ in range(_MAX_JACOBI_SWEEPS):
        max_cosine_squared = 0.0
        for first, second in ((0, 1), (0, 2), (1, 2)):
            a, b = axes[first], axes[second]
            aa, bb, ab = (np.einsum("in,in->n", u, v) for u, v in ((a, a), (b, b), (a, b)))
            max_cosine_squared = max(max_cosine_squared, np.fmax.reduce(ab * ab / (aa * bb)))
            half_difference = (bb - aa) / 2
            tangent = ab / (
                half_difference
                + np.copysign(
                    np.sqrt(half_difference * half_difference + ab * ab) + 1e-300, half_difference
                )
            )
            cosine = 1 / np.sqrt(1 + tangent * tangent)
            sine = cosine * tangent
            axes[first], axes[second] = cosine * a - sine * b, sine * a + cosine * b
        if max_cosine_squared < 1e-8:  # Convergence is quadratic.
            break
    lengths: np.ndarray = np.sqrt(np.einsum("kin,kin->kn", axes, axes))
    return lengths
