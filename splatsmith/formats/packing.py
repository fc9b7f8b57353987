"""Bit packing, quaternion encoding and array helpers that the compressed formats share."""

import numpy as np

from ..core import rotations

# Row k permutes (largest component, the three others) into quaternion order, where k is the index
# of the largest component.
_SMALLEST_THREE_PERMUTATIONS = np.array([[0, 1, 2, 3], [1, 0, 2, 3], [1, 2, 0, 3], [1, 2, 3, 0]])


def compute_bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum corners (3,) of the bounding box of `points` (N, 3).

    Reducing each column separately is ten times faster than reducing along axis 0.
    """
    low, high = np.array([(column.min(), column.max()) for column in points.T], float).T
    return low, high


def transpose_to_planar(rows: np.ndarray) -> np.ndarray:
    """Return `rows` (N, C) as a contiguous (C, N) array, on which NumPy is faster for small C."""
    return np.ascontiguousarray(rows.T)


def round_to_uint8(values: np.ndarray) -> np.ndarray:
    codes: np.ndarray = np.rint(values).clip(0, 255).astype(np.uint8)
    return codes


def encode_smallest_three(quats: np.ndarray) -> np.ndarray:
    """Return x, y, z (3, N) of unit quaternions equivalent to `quats` (N, 4), with w largest and
    positive.

    A 180° rotation about a principal axis leaves an ellipsoid unchanged and permutes the components
    of its quaternion. The omitted component can therefore always be w, so its index is constant and
    compresses to nothing.
    """
    w, x, y, z = transpose_to_planar(rotations.normalize_quats(quats))
    swap_mask = np.maximum(abs(y), abs(z)) > np.maximum(abs(w), abs(x))
    w, x, y, z = np.where(swap_mask, (-y, -z, w, x), (w, x, y, z))
    permuted = np.where(abs(x) > abs(w), (-x, w, z, -y), (w, x, y, z))
    components: np.ndarray = permuted[1:] * np.sign(permuted[0])
    return components


def decode_smallest_three(components: np.ndarray, largest_indices: np.ndarray) -> np.ndarray:
    """Return unit quaternions (N, 4) from three `components` (3, N) and the index (N,) of the
    omitted one.
    """
    largest = np.sqrt(np.maximum(1 - (components * components).sum(axis=0), 0))
    return np.take_along_axis(
        np.array([largest, *components]).T,
        _SMALLEST_THREE_PERMUTATIONS.take(largest_indices, axis=0),
        1,
    )


def unpack_bit_fields(words: np.ndarray, bit_widths: tuple[int, ...]) -> np.ndarray:
    """Split 32-bit `words` (N,) into fields (len(bit_widths), N), most significant first."""
    shifts = np.cumsum((0, *bit_widths[:0:-1]))[::-1]
    fields = zip(shifts.tolist(), bit_widths, strict=True)
    return np.array([words >> shift & (1 << width) - 1 for shift, width in fields])


def pack_bit_fields(fields: np.ndarray, bit_widths: tuple[int, ...]) -> np.ndarray:
    """Pack `fields` (len(bit_widths), N) into uint32 words (N,). Inverts `unpack_bit_fields`."""
    words = np.zeros(fields.shape[1:], np.uint32)
    for values, width in zip(fields.astype(np.uint32), bit_widths, strict=True):
        words <<= width
        words |= values
    return words


def compute_importance_weights(scales: np.ndarray, opacities: np.ndarray) -> np.ndarray:
    """Return each splat's weight (N,) in the quantisation error, normalised to a mean of 1.

    The weight is opacity times the fourth root of the surface area. It is sublinear in area because
    large splats are mostly distant or occluded.
    """
    x, y, z = transpose_to_planar(np.abs(scales)).astype(float)
    weights = opacities.clip(0.004, 1) * np.sqrt(np.sqrt(x * y + y * z + z * x + 1e-60))
    normalized_weights: np.ndarray = (weights / weights.mean()).astype(np.float32)
    return normalized_weights
