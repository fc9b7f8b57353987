"""Detection of floaters: isolated splats in empty space."""

import itertools

import numpy as np

from ..core import parallel
from ..core.gaussians import Gaussians
from ..core.morton import compute_morton_keys
from ..formats import packing, spatial_sort

_NEIGHBOR_CELL_OFFSETS = sorted(itertools.product((0, -1, 1), repeat=3), key=np.count_nonzero)


def find_floaters(
    gaussians: Gaussians, radius_factor: float, min_neighbor_count: int
) -> np.ndarray:
    """Return which splats (N,) have fewer than `min_neighbor_count` neighbours.

    The search radius is about `radius_factor` times the larger of the splat's size and the scene's
    0.75 quantile, so that the sparse, large splats of a distant background are not floaters.
    Neighbours are counted in the 27 octree cells around the splat, at the level that matches its
    radius.
    """
    sizes = packing.transpose_to_planar(np.abs(gaussians.scales)).max(axis=0)
    radii = radius_factor * np.maximum(sizes, np.quantile(sizes[:: len(sizes) // 10_000 + 1], 0.75))
    min_corner, max_corner = packing.compute_bounds(gaussians.means)
    extent = max((max_corner - min_corner).max(), 1e-30)
    cells = spatial_sort.compute_octree_cells(gaussians.means, min_corner, extent)
    keys = np.concatenate(
        parallel.map_row_chunks(lambda rows: compute_morton_keys(cells[:, rows]), len(sizes))
    )
    order = keys.argsort()
    keys = keys[order]
    # Three cells span twice the radius.
    widths = np.maximum(radii * (2 / 3 * 2**spatial_sort.BITS_PER_AXIS / extent), 1)
    levels = np.rint(np.log2(widths)).clip(0, spatial_sort.BITS_PER_AXIS).astype(np.int64)
    is_floater = np.zeros(len(keys), bool)

    def search_chunk(rows: slice) -> None:
        remaining = order[rows]
        counts = np.zeros(len(remaining), np.int64)
        # Nearly all splats have enough neighbours in their own cell, which is the first offset.
        for offset in _NEIGHBOR_CELL_OFFSETS:
            level = levels[remaining]
            corner = (cells[:, remaining] >> level) + np.array(offset)[:, None] << level
            is_in_bounds = ((corner >= 0) & (corner < 2**spatial_sort.BITS_PER_AXIS)).all(axis=0)
            first_key = compute_morton_keys(corner * is_in_bounds)
            last_key = first_key | (1 << 3 * level) - 1
            counts += is_in_bounds * (
                keys.searchsorted(last_key, "right") - keys.searchsorted(first_key)
            )
            remaining, counts = (
                remaining[counts <= min_neighbor_count],
                counts[counts <= min_neighbor_count],
            )
        is_floater[remaining] = True

    parallel.map_row_chunks(search_chunk, len(keys), 8 * parallel.CHUNK_ROW_COUNT)
    return is_floater
