"""The per-tile loss: L1 and L2 errors against the target image, SSIM, and the pixel gradients."""

import numpy as np

from ..math.ops import Scalar, Vector, maximum, minimum, where
from ..math.projection import CameraParameters
from ..math.ssim_loss import SSIM_RADIUS, SSIM_WINDOW, compute_ssim
from ..math.vectors import add_scaled_vector
from ..model import L1_SUM, SSIM_LOSS_SUM, StepParameters
from .blending import (
    BLOCK_STATE_SIZE,
    STATE_COLOR,
    STATE_REMAINDER,
    STATE_TRANSMITTANCE,
    TILE_STATE_SIZE,
)
from .frame_buffers import (
    MASK_PLANE,
    PLANE_PADDING,
    RENDERED_PLANE,
    SSIM_GRADIENT_PLANE,
    TARGET_PLANE,
    TILE_SIZE,
    CpuFrameBuffers,
    CpuFrameLayout,
    get_tile_origin,
)
from .jit import jit_function, jit_inline
from .simd import SIMD_WIDTH, broadcast_scalar, create_lane_sequence, sum_lanes
from .simd_memory import load_bytes, load_vector, store_vector, sum_each_vector, transpose_vectors

# A tile with its halo, padded so that it starts on a cache line.
_PADDED_TILE_WIDTH = TILE_SIZE + 2 * PLANE_PADDING
_PADDED_TILE_HEIGHT = TILE_SIZE + 2 * SSIM_RADIUS
_TILE_AREA = TILE_SIZE * TILE_SIZE
# Offsets in a thread's scratch memory.
_VERTICAL_BLUR_OFFSET = TILE_STATE_SIZE
_BLURRED_OFFSET = _VERTICAL_BLUR_OFFSET + TILE_SIZE * _PADDED_TILE_WIDTH  # Four tiles.
# This region holds two tiles with halos, or four without.
_SQUARES_OFFSET = _BLURRED_OFFSET + 4 * _TILE_AREA
_PRODUCTS_OFFSET = _SQUARES_OFFSET + _PADDED_TILE_HEIGHT * _PADDED_TILE_WIDTH


@jit_inline
def _get_block_state_offset(row: int, column: int) -> int:
    """Return the state offset of the first of the four blocks that cover 16 × 4 pixels."""
    return (row // 4 * 8 + column // 4) * BLOCK_STATE_SIZE


@jit_inline
def _load_four_vectors(array: np.ndarray, offset: int, stride: int) -> Vector:
    a, b = load_vector(array, offset), load_vector(array, offset + stride)
    return a, b, load_vector(array, offset + 2 * stride), load_vector(array, offset + 3 * stride)


@jit_inline
def _store_four_vectors(array: np.ndarray, offset: int, stride: int, vectors: Vector) -> None:
    for index in range(4):
        store_vector(array, offset + index * stride, vectors[index])


@jit_inline
def _is_inside_image(camera: CameraParameters, x: int, y: int) -> Scalar:
    return create_lane_sequence(x) < (camera.width if y < camera.height else 0)


@jit_inline
def _get_initial_transmittance(camera: CameraParameters, x: int, y: int) -> Scalar:
    """Return the initial transmittance of 16 pixels: 1 inside the image, 0 outside."""
    return where(_is_inside_image(camera, x, y), broadcast_scalar(1.0), 0.0)


@jit_function
def store_rendered_tile(
    buffers: CpuFrameBuffers, layout: CpuFrameLayout, tile: int, scratch: np.ndarray
) -> None:
    """Copy a blended tile's colour and transmittance from `scratch` to the image planes."""
    _, _, origin = get_tile_origin(layout, tile)
    for channel in range(4):
        for row in range(0, TILE_SIZE, 4):
            for column in range(0, TILE_SIZE, SIMD_WIDTH):
                blocks = _load_four_vectors(
                    scratch,
                    _get_block_state_offset(row, column) + channel * SIMD_WIDTH,
                    BLOCK_STATE_SIZE,
                )
                offset = (
                    origin
                    + (RENDERED_PLANE + channel) * layout.plane_stride
                    + row * layout.row_stride
                    + column
                )
                _store_four_vectors(
                    buffers.planes, offset, layout.row_stride, transpose_vectors(blocks)
                )


@jit_inline
def _load_downscaled_pixels(
    image: np.ndarray, x: int, y: int, pixel_count: int, downscale_factor: int
) -> Vector:
    """Return the four channels, in [0, 1], of 16 pixels of the box-downscaled `image`."""
    r = g = b = a = broadcast_scalar(0.0)
    for row in range(y * downscale_factor, (y + 1) * downscale_factor):
        for column in range(x * downscale_factor, (x + 1) * downscale_factor):
            channels = load_bytes(
                image, row * image.shape[1] + column, downscale_factor, pixel_count
            )
            r, g, b, a = r + channels[0], g + channels[1], b + channels[2], a + channels[3]
    max_sum = 255 * downscale_factor * downscale_factor
    return r * (1 / max_sum), g * (1 / max_sum), b * (1 / max_sum), a / max_sum


@jit_function
def compute_pixel_errors(
    buffers: CpuFrameBuffers,
    layout: CpuFrameLayout,
    camera: CameraParameters,
    target_image: np.ndarray,
    mask: np.ndarray,
    step: StepParameters,
    max_color: float,
    tile: int,
) -> None:
    """Composite the rendered and target tiles over the background, and sum their errors.

    At a masked pixel the target is set to the rendered colour, so its error is 0.
    """
    planes, plane_stride = buffers.planes, layout.plane_stride
    left, top, origin = get_tile_origin(layout, tile)
    zero = broadcast_scalar(0.0)
    l1_sum = l2_sum = zero
    rendered_sum = target_sum = (zero, zero, zero)
    for row in range(TILE_SIZE):
        for column in range(0, TILE_SIZE, SIMD_WIDTH):
            x, y, offset = left + column, top + row, origin + row * layout.row_stride + column
            is_valid = is_inside = _is_inside_image(camera, x, y)
            r = g = b = a = zero
            if x < camera.width and y < camera.height:
                r, g, b, a = _load_downscaled_pixels(
                    target_image, x, y, camera.width - x, step.downscale_factor
                )
                if mask.size:
                    coverage, _, _, _ = _load_downscaled_pixels(
                        mask, x, y, camera.width - x, step.downscale_factor
                    )
                    is_valid = is_inside & (coverage > 0.5)
            rendered_r, rendered_g, rendered_b, transmittance = _load_four_vectors(
                planes, offset + RENDERED_PLANE * plane_stride, plane_stride
            )
            rendered = add_scaled_vector(
                (rendered_r, rendered_g, rendered_b), step.background, abs(transmittance)
            )
            target = add_scaled_vector((r, g, b), step.background, 1 - a)
            for channel in range(3):
                rendered_value = where(is_inside, minimum(rendered[channel], max_color), 0.0)
                target_value = where(is_valid, target[channel], rendered_value)
                store_vector(
                    planes, offset + (RENDERED_PLANE + channel) * plane_stride, rendered_value
                )
                store_vector(planes, offset + (TARGET_PLANE + channel) * plane_stride, target_value)
                l1_sum = l1_sum + abs(rendered_value - target_value)
                l2_sum = l2_sum + (rendered_value - target_value) * (rendered_value - target_value)
            mask_weight = where(is_valid, broadcast_scalar(1.0), 0.0)
            store_vector(planes, offset + MASK_PLANE * plane_stride, mask_weight)
            rendered_sum = add_scaled_vector(rendered_sum, rendered, mask_weight)
            target_sum = add_scaled_vector(target_sum, target, mask_weight)
    store_vector(
        buffers.tile_loss_sums,
        tile * SIMD_WIDTH,
        sum_each_vector((l1_sum, l2_sum, *rendered_sum, *target_sum)),
    )


@jit_function
def _blur_tile(
    source: np.ndarray, source_offset: int, stride: int, scratch: np.ndarray, output_offset: int
) -> None:
    """Apply the separable SSIM window to a tile; `source_offset` is the corner of its halo."""
    for column in range(0, _PADDED_TILE_WIDTH, SIMD_WIDTH):
        for row in range(0, TILE_SIZE, 4):
            a = b = c = d = broadcast_scalar(0.0)
            offset = source_offset + row * stride + column
            p = load_vector(source, offset)
            q = load_vector(source, offset + stride)
            r = load_vector(source, offset + 2 * stride)
            for tap in range(2 * SSIM_RADIUS + 1):  # Four output rows share their loads.
                s, weight = load_vector(source, offset + (tap + 3) * stride), SSIM_WINDOW[tap]
                a, b, c, d = a + weight * p, b + weight * q, c + weight * r, d + weight * s
                p, q, r = q, r, s
            _store_four_vectors(
                scratch,
                _VERTICAL_BLUR_OFFSET + row * _PADDED_TILE_WIDTH + column,
                _PADDED_TILE_WIDTH,
                (a, b, c, d),
            )
    for row in range(TILE_SIZE):
        offset = _VERTICAL_BLUR_OFFSET + row * _PADDED_TILE_WIDTH + PLANE_PADDING - SSIM_RADIUS
        a = b = broadcast_scalar(0.0)
        for tap in range(2 * SSIM_RADIUS + 1):
            a = a + SSIM_WINDOW[tap] * load_vector(scratch, offset + tap)
            b = b + SSIM_WINDOW[tap] * load_vector(scratch, offset + tap + SIMD_WIDTH)
        store_vector(scratch, output_offset + row * TILE_SIZE, a)
        store_vector(scratch, output_offset + row * TILE_SIZE + SIMD_WIDTH, b)


@jit_inline
def _can_skip_ssim(buffers: CpuFrameBuffers, layout: CpuFrameLayout, tile: int) -> bool:
    """Return whether `tile` and its neighbours have no splats and no error, so that SSIM is 1."""
    tile_x, tile_y = tile % layout.tile_count_x, tile // layout.tile_count_x
    for row in range(max(tile_y - 1, 0), min(tile_y + 2, layout.tile_count_y)):
        for column in range(max(tile_x - 1, 0), min(tile_x + 2, layout.tile_count_x)):
            neighbor = row * layout.tile_count_x + column
            if buffers.tile_offsets[neighbor + 1] > buffers.tile_offsets[neighbor]:
                return False
            if buffers.tile_loss_sums[neighbor * SIMD_WIDTH + L1_SUM] > 0:
                return False
    return True


@jit_function
def compute_tile_ssim(
    buffers: CpuFrameBuffers,
    layout: CpuFrameLayout,
    camera: CameraParameters,
    tile: int,
    scratch: np.ndarray,
) -> None:
    """Sum 1 − SSIM over `tile`, and store the three derivatives that `compute_ssim` returns."""
    buffers.tile_loss_sums[tile * SIMD_WIDTH + SSIM_LOSS_SUM] = 0
    if _can_skip_ssim(buffers, layout, tile):
        return
    planes, plane_stride, stride = buffers.planes, layout.plane_stride, layout.row_stride
    left, top, origin = get_tile_origin(layout, tile)
    halo_origin = origin - SSIM_RADIUS * stride - PLANE_PADDING
    ssim_loss_sum = broadcast_scalar(0.0)
    for channel in range(3):
        rendered_offset = halo_origin + (RENDERED_PLANE + channel) * plane_stride
        target_offset = halo_origin + (TARGET_PLANE + channel) * plane_stride
        for row in range(_PADDED_TILE_HEIGHT):
            for column in range(0, _PADDED_TILE_WIDTH, SIMD_WIDTH):
                x = load_vector(planes, rendered_offset + row * stride + column)
                y = load_vector(planes, target_offset + row * stride + column)
                store_vector(
                    scratch, _SQUARES_OFFSET + row * _PADDED_TILE_WIDTH + column, x * x + y * y
                )
                store_vector(scratch, _PRODUCTS_OFFSET + row * _PADDED_TILE_WIDTH + column, x * y)
        _blur_tile(planes, rendered_offset, stride, scratch, _BLURRED_OFFSET)
        _blur_tile(planes, target_offset, stride, scratch, _BLURRED_OFFSET + _TILE_AREA)
        _blur_tile(
            scratch, _SQUARES_OFFSET, _PADDED_TILE_WIDTH, scratch, _BLURRED_OFFSET + 2 * _TILE_AREA
        )
        _blur_tile(
            scratch, _PRODUCTS_OFFSET, _PADDED_TILE_WIDTH, scratch, _BLURRED_OFFSET + 3 * _TILE_AREA
        )
        for row in range(TILE_SIZE):
            for column in range(0, TILE_SIZE, SIMD_WIDTH):
                x, y, squares, products = _load_four_vectors(
                    scratch, _BLURRED_OFFSET + row * TILE_SIZE + column, _TILE_AREA
                )
                ssim_terms = compute_ssim(x, y, squares, products)
                is_inside = _is_inside_image(camera, left + column, top + row)
                ssim_loss_sum = ssim_loss_sum + where(is_inside, 1 - ssim_terms[0], 0.0)
                offset = (
                    origin
                    + (SSIM_GRADIENT_PLANE + 3 * channel) * plane_stride
                    + row * stride
                    + column
                )
                for derivative in range(3):
                    store_vector(
                        planes,
                        offset + derivative * plane_stride,
                        where(is_inside, ssim_terms[1 + derivative], 0.0),
                    )
    buffers.tile_loss_sums[tile * SIMD_WIDTH + SSIM_LOSS_SUM] = sum_lanes(ssim_loss_sum)


@jit_function
def compute_pixel_gradients(
    buffers: CpuFrameBuffers,
    layout: CpuFrameLayout,
    camera: CameraParameters,
    step: StepParameters,
    tile: int,
    scratch: np.ndarray,
) -> None:
    """Initialise the block states for `blend_tile_backward` with ∂L/∂colour at each pixel.

    L is the mean over pixels and channels of l1_weight·|x − y| + l2_weight·(x − y)² +
    ssim_weight·(1 − SSIM), for the rendered x and the target y. The first two terms have the
    derivatives sign(x − y) and 2·(x − y); `compute_ssim` derives the third.
    """
    planes, plane_stride, stride = buffers.planes, layout.plane_stride, layout.row_stride
    left, top, origin = get_tile_origin(layout, tile)
    halo_origin = origin - SSIM_RADIUS * stride - PLANE_PADDING
    normalization = 1 / (3 * camera.width * camera.height)
    remainder_offset = _SQUARES_OFFSET + 3 * _TILE_AREA
    scratch[remainder_offset : remainder_offset + _TILE_AREA] = 0
    for channel in range(3):
        for derivative in range(3):
            source_offset = (
                halo_origin + (SSIM_GRADIENT_PLANE + 3 * channel + derivative) * plane_stride
            )
            _blur_tile(
                planes, source_offset, stride, scratch, _BLURRED_OFFSET + derivative * _TILE_AREA
            )
        for row in range(TILE_SIZE):
            for column in range(0, TILE_SIZE, SIMD_WIDTH):
                pixel, offset = row * TILE_SIZE + column, origin + row * stride + column
                x = load_vector(planes, offset + (RENDERED_PLANE + channel) * plane_stride)
                y = load_vector(planes, offset + (TARGET_PLANE + channel) * plane_stride)
                grad_mean, grad_squares, grad_products, _ = _load_four_vectors(
                    scratch, _BLURRED_OFFSET + pixel, _TILE_AREA
                )
                sign = minimum(maximum((x - y) * 1e12, -1.0), 1.0)
                gradient = step.l1_weight * sign + 2 * step.l2_weight * (x - y)
                gradient -= step.ssim_weight * (
                    grad_mean + 2 * x * grad_squares + y * grad_products
                )
                gradient *= normalization * load_vector(planes, offset + MASK_PLANE * plane_stride)
                store_vector(scratch, _SQUARES_OFFSET + channel * _TILE_AREA + pixel, gradient)
                store_vector(
                    scratch,
                    remainder_offset + pixel,
                    load_vector(scratch, remainder_offset + pixel) + gradient * x,
                )
    for row in range(0, TILE_SIZE, 4):
        for column in range(0, TILE_SIZE, SIMD_WIDTH):
            state_offset = _get_block_state_offset(row, column)
            for component in range(4):
                rows = _load_four_vectors(
                    scratch,
                    _SQUARES_OFFSET + component * _TILE_AREA + row * TILE_SIZE + column,
                    TILE_SIZE,
                )
                offset = state_offset + (
                    STATE_COLOR + component * SIMD_WIDTH if component < 3 else STATE_REMAINDER
                )
                _store_four_vectors(scratch, offset, BLOCK_STATE_SIZE, transpose_vectors(rows))
            x, y = left + column, top + row
            rows = (
                _get_initial_transmittance(camera, x, y),
                _get_initial_transmittance(camera, x, y + 1),
                _get_initial_transmittance(camera, x, y + 2),
                _get_initial_transmittance(camera, x, y + 3),
            )
            _store_four_vectors(
                scratch,
                state_offset + STATE_TRANSMITTANCE,
                BLOCK_STATE_SIZE,
                transpose_vectors(rows),
            )
