"""Morton (Z-order) keys."""

import numpy as np

_BIT_INTERLEAVE_MASKS = (
    (32, 0x1F00000000FFFF),
    (16, 0x1F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)


def compute_morton_keys(cells: np.ndarray) -> np.ndarray:
    """Interleave int64 `cells` (3, N), of up to 21 bits per axis, into keys (N,); x is bit 0.

    Each octree node is a contiguous range of keys.
    """
    for shift, mask in _BIT_INTERLEAVE_MASKS:
        cells = (cells | cells << shift) & mask
    keys: np.ndarray = cells[0] | cells[1] << 1 | cells[2] << 2
    return keys
