"""Projection, frustum culling and tile binning: builds a depth-sorted splat list for each tile."""

import math

import numpy as np

from ...core.raster_constants import MIN_ALPHA, NEAR_PLANE
from .. import columns
from ..math.ops import Scalar, Vector, maximum, minimum, sqrt
from ..math.projection import CameraParameters, project_splat
from ..math.spherical_harmonics import evaluate_sh
from ..math.vectors import dot, multiply_elementwise
from .frame_buffers import (
    RECORD_DEPTH,
    RECORD_FIRST_PAIR,
    RECORD_TILE_COUNT_X,
    RECORD_TILE_COUNT_Y,
    RECORD_TILE_X,
    RECORD_TILE_Y,
    TILE_SIZE,
    CpuFrameBuffers,
    CpuFrameLayout,
    get_group_range,
)
from .jit import jit_function, jit_inline, leading_zeros, trailing_zeros
from .simd import SIMD_WIDTH, create_lane_sequence, floor, pack_mask_bits
from .simd_math import LOG2_E, log2
from .simd_memory import load_scalar, store_vector, transpose_vectors

GROUP_STRIDE = columns.COLUMN_COUNT * SIMD_WIDTH  # Table floats per group of 16 splats.
EXP2_CONIC_SCALE = math.sqrt(LOG2_E / 2)  # k such that exp(−x²/2) = 2^(−(k·x)²).
LOG_MIN_ALPHA = math.log2(MIN_ALPHA)
EXTENT_MARGIN = 0.01  # Pixels added to every extent, to cover rounding errors.


@jit_inline
def _compute_tile_span(center: Scalar, extent: Scalar, image_size: int) -> Vector:
    """Return along one axis the first tile, the tile count and whether any pixel is covered."""
    first_pixel = maximum(-floor(0.5 + extent - center), 0.0)
    last_pixel = minimum(floor(center + extent - 0.5), image_size - 1)
    first_tile = floor(first_pixel * (1 / TILE_SIZE))
    return (
        first_tile,
        floor(last_pixel * (1 / TILE_SIZE)) - first_tile + 1,
        first_pixel <= last_pixel,
    )


@jit_inline
def _load_tile_bounds(records: np.ndarray, record_offset: int) -> tuple[int, int, int, int]:
    left = int(load_scalar(records, record_offset + RECORD_TILE_X))
    top = int(load_scalar(records, record_offset + RECORD_TILE_Y))
    return (
        left,
        top,
        int(load_scalar(records, record_offset + RECORD_TILE_COUNT_X)),
        int(load_scalar(records, record_offset + RECORD_TILE_COUNT_Y)),
    )


@jit_function
def project_chunk(
    table: np.ndarray,
    buffers: CpuFrameBuffers,
    layout: CpuFrameLayout,
    camera: CameraParameters,
    exposure_gain: Vector,
    chunk: int,
) -> None:
    """Project a chunk's splats, write their records, and count the chunk's pairs in each tile."""
    records, tile_pair_counts = buffers.records, buffers.tile_cursors[chunk]
    tile_pair_counts[:] = 0
    pair_count = 0
    first_group, end_group = get_group_range(layout, chunk)
    for group in range(first_group, end_group):
        rows = (table, group * GROUP_STRIDE)
        projected = project_splat(rows, camera, layout.antialiased)
        log_opacity = log2(maximum(projected.opacity, MIN_ALPHA))
        extent_sigmas = sqrt(maximum(log_opacity - LOG_MIN_ALPHA, 0.0)) * (1 / EXP2_CONIC_SCALE)
        left, span_x, overlaps_x = _compute_tile_span(
            projected.x, extent_sigmas * sqrt(projected.variance_x) + EXTENT_MARGIN, camera.width
        )
        top, span_y, overlaps_y = _compute_tile_span(
            projected.y, extent_sigmas * sqrt(projected.variance_y) + EXTENT_MARGIN, camera.height
        )
        is_visible = (
            (projected.depth >= NEAR_PLANE)
            & (projected.opacity >= MIN_ALPHA)
            & overlaps_x
            & overlaps_y
        )
        is_visible = is_visible & (
            create_lane_sequence(0) < layout.splat_count - group * SIMD_WIDTH
        )
        buffers.visibility_masks[group] = 0
        if not pack_mask_bits(is_visible):
            continue

        color = multiply_elementwise(evaluate_sh(rows, projected.ray, layout.degree), exposure_gain)
        is_finite = (
            projected.x + projected.y + projected.ey + 1 / projected.ex + dot(color, color)
        ) * 0 == 0
        remaining_lanes = buffers.visibility_masks[group] = pack_mask_bits(is_visible & is_finite)
        footprint = (
            projected.x,
            projected.y,
            projected.ex * EXP2_CONIC_SCALE,
            projected.ey * EXP2_CONIC_SCALE,
            projected.fy * EXP2_CONIC_SCALE,
            log_opacity,
        )
        # The last two elements only pad the record to 16 floats.
        binning_fields = (projected.depth, left, top, span_x, span_y, span_y, span_y)
        splat_records = transpose_vectors(footprint + color + binning_fields)
        for lane in range(SIMD_WIDTH):
            store_vector(records, (group * SIMD_WIDTH + lane) * SIMD_WIDTH, splat_records[lane])
        while remaining_lanes:
            x, y, tile_count_x, tile_count_y = _load_tile_bounds(
                records, (group * SIMD_WIDTH + trailing_zeros(remaining_lanes)) * SIMD_WIDTH
            )
            remaining_lanes &= remaining_lanes - 1
            pair_count += tile_count_x * tile_count_y
            for row in range(y, y + tile_count_y):
                tile = row * layout.tile_count_x + x
                end_tile = tile + tile_count_x
                while tile < end_tile:
                    tile_pair_counts[np.uint64(tile)] += 1
                    tile += 1
    buffers.chunk_pair_offsets[chunk] = pair_count


@jit_function
def allocate_tile_ranges(buffers: CpuFrameBuffers) -> None:
    """Convert the pair counts to offsets by prefix sums. Cursors are relative to their tile."""
    chunk_count, tile_count = buffers.tile_cursors.shape
    tile_offsets = buffers.tile_offsets
    tile_offsets[:] = 0
    pair_count = 0
    for chunk in range(chunk_count):
        buffers.chunk_pair_offsets[chunk], pair_count = (
            pair_count,
            pair_count + buffers.chunk_pair_offsets[chunk],
        )
        cursors = buffers.tile_cursors[chunk]
        for tile in range(tile_count):
            count = cursors[tile]
            cursors[tile] = tile_offsets[tile + 1]
            tile_offsets[tile + 1] += count
    for tile in range(tile_count):
        tile_offsets[tile + 1] += tile_offsets[tile]


@jit_function
def write_chunk_keys(buffers: CpuFrameBuffers, layout: CpuFrameLayout, chunk: int) -> None:
    """Write the sort key of each of a chunk's splats to the range of every tile it overlaps."""
    cursors = buffers.tile_cursors[chunk]
    keys = buffers.sort_keys
    tile_offsets = buffers.tile_offsets
    pair = buffers.chunk_pair_offsets[chunk]
    first_group, end_group = get_group_range(layout, chunk)
    for group in range(first_group, end_group):
        remaining_lanes = np.int64(buffers.visibility_masks[group])
        while remaining_lanes:
            splat = group * SIMD_WIDTH + trailing_zeros(remaining_lanes)
            remaining_lanes &= remaining_lanes - 1
            x, y, tile_count_x, tile_count_y = _load_tile_bounds(
                buffers.records, splat * SIMD_WIDTH
            )
            buffers.records_int32[splat * SIMD_WIDTH + RECORD_FIRST_PAIR] = pair
            pair += tile_count_x * tile_count_y
            # Positive floats have the same order as their bit patterns.
            key = (
                np.int64(load_scalar(buffers.records_int32, splat * SIMD_WIDTH + RECORD_DEPTH))
                << 32
                | splat
            )
            for row in range(y, y + tile_count_y):
                for tile in range(
                    row * layout.tile_count_x + x, row * layout.tile_count_x + x + tile_count_x
                ):
                    cursor = load_scalar(cursors, tile)
                    keys[np.uint64(load_scalar(tile_offsets, tile) + cursor)] = key
                    cursors[np.uint64(tile)] = cursor + 1


@jit_function
def sort_by_depth(keys: np.ndarray, scratch_keys: np.ndarray, histogram: np.ndarray) -> None:
    """Sort `keys` in place with a stable LSD radix sort of the depth bits that differ."""
    key_count = len(keys)
    if key_count < 2:
        return
    min_key, max_key = keys[0], keys[0]
    for index in range(key_count):
        min_key, max_key = min(min_key, keys[index]), max(max_key, keys[index])
    min_key = min_key >> 32 << 32
    bit_count = 64 - leading_zeros((max_key - min_key) >> 32)
    pass_count = 2 if bit_count <= 22 and (1 << (bit_count + 1) // 2) <= 4 * key_count else 4
    digit_bits = (bit_count + pass_count - 1) // pass_count
    digit_mask = (1 << digit_bits) - 1
    # The pass count is even, so the result ends in the caller's array.
    for pass_index in range(pass_count):
        shift = 32 + pass_index * digit_bits
        histogram[: digit_mask + 1] = 0
        for index in range(key_count):
            histogram[np.uint64((keys[index] - min_key) >> shift & digit_mask)] += 1
        offset = 0
        for digit in range(digit_mask + 1):
            histogram[digit], offset = offset, offset + histogram[digit]
        for index in range(key_count):
            key = keys[index]
            bucket = np.uint64((key - min_key) >> shift & digit_mask)
            scratch_keys[np.uint64(histogram[bucket])] = key
            histogram[bucket] += 1
        keys, scratch_keys = scratch_keys, keys
