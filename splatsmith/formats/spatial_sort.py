"""Octree cells, and the Hilbert order, which keeps consecutive splats close.

The Hilbert curve has none of the discontinuities of Morton order, so chunks have tighter bounds and
smaller deltas.
"""

from functools import cache

import numpy as np

from ..core import parallel
from ..core.morton import compute_morton_keys
from .packing import compute_bounds, transpose_to_planar

BITS_PER_AXIS = 21
_LEVELS_PER_LOOKUP = 3  # Octree levels per table lookup.


def compute_octree_cells(
    means: np.ndarray, min_corner: np.ndarray, edge_length: float
) -> np.ndarray:
    """Return the 21-bit cells (3, N) of `means` (N, 3) in the cube at `min_corner`."""
    cells: np.ndarray = (
        (transpose_to_planar(means) - min_corner[:, None])
        * ((2**BITS_PER_AXIS - 1) / max(edge_length, 1e-30))
    ).astype(np.int64)
    return cells


def compute_hilbert_order(means: np.ndarray) -> np.ndarray:
    """Return the indices (N,) that sort `means` (N, 3) along a Hilbert curve."""
    low, high = compute_bounds(means)
    keys = np.empty(len(means), np.int64)
    transitions, bits_per_lookup = _build_hilbert_transition_table(), 3 * _LEVELS_PER_LOOKUP
    digit_mask = (1 << bits_per_lookup) - 1

    def encode_chunk(rows: slice) -> None:
        morton = compute_morton_keys(compute_octree_cells(means[rows], low, (high - low).max()))
        key, transition = np.zeros((2, len(morton)), np.int64)
        for shift in range(3 * BITS_PER_AXIS - bits_per_lookup, -1, -bits_per_lookup):
            transition = transitions.take(transition & ~digit_mask | morton >> shift & digit_mask)
            key = key << bits_per_lookup | transition & digit_mask
        keys[rows] = key

    parallel.map_row_chunks(encode_chunk, len(means), 2 * parallel.CHUNK_ROW_COUNT)
    return keys.argsort()


@cache
def _build_hilbert_transition_table() -> np.ndarray:
    """Build the table from (state, Morton digits) to (next state, Hilbert digits).

    Each pair is packed into one integer. A state is the corner at which the curve enters a cell and
    the axis along which it exits (Hamilton, Compact Hilbert Indices).
    """
    ranks = np.array([0, 1, 3, 2, 7, 6, 4, 5])  # The inverse of the Gray code.
    corners, axes = np.array([0, 0, 0, 3, 3, 6, 6, 5]), np.array([0, 1, 1, 2, 2, 1, 1, 0])
    state, morton = np.divmod(np.arange(24 * 8**_LEVELS_PER_LOOKUP), 8**_LEVELS_PER_LOOKUP)
    axis, corner = np.divmod(state, 8)
    hilbert = np.zeros_like(morton)
    for level in reversed(range(_LEVELS_PER_LOOKUP)):
        bit_rotation = (axis + 1) % 3
        # Multiplying three bits by 9 repeats them, so a right shift then rotates them.
        rank = ranks[((morton >> 3 * level & 7) ^ corner) * 9 >> bit_rotation & 7]
        corner = corner ^ (corners[rank] * 9 >> 3 - bit_rotation & 7)
        axis = (axis + axes[rank] + 1) % 3
        hilbert = hilbert * 8 + rank
    transitions: np.ndarray = (axis * 8 + corner) * 8**_LEVELS_PER_LOOKUP + hilbert
    return transitions
