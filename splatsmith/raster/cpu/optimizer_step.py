"""The per-splat backward pass, from the pair sums to parameter gradients, fused with Adam."""

import numpy as np

from ...core.harmonics import C0
from .. import columns
from ..math import adam
from ..math.ops import Vector, get_column, sqrt, where
from ..math.projection import (
    CameraParameters,
    compute_projection_gradients,
    get_opacity,
    project_splat,
)
from ..math.spherical_harmonics import compute_sh_mean_gradient, update_sh_rest
from ..math.vectors import add_scaled_vector, dot, multiply_elementwise, scale_vector
from ..model import StepParameters
from .binning import EXP2_CONIC_SCALE, GROUP_STRIDE
from .frame_buffers import (
    PAIR_BLEND_WEIGHT,
    PAIR_GRAD_BLUE,
    PAIR_GRAD_GREEN,
    PAIR_GRAD_RED,
    PAIR_P,
    PAIR_PE,
    PAIR_PEE,
    PAIR_PEF,
    PAIR_PF,
    PAIR_PFF,
    PAIR_SCREEN_GRADIENT,
    PAIR_SENSITIVITY,
    RECORD_BLUE,
    RECORD_FIRST_PAIR,
    RECORD_GREEN,
    RECORD_RED,
    RECORD_TILE_COUNT_X,
    RECORD_TILE_COUNT_Y,
    CpuFrameBuffers,
    CpuFrameLayout,
    get_group_range,
)
from .jit import jit_function, jit_inline, trailing_zeros
from .simd import SIMD_WIDTH, broadcast_scalar, pack_mask_bits, sum_lanes
from .simd_memory import (
    load_scalar,
    load_vector,
    load_vector_block,
    store_vector,
    transpose_vectors,
)


@jit_inline
def _sum_pair_gradients(buffers: CpuFrameBuffers, group: int, scratch: np.ndarray) -> Vector:
    """Sum each splat's pair vectors in a fixed order; return them with one lane per splat."""
    for lane in range(SIMD_WIDTH):
        store_vector(scratch, lane * SIMD_WIDTH, broadcast_scalar(0.0))
    remaining_lanes = np.int64(buffers.visibility_masks[group])
    while remaining_lanes:
        lane = trailing_zeros(remaining_lanes)
        remaining_lanes &= remaining_lanes - 1
        record_offset = (group * SIMD_WIDTH + lane) * SIMD_WIDTH
        first_pair = load_scalar(buffers.records_int32, record_offset + RECORD_FIRST_PAIR)
        pair_count = int(
            load_scalar(buffers.records, record_offset + RECORD_TILE_COUNT_X)
            * load_scalar(buffers.records, record_offset + RECORD_TILE_COUNT_Y)
        )
        sums = load_vector(buffers.pair_gradients, first_pair * SIMD_WIDTH)
        for pair in range(first_pair + 1, first_pair + pair_count):
            sums = sums + load_vector(buffers.pair_gradients, pair * SIMD_WIDTH)
        store_vector(scratch, lane * SIMD_WIDTH, sums)
    splat_sums: Vector = transpose_vectors(load_vector_block(scratch, 0))
    return splat_sums


@jit_function
def update_chunk(
    table: np.ndarray,
    buffers: CpuFrameBuffers,
    layout: CpuFrameLayout,
    camera: CameraParameters,
    step: StepParameters,
    chunk: int,
    scratch: np.ndarray,
) -> None:
    """Compute the parameter gradients of a chunk's splats, and apply the Adam step.

    α is proportional to the opacity, so ∂L/∂opacity = sum(α·∂L/∂α) / opacity. The blended colour is
    exposure_gain·max(0.5 + C0·sh_dc + …, 0), so its gradient is multiplied by the gain, is 0 where
    clamped, and gives ∂L/∂sh_dc when multiplied by C0.
    """
    chunk_squared_norm = zero = broadcast_scalar(0.0)
    first_group, end_group = get_group_range(layout, chunk)
    for group in range(first_group, end_group):
        rows = (table, group * GROUP_STRIDE)
        sums = _sum_pair_gradients(buffers, group, scratch)
        is_visible = sums[PAIR_BLEND_WEIGHT] > 0
        if not pack_mask_bits(is_visible):
            if pack_mask_bits(get_column(rows, columns.ADMM_RHO) > 0):
                adam.update_opacity(
                    rows,
                    zero,
                    is_visible,
                    adam.update_bias_correction(rows, is_visible, step),
                    step,
                )
            continue

        projected = project_splat(rows, camera, layout.antialiased)
        # Remove EXP2_CONIC_SCALE from e and f.
        linear_scale, quadratic_scale = 1 / EXP2_CONIC_SCALE, 1 / EXP2_CONIC_SCALE**2
        moments = (
            sums[PAIR_P],
            sums[PAIR_PE] * linear_scale,
            sums[PAIR_PF] * linear_scale,
            sums[PAIR_PEE] * quadratic_scale,
            sums[PAIR_PEF] * quadratic_scale,
            sums[PAIR_PFF] * quadratic_scale,
        )
        grad_mean, grad_rotation, grad_log_scales = compute_projection_gradients(
            projected, camera, moments, layout.antialiased
        )
        grad_opacity = sums[PAIR_P] / get_opacity(rows)
        record = transpose_vectors(
            load_vector_block(buffers.records, group * SIMD_WIDTH * SIMD_WIDTH)
        )
        grad_color = (
            where(record[RECORD_RED] > 0, sums[PAIR_GRAD_RED] * step.exposure_gain[0], 0.0),
            where(record[RECORD_GREEN] > 0, sums[PAIR_GRAD_GREEN] * step.exposure_gain[1], 0.0),
            where(record[RECORD_BLUE] > 0, sums[PAIR_GRAD_BLUE] * step.exposure_gain[2], 0.0),
        )
        grad_mean = add_scaled_vector(
            grad_mean, compute_sh_mean_gradient(rows, projected.ray, layout.degree, grad_color), 1.0
        )
        grad_sh_dc = scale_vector(grad_color, C0)

        squared_norm = (
            dot(grad_mean, grad_mean)
            + dot(grad_rotation, grad_rotation)
            + dot(grad_log_scales, grad_log_scales)
        )
        squared_norm += grad_opacity * grad_opacity + dot(grad_sh_dc, grad_sh_dc)
        is_visible = is_visible & (squared_norm < np.inf)  # Skip splats with a non-finite gradient.
        chunk_squared_norm += where(is_visible, squared_norm, 0.0)

        bias_corrections = adam.update_bias_correction(rows, is_visible, step)
        distance = sqrt(dot(projected.ray, projected.ray))
        adam.update_geometry(
            rows,
            (grad_mean, grad_rotation, grad_log_scales),
            distance,
            is_visible,
            bias_corrections,
            step,
        )
        adam.update_opacity(rows, grad_opacity, is_visible, bias_corrections, step)
        r, g, b = multiply_elementwise(
            adam.update_sh_dc(rows, grad_sh_dc, is_visible, bias_corrections, step), grad_color
        )
        color_delta = (
            where(is_visible, r, 0.0),
            where(is_visible, g, 0.0),
            where(is_visible, b, 0.0),
        )
        update_sh_rest(rows, projected.ray, layout.degree, color_delta)
        statistics = (
            sums[PAIR_SCREEN_GRADIENT] * quadratic_scale,
            sums[PAIR_BLEND_WEIGHT],
            sums[PAIR_SENSITIVITY],
        )
        adam.accumulate_statistics(rows, statistics, grad_opacity, is_visible, step)
    buffers.chunk_squared_norms[chunk] = sum_lanes(chunk_squared_norm)
