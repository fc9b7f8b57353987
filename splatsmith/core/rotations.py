"""Quaternions (w x y z) and rotation matrices."""

from typing import Any

import numpy as np


def compute_rotation_entries(w: Any, x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """Return the 9 row-major matrix entries of a unit quaternion, using arithmetic only."""
    return (
        1 - 2 * (y * y + z * z),
        2 * (x * y - w * z),
        2 * (x * z + w * y),
        2 * (x * y + w * z),
        1 - 2 * (x * x + z * z),
        2 * (y * z - w * x),
        2 * (x * z - w * y),
        2 * (y * z + w * x),
        1 - 2 * (x * x + y * y),
    )


def convert_quats_to_matrices(quats: np.ndarray) -> np.ndarray:
    """Return the rotations (..., 3, 3) of unnormalised `quats` (..., 4); zero gives identity."""
    unit_quats = quats / np.maximum(np.linalg.norm(quats, axis=-1, keepdims=True), 1e-20)
    entries = compute_rotation_entries(*np.moveaxis(unit_quats, -1, 0))
    return np.stack(entries, axis=-1).reshape(*quats.shape[:-1], 3, 3)


def convert_matrices_to_quats(matrices: np.ndarray) -> np.ndarray:
    """Return the unit quaternions (..., 4) of the rotation `matrices` (..., 3, 3)."""
    (a, b, c), (d, e, f), (g, h, i) = np.moveaxis(matrices, (-2, -1), (0, 1))
    # Row k is 4·q[k]·q. The row with the largest diagonal entry is the best conditioned.
    rows = np.array(
        [
            [1 + a + e + i, h - f, c - g, d - b],
            [h - f, 1 + a - e - i, b + d, c + g],
            [c - g, b + d, 1 - a + e - i, f + h],
            [d - b, c + g, f + h, 1 - a - e + i],
        ]
    )
    pivots = np.diagonal(rows).argmax(axis=-1)
    quats = np.moveaxis(np.take_along_axis(rows, pivots[None, None], axis=0)[0], 0, -1)
    unit_quats: np.ndarray = quats / np.linalg.norm(quats, axis=-1, keepdims=True)
    return unit_quats


def normalize_quats(quats: np.ndarray) -> np.ndarray:
    """Return `quats` (N, 4) at unit length; a zero quaternion becomes the identity."""
    lengths = np.sqrt(np.einsum("ij,ij->i", quats, quats))
    unit_quats: np.ndarray = quats / np.maximum(lengths, 1e-20)[:, None]
    unit_quats[lengths == 0] = 1, 0, 0, 0
    return unit_quats


def compute_quat_product_matrix(quat: np.ndarray) -> np.ndarray:
    """Return M (4, 4) such that `quats @ M` is the Hamilton product of `quat` and each row."""
    w, x, y, z = quat
    return np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
