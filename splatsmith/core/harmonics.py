"""Real spherical harmonics (SH) up to degree 3, in the order and sign convention of splat files."""

from typing import Any

import numpy as np

from .raster_constants import SH_COLOR_OFFSET

MAX_DEGREE = 3
C0 = 0.28209479177387814
C1 = 0.4886025119029199
C2 = (1.0925484305920792, 0.31539156525252005, 0.5462742152960396)
C3 = (
    0.5900435899266435,
    2.890611442640554,
    0.4570457994644658,
    0.3731763325901154,
    1.445305721320277,
)


def count_coefficients(degree: int) -> int:
    """Return the number of SH coefficients per colour channel up to `degree`."""
    return (degree + 1) ** 2


def evaluate_sh_rest_basis(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """Return the 15 basis functions of degrees 1 to 3 at the unit direction (x, y, z).

    Uses arithmetic only, so the components may be floats, arrays, tensors or SIMD vectors.
    """
    xx, yy, zz = x * x, y * y, z * z
    return (
        -C1 * y,
        C1 * z,
        -C1 * x,
        C2[0] * x * y,
        -C2[0] * y * z,
        C2[1] * (2 * zz - xx - yy),
        -C2[0] * x * z,
        C2[2] * (xx - yy),
        -C3[0] * y * (3 * xx - yy),
        C3[1] * x * y * z,
        -C3[2] * y * (4 * zz - xx - yy),
        C3[3] * z * (2 * zz - 3 * xx - 3 * yy),
        -C3[2] * x * (4 * zz - xx - yy),
        C3[4] * z * (xx - yy),
        -C3[0] * x * (xx - 3 * yy),
    )


def convert_rgb_to_sh_dc(colors: np.ndarray) -> np.ndarray:
    """Return the degree-0 coefficients (..., 3) of view-independent `colors` (..., 3) in [0, 1]."""
    coefficients: np.ndarray = (colors - SH_COLOR_OFFSET) / C0
    return coefficients


def convert_sh_dc_to_rgb(coefficients: np.ndarray) -> np.ndarray:
    """Return the unclamped colours (..., 3) of degree-0 `coefficients` (..., 3)."""
    colors: np.ndarray = coefficients * C0 + SH_COLOR_OFFSET
    return colors


def compute_sh_rotation_matrix(orthogonal: np.ndarray) -> np.ndarray:
    """Return the SH transform (16, 16) for the rotation or reflection `orthogonal` (3, 3).

    The transformed coefficients evaluate at `orthogonal @ d` to what the original ones evaluate to
    at d. Each degree maps to itself, so a least-squares fit on a few directions is exact, and a
    top-left block is the transform for a lower degree.
    """
    # A Fibonacci lattice on the unit sphere.
    heights, azimuths = np.linspace(-0.98, 0.98, 48), np.arange(48) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    directions = np.array([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])
    basis = np.column_stack(evaluate_sh_rest_basis(*directions))
    rotated_basis = np.column_stack(evaluate_sh_rest_basis(*(orthogonal @ directions)))
    matrix = np.eye(count_coefficients(MAX_DEGREE))
    matrix[1:, 1:] = np.linalg.lstsq(rotated_basis, basis)[0].round(12)
    return matrix
