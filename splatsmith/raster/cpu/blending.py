"""Front-to-back alpha blending of one tile: the forward and the backward pass.

A splat visits only the 4 × 4 blocks that its ellipse overlaps and that are not yet saturated. The
state of each block is stored as consecutive SIMD vectors in the thread's scratch memory.
"""

import numpy as np

from ...core.raster_constants import MAX_ALPHA, MIN_TRANSMITTANCE
from ..math.ops import Scalar, Vector, maximum, minimum, sqrt, where
from .binning import EXTENT_MARGIN, LOG_MIN_ALPHA
from .frame_buffers import (
    BLOCKS_PER_TILE,
    RECORD_BLUE,
    RECORD_EX,
    RECORD_EY,
    RECORD_FIRST_PAIR,
    RECORD_FY,
    RECORD_GREEN,
    RECORD_LOG_OPACITY,
    RECORD_RED,
    RECORD_TILE_COUNT_X,
    RECORD_TILE_X,
    RECORD_TILE_Y,
    RECORD_X,
    RECORD_Y,
    TILE_SIZE,
    CpuFrameBuffers,
    CpuFrameLayout,
    get_tile_origin,
)
from .jit import jit_function, jit_inline, trailing_zeros
from .simd import SIMD_WIDTH, broadcast_scalar, create_lane_sequence, floor, pack_mask_bits
from .simd_math import compute_power_of_two, exp2
from .simd_memory import (
    load_scalar,
    load_vector,
    load_vector_block,
    request_prefetch,
    store_vector,
    sum_each_vector,
    transpose_vectors,
)

# Offsets in a block's state. STATE_COLOR is the accumulated colour in the forward pass, and
# ∂L/∂colour in the backward pass, where STATE_REMAINDER is its dot product with the colour that is
# not yet accumulated. A terminated pixel has a negative transmittance.
STATE_COLOR, STATE_TRANSMITTANCE, STATE_REMAINDER = 0, 3 * SIMD_WIDTH, 4 * SIMD_WIDTH
BLOCK_STATE_SIZE = 5 * SIMD_WIDTH
TILE_STATE_SIZE = BLOCKS_PER_TILE * BLOCK_STATE_SIZE
_BATCH_OFFSET = TILE_STATE_SIZE  # A batch of 16 records.
# The batch's block masks, each as four floats that hold 16 bits.
_BLOCK_MASKS_OFFSET = _BATCH_OFFSET + SIMD_WIDTH * SIMD_WIDTH

_BLOCK_X = (np.arange(BLOCKS_PER_TILE) % 8 * 4).astype(np.float32)
_BLOCK_Y = (np.arange(BLOCKS_PER_TILE) // 8 * 4).astype(np.float32)
_SPLAT_INDEX_MASK = (1 << 32) - 1


@jit_inline
def _get_pixel_centers() -> Vector:
    """Return the x and y of the 16 pixel centres of a block, relative to its corner."""
    lane = create_lane_sequence(0)
    row = floor(lane * 0.25)
    return lane - 4 * row + 0.5, row + 0.5


@jit_inline
def _compute_block_masks(scratch: np.ndarray, left: int, top: int) -> None:
    """Compute each batch splat's block mask, from its ellipse's exact span in each block row."""
    record = transpose_vectors(load_vector_block(scratch, _BATCH_OFFSET))
    x = record[RECORD_X] - left
    y = record[RECORD_Y] - top
    fy = record[RECORD_FY]
    squared_radius = maximum(record[RECORD_LOG_OPACITY] - LOG_MIN_ALPHA, 0.0)
    radius = sqrt(squared_radius)
    shear = record[RECORD_EY] / fy
    blocks_per_e = 0.25 / record[RECORD_EX]
    leftmost_f = shear * radius / sqrt(1 + shear * shear)  # The f coordinate of the leftmost point.
    for word in range(4):
        mask = broadcast_scalar(0.0)
        for row in range(2 * word + 1, 2 * word - 1, -1):
            top_f = maximum((4 * row + 0.5 - EXTENT_MARGIN - y) * fy, -radius)
            bottom_f = minimum((4 * row + 3.5 + EXTENT_MARGIN - y) * fy, radius)
            left_f = minimum(maximum(leftmost_f, top_f), bottom_f)
            right_f = minimum(maximum(-leftmost_f, top_f), bottom_f)
            left_extent = (
                sqrt(maximum(squared_radius - left_f * left_f, 0.0)) + shear * left_f
            ) * blocks_per_e
            right_extent = (
                sqrt(maximum(squared_radius - right_f * right_f, 0.0)) - shear * right_f
            ) * blocks_per_e
            first_block = maximum(-floor(left_extent + (3.5 + EXTENT_MARGIN - x) * 0.25), 0.0)
            end_block = minimum(floor(right_extent + (3.5 + EXTENT_MARGIN + x) * 0.25), 8.0)
            mask = mask * 256 + where(
                (first_block < end_block) & (top_f <= bottom_f),
                compute_power_of_two(end_block) - compute_power_of_two(first_block),
                0.0,
            )
        store_vector(scratch, _BLOCK_MASKS_OFFSET + word * SIMD_WIDTH, mask)


@jit_inline
def _load_block_mask(scratch: np.ndarray, lane: int) -> int:
    mask = 0
    for word in range(4):
        mask |= (
            int(load_scalar(scratch, _BLOCK_MASKS_OFFSET + word * SIMD_WIDTH + lane)) << 16 * word
        )
    return mask


@jit_inline
def _load_footprint(records: np.ndarray, record_offset: int, x: Scalar, y: Scalar) -> Vector:
    """Return e and f at the pixels (x, y), their derivatives ex, ey, fy, and log2(opacity)."""
    ex = broadcast_scalar(load_scalar(records, record_offset + RECORD_EX))
    ey = broadcast_scalar(load_scalar(records, record_offset + RECORD_EY))
    fy = broadcast_scalar(load_scalar(records, record_offset + RECORD_FY))
    dx = x - load_scalar(records, record_offset + RECORD_X)
    dy = y - load_scalar(records, record_offset + RECORD_Y)
    return (
        ex * dx + ey * dy,
        fy * dy,
        ex,
        ey,
        fy,
        broadcast_scalar(load_scalar(records, record_offset + RECORD_LOG_OPACITY)),
    )


@jit_inline
def _load_color(records: np.ndarray, record_offset: int) -> Vector:
    red = load_scalar(records, record_offset + RECORD_RED)
    green = load_scalar(records, record_offset + RECORD_GREEN)
    return (
        broadcast_scalar(red),
        broadcast_scalar(green),
        broadcast_scalar(load_scalar(records, record_offset + RECORD_BLUE)),
    )


@jit_inline
def _composite_block(scratch: np.ndarray, block: int, footprint: Vector) -> Vector:
    """Apply a splat to a block's transmittance; return α, α·T, e, f and the active-pixel mask."""
    e0, f0, ex, ey, fy, log_opacity = footprint
    block_x, block_y = load_scalar(_BLOCK_X, block), load_scalar(_BLOCK_Y, block)
    e, f = e0 + ex * block_x + ey * block_y, f0 + fy * block_y
    log_alpha = log_opacity - f * f - e * e
    alpha = where(log_alpha >= LOG_MIN_ALPHA, minimum(exp2(log_alpha), MAX_ALPHA), 0.0)
    transmittance = load_vector(scratch, block * BLOCK_STATE_SIZE + STATE_TRANSMITTANCE)
    next_transmittance = transmittance - alpha * transmittance
    is_active = next_transmittance > MIN_TRANSMITTANCE
    store_vector(
        scratch,
        block * BLOCK_STATE_SIZE + STATE_TRANSMITTANCE,
        where(is_active, next_transmittance, -abs(transmittance)),
    )
    return (
        where(is_active, alpha, 0.0),
        where(is_active, alpha * transmittance, 0.0),
        e,
        f,
        is_active,
    )


@jit_function
def blend_tile(
    buffers: CpuFrameBuffers,
    layout: CpuFrameLayout,
    tile: int,
    scratch: np.ndarray,
    active_block_mask: int,
) -> None:
    """Blend `tile`: write colour and transmittance to `scratch`, and each pair's block mask.

    `active_block_mask` has a bit for each block that overlaps the image.
    """
    records, keys, masks = buffers.records, buffers.sort_keys, buffers.block_masks
    for block in range(BLOCKS_PER_TILE):
        for channel in range(3):
            store_vector(
                scratch,
                block * BLOCK_STATE_SIZE + STATE_COLOR + channel * SIMD_WIDTH,
                broadcast_scalar(0.0),
            )
        store_vector(scratch, block * BLOCK_STATE_SIZE + STATE_TRANSMITTANCE, broadcast_scalar(1.0))
    left, top, _ = get_tile_origin(layout, tile)
    x, y = _get_pixel_centers()
    x, y = x + left, y + top
    end_pair = buffers.tile_offsets[tile + 1]
    for first_pair in range(buffers.tile_offsets[tile], end_pair, SIMD_WIDTH):
        if not active_block_mask:
            masks[first_pair:end_pair] = 0
            return
        for lane in range(SIMD_WIDTH):
            record_offset = (
                load_scalar(keys, min(first_pair + lane, end_pair - 1)) & _SPLAT_INDEX_MASK
            ) * SIMD_WIDTH
            store_vector(
                scratch, _BATCH_OFFSET + lane * SIMD_WIDTH, load_vector(records, record_offset)
            )
            request_prefetch(
                records,
                (
                    load_scalar(keys, min(first_pair + lane + SIMD_WIDTH, end_pair - 1))
                    & _SPLAT_INDEX_MASK
                )
                * SIMD_WIDTH,
            )
        _compute_block_masks(scratch, left, top)
        # Saturated blocks are dropped only at the next batch, which avoids a dependency between
        # consecutive splats.
        batch_block_mask = active_block_mask
        for lane in range(min(SIMD_WIDTH, end_pair - first_pair)):
            mask = masks[np.uint64(first_pair + lane)] = (
                _load_block_mask(scratch, lane) & batch_block_mask
            )
            footprint = _load_footprint(scratch, _BATCH_OFFSET + lane * SIMD_WIDTH, x, y)
            color = _load_color(scratch, _BATCH_OFFSET + lane * SIMD_WIDTH)
            while mask:
                block = trailing_zeros(mask)
                mask &= mask - 1
                _, weight, _, _, is_active = _composite_block(scratch, block, footprint)
                for channel in range(3):
                    offset = block * BLOCK_STATE_SIZE + STATE_COLOR + channel * SIMD_WIDTH
                    store_vector(
                        scratch, offset, load_vector(scratch, offset) + weight * color[channel]
                    )
                active_block_mask &= ~(np.int64(pack_mask_bits(is_active) == 0) << block)


@jit_inline
def _get_gradient_offset(
    buffers: CpuFrameBuffers, record_offset: int, tile_x: int, tile_y: int
) -> int:
    """Return the offset in `pair_gradients` of a splat's pair with the tile (tile_x, tile_y)."""
    left = int(load_scalar(buffers.records, record_offset + RECORD_TILE_X))
    top = int(load_scalar(buffers.records, record_offset + RECORD_TILE_Y))
    tile_index = (
        (tile_y - top) * int(load_scalar(buffers.records, record_offset + RECORD_TILE_COUNT_X))
        + tile_x
        - left
    )
    first_pair: int = load_scalar(buffers.records_int32, record_offset + RECORD_FIRST_PAIR)
    return (first_pair + tile_index) * SIMD_WIDTH


@jit_function
def blend_tile_backward(
    buffers: CpuFrameBuffers, layout: CpuFrameLayout, tile: int, scratch: np.ndarray
) -> None:
    """Write each pair's PAIR_* sums, from the state that `compute_pixel_gradients` initialised.

    A pixel's colour is C = Σ w_i·c_i + T·background, with w_i = α_i·T_i, T_i = Π_{j<i} (1 − α_j)
    and the final transmittance T. Every term behind splat i has the factor 1 − α_i. So, with
    g = ∂L/∂C and the remainder R_i = g·(C − Σ_{j≤i} w_j·c_j):

        ∂L/∂c_i = w_i·g
        p = α_i·∂L/∂α_i = w_i·(g·c_i) − R_i·α_i / (1 − α_i), or 0 where α_i is clamped

    R starts at g·C and loses one term per splat, so this pass also runs front to back and repeats
    the forward pass's transmittances exactly. The gradient of the screen position is proportional
    to p·(ex·e, ey·e + fy·f); its L1 norm is summed as the screen gradient. Each pair has its own
    output vector, so tiles do not race.
    """
    records, keys = buffers.records, buffers.sort_keys
    left, top, _ = get_tile_origin(layout, tile)
    tile_x, tile_y = left // TILE_SIZE, top // TILE_SIZE
    x, y = _get_pixel_centers()
    x, y = x + left, y + top
    zero = broadcast_scalar(0.0)
    end_pair = buffers.tile_offsets[tile + 1]
    for pair in range(buffers.tile_offsets[tile], end_pair):
        request_prefetch(
            records,
            (load_scalar(keys, min(pair + 8, end_pair - 1)) & _SPLAT_INDEX_MASK) * SIMD_WIDTH,
        )
        record_offset = (load_scalar(keys, pair) & _SPLAT_INDEX_MASK) * SIMD_WIDTH
        mask = load_scalar(buffers.block_masks, pair)
        gradient_offset = _get_gradient_offset(buffers, record_offset, tile_x, tile_y)
        if not mask:
            store_vector(buffers.pair_gradients, gradient_offset, zero)
            continue
        footprint = _load_footprint(records, record_offset, x, y)
        _, _, ex, ey, fy, _ = footprint
        red, green, blue = _load_color(records, record_offset)
        sum_p = sum_pe = sum_pf = sum_pee = sum_pef = sum_pff = zero
        grad_red = grad_green = grad_blue = zero
        screen_gradient = blend_weight = sensitivity = zero
        while mask:
            block = trailing_zeros(mask)
            mask &= mask - 1
            alpha, weight, e, f, _ = _composite_block(scratch, block, footprint)
            state_offset = block * BLOCK_STATE_SIZE
            pixel_grad_r = load_vector(scratch, state_offset + STATE_COLOR)
            pixel_grad_g = load_vector(scratch, state_offset + STATE_COLOR + SIMD_WIDTH)
            pixel_grad_b = load_vector(scratch, state_offset + STATE_COLOR + 2 * SIMD_WIDTH)
            contribution = weight * (
                red * pixel_grad_r + green * pixel_grad_g + blue * pixel_grad_b
            )
            remainder = load_vector(scratch, state_offset + STATE_REMAINDER) - contribution
            store_vector(scratch, state_offset + STATE_REMAINDER, remainder)
            p = where(alpha < MAX_ALPHA, contribution - remainder * (alpha / (1 - alpha)), 0.0)
            pe, pf = p * e, p * f
            sum_p, sum_pe, sum_pf = sum_p + p, sum_pe + pe, sum_pf + pf
            sum_pee, sum_pef, sum_pff = sum_pee + pe * e, sum_pef + pe * f, sum_pff + pf * f
            grad_red = grad_red + weight * pixel_grad_r
            grad_green = grad_green + weight * pixel_grad_g
            grad_blue = grad_blue + weight * pixel_grad_b
            screen_gradient = screen_gradient + ex * abs(pe) + abs(ey * pe + fy * pf)
            blend_weight, sensitivity = blend_weight + weight, sensitivity + p * p
        # In the order of the PAIR_* indices.
        sums = (
            sum_p,
            sum_pe,
            sum_pf,
            sum_pee,
            sum_pef,
            sum_pff,
            grad_red,
            grad_green,
            grad_blue,
            screen_gradient,
            blend_weight,
            sensitivity,
        )
        store_vector(buffers.pair_gradients, gradient_offset, sum_each_vector(sums))
