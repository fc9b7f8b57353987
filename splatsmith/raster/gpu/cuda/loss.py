"""The loss kernels: L1 and L2 errors, SSIM, and the gradient of the loss at each pixel."""

import math
import operator
from functools import reduce
from typing import Any

from ...math.ops import Scalar, Vector, where
from ...math.ssim_loss import SSIM_RADIUS, SSIM_WINDOW, compute_ssim
from ...math.vectors import add_scaled_vector, scale_vector
from ...model import SSIM_LOSS_SUM, StepParameters
from .intrinsics import (
    accumulate_warp_sums,
    allocate_shared_array,
    cuda,
    float32,
    get_accumulator_slot,
    int32,
    int64,
    jit_inline,
    offset_pointer,
    sync_block,
    uint32,
)
from .kernel_layout import (
    EVALUATE_MODE,
    MASK_PLANE,
    RENDERED_PLANE,
    SSIM_GRADIENT_PLANE,
    TARGET_PLANE,
    TILE_SIZE,
    TRAIN_MODE,
    KernelArguments,
)
from .tracing import TracedPointer, trace_formula

_PADDED_TILE_SIZE = TILE_SIZE + 2 * SSIM_RADIUS  # A tile with the halo of the SSIM window.
_THREADS_PER_BLOCK = TILE_SIZE * TILE_SIZE
# Four maps are blurred at once, as the four floats of a pixel.
_get_padded_tile_memory = allocate_shared_array(
    "padded_tile", float32, 4 * _PADDED_TILE_SIZE * _PADDED_TILE_SIZE
)
_get_horizontal_blur_memory = allocate_shared_array(
    "horizontal_blur", float32, 4 * _PADDED_TILE_SIZE * TILE_SIZE
)


@jit_inline
def _is_inside_image(arguments: KernelArguments, x: int, y: int) -> bool:
    return (x >= 0) & (x < arguments.width) & (y >= 0) & (y < arguments.height)


@jit_inline
def _get_pixel_offset(arguments: KernelArguments, plane: int, x: int, y: int) -> int:
    return (plane * arguments.height + y) * arguments.width + x


@jit_inline
def _load_pixel(arguments: KernelArguments, plane: int, x: int, y: int) -> Scalar:
    """Load a pixel of `plane`, or 0 outside the image."""
    return (
        arguments.planes[_get_pixel_offset(arguments, plane, x, y)]
        if _is_inside_image(arguments, x, y)
        else float32(0)
    )


@jit_inline
def load_color(arguments: KernelArguments, plane: int, x: int, y: int) -> Vector:
    """Load a pixel of three consecutive planes, or zeros outside the image."""
    color = (float32(0), float32(0), float32(0))
    if _is_inside_image(arguments, x, y):
        pixel = offset_pointer(arguments.planes, _get_pixel_offset(arguments, plane, x, y))
        plane_size = arguments.width * arguments.height
        color = (pixel[0], pixel[plane_size], pixel[2 * plane_size])
    return color


@jit_inline
def _store_pixel(arguments: KernelArguments, plane: int, x: int, y: int, values: Vector) -> None:
    """Store `values` in consecutive planes, starting at `plane`."""
    if _is_inside_image(arguments, x, y):
        offset = _get_pixel_offset(arguments, plane, x, y)
        for value in values:
            arguments.planes[offset] = value
            offset += arguments.width * arguments.height


@trace_formula
def _convert_to_rgba(pixel: Vector) -> Vector:
    """Convert (T, r, g, b) to premultiplied RGBA."""
    return *pixel[1:], 1 - abs(pixel[0])


@jit_inline
def store_rendered_pixel(arguments: KernelArguments, x: int, y: int, pixel: Vector) -> None:
    _store_pixel(arguments, RENDERED_PLANE, x, y, _convert_to_rgba(pixel))


@trace_formula
def _compare_pixel(
    pixel: Vector, target_pixel: Vector, step: StepParameters, should_clamp: Scalar
) -> tuple[Vector, ...]:
    """Return the pixel's rendered, mask and target planes, and its addends to `totals`.

    `pixel` is (T, r, g, b). `target_pixel` holds the sums of the 8-bit R, G, B, A and mask over
    downscale_factor² source pixels. Where the mask excludes the pixel, target = rendered.
    """
    *_, alpha_sum, mask_sum = target_pixel
    max_sum: Any = 255 * step.downscale_factor * step.downscale_factor
    is_included = 2 * mask_sum > max_sum
    max_value = where(should_clamp, max_sum.cast_to_float(1), math.inf)
    composited = add_scaled_vector(pixel[1:], step.background, abs(pixel[0]))
    rendered = tuple(value.clamp(max=max_value) for value in composited)
    target = add_scaled_vector(
        scale_vector(target_pixel, 1 / max_sum), step.background, (max_sum - alpha_sum) / max_sum
    )
    target = tuple(where(is_included, *values) for values in zip(target, rendered, strict=True))
    errors = add_scaled_vector(rendered, target, -1.0)
    mask_weight = where(is_included, max_sum.cast_to_float(1), 0)
    l1_error, l2_error = sum(map(abs, errors)), sum(error * error for error in errors)
    color_sums = (*scale_vector(rendered, mask_weight), *scale_vector(target, mask_weight))
    return (*rendered, mask_weight, *target), (l1_error, l2_error, *color_sums)


@jit_inline
def compute_pixel_errors(arguments: KernelArguments, x: int, y: int, pixel: Vector) -> Vector:
    """Composite the pixel and the downscaled target over the background, and store both.

    Return the pixel's addends to `totals`, starting at L1_SUM.
    """
    r = g = b = a = mask = 0
    downscale_factor = arguments.downscale_factor if _is_inside_image(arguments, x, y) else int32(0)
    for row in range(y * downscale_factor, (y + 1) * downscale_factor):
        row_offset = row * arguments.target_width + x * downscale_factor
        for offset in range(row_offset, row_offset + downscale_factor):
            rgba = int64(arguments.target_image[offset])
            r, g = r + (rgba & 255), g + (rgba >> 8 & 255)
            b, a = b + (rgba >> 16 & 255), a + (rgba >> 24 & 255)
            mask += int64(arguments.mask[offset]) if arguments.has_mask else 255
    target_pixel = (int32(r), int32(g), int32(b), int32(a), int32(mask))
    planes, addends = _compare_pixel(
        pixel, target_pixel, arguments.step, arguments.mode == EVALUATE_MODE
    )
    _store_pixel(arguments, RENDERED_PLANE, x, y, planes)
    return addends


def _apply_ssim_window(source: TracedPointer, stride: int) -> Vector:
    """Convolve float4 pixels that are `stride` apart with the 1D Gaussian window."""
    taps = [
        [value * weight for value in source.load_float4s(1, tap * stride)]
        for tap, weight in enumerate(SSIM_WINDOW)
    ]
    return tuple(reduce(operator.add, column) for column in zip(*taps, strict=True))


@trace_formula
def _blur_horizontally(source: TracedPointer, target: TracedPointer) -> None:
    target.store_float4s(_apply_ssim_window(source, 1))


@trace_formula
def _blur_vertically(source: TracedPointer) -> Vector:
    return _apply_ssim_window(source, TILE_SIZE)


@jit_inline
def _compute_local_means(padded_tile: Any) -> Vector:
    """Blur `padded_tile`, which the block has just filled. Return the thread's four means."""
    horizontal_blur = _get_horizontal_blur_memory()
    sync_block()
    for index in range(cuda.threadIdx.x, _PADDED_TILE_SIZE * TILE_SIZE, _THREADS_PER_BLOCK):
        source_index = (index >> 4) * _PADDED_TILE_SIZE + (index & (TILE_SIZE - 1))
        _blur_horizontally(
            offset_pointer(padded_tile, 4 * source_index),
            offset_pointer(horizontal_blur, 4 * index),
        )
    sync_block()
    return _blur_vertically(offset_pointer(horizontal_blur, 4 * cuda.threadIdx.x))


@jit_inline
def _get_padded_tile_pixel(index: int) -> tuple[int, int]:
    row = int32(uint32(index) // uint32(_PADDED_TILE_SIZE))
    x = cuda.blockIdx.x * TILE_SIZE - SSIM_RADIUS + index - row * _PADDED_TILE_SIZE
    return int32(x), int32(cuda.blockIdx.y * TILE_SIZE - SSIM_RADIUS + row)


@jit_inline
def _get_thread_pixel() -> tuple[int, int]:
    thread = cuda.threadIdx.x
    x = cuda.blockIdx.x * TILE_SIZE + (thread & (TILE_SIZE - 1))
    return int32(x), int32(cuda.blockIdx.y * TILE_SIZE + (thread >> 4))


@trace_formula
def _store_ssim_inputs(target: TracedPointer, x: Scalar, y: Scalar) -> None:
    target.store_float4s((x, y, x * x + y * y, x * y))


@trace_formula
def _compute_ssim_loss(local_means: Vector, is_inside: Scalar) -> tuple[Vector, ...]:
    value, *ssim_gradients = compute_ssim(*local_means)
    return (where(is_inside, 1 - value, 0),), tuple(ssim_gradients)


def compute_tile_ssim(arguments: KernelArguments) -> None:
    """One block per tile and channel: accumulate 1 − SSIM, and store its partial derivatives."""
    channel, padded_tile = cuda.blockIdx.z, _get_padded_tile_memory()
    for index in range(cuda.threadIdx.x, _PADDED_TILE_SIZE * _PADDED_TILE_SIZE, _THREADS_PER_BLOCK):
        u, v = _get_padded_tile_pixel(index)
        rendered = _load_pixel(arguments, RENDERED_PLANE + channel, u, v)
        target = _load_pixel(arguments, TARGET_PLANE + channel, u, v)
        _store_ssim_inputs(offset_pointer(padded_tile, 4 * index), rendered, target)
    x, y = _get_thread_pixel()
    ssim_loss, ssim_gradients = _compute_ssim_loss(
        _compute_local_means(padded_tile), _is_inside_image(arguments, x, y)
    )
    accumulate_warp_sums(get_accumulator_slot(arguments.totals, SSIM_LOSS_SUM), ssim_loss)
    if arguments.mode == TRAIN_MODE:
        _store_pixel(arguments, SSIM_GRADIENT_PLANE + 3 * channel, x, y, ssim_gradients)


@trace_formula
def _store_ssim_gradients(target: TracedPointer, ssim_gradients: Vector) -> None:
    target.store_float4s((*ssim_gradients, 0))


@trace_formula
def _compute_loss_gradient(
    rendered: Scalar,
    target: Scalar,
    ssim_gradients: Vector,
    mask_weight: Scalar,
    step: StepParameters,
    value_count: Scalar,
) -> Scalar:
    """Return ∂L/∂x for L = (l1_weight·|x − y| + l2_weight·(x − y)² + ssim_weight·(1 − SSIM)) / N.

    x is `rendered`, y is `target` and N is `value_count`. SSIM depends on x through the local means
    of x, x² + y² and x·y, whose derivatives are 1, 2x and y times the symmetric window. So
    `ssim_gradients` are the three partial derivatives from `ssim_loss.compute_ssim`, blurred.
    """
    sign = ((rendered - target) * 1e12).clamp(-1, 1)
    gradient = step.l1_weight * sign + 2 * step.l2_weight * (rendered - target)
    grad_mean, grad_squares, grad_products, _ = ssim_gradients
    gradient -= step.ssim_weight * (
        grad_mean + 2 * rendered * grad_squares + target * grad_products
    )
    return gradient * mask_weight / value_count


def compute_pixel_gradients(arguments: KernelArguments) -> None:
    """One block per tile and channel: overwrite the target planes with ∂L/∂pixel.

    There is no data race, because a thread reads the target only at the pixel that it writes.
    """
    channel, padded_tile = cuda.blockIdx.z, _get_padded_tile_memory()
    for index in range(cuda.threadIdx.x, _PADDED_TILE_SIZE * _PADDED_TILE_SIZE, _THREADS_PER_BLOCK):
        u, v = _get_padded_tile_pixel(index)
        _store_ssim_gradients(
            offset_pointer(padded_tile, 4 * index),
            load_color(arguments, SSIM_GRADIENT_PLANE + 3 * channel, u, v),
        )
    ssim_gradients = _compute_local_means(padded_tile)
    x, y = _get_thread_pixel()
    if _is_inside_image(arguments, x, y):
        pixel = offset_pointer(arguments.planes, _get_pixel_offset(arguments, 0, x, y))
        plane_size = arguments.width * arguments.height
        rendered = pixel[(RENDERED_PLANE + channel) * plane_size]
        target = pixel[(TARGET_PLANE + channel) * plane_size]
        gradient = _compute_loss_gradient(
            rendered,
            target,
            ssim_gradients,
            pixel[MASK_PLANE * plane_size],
            arguments.step,
            3 * plane_size,
        )
        pixel[(TARGET_PLANE + channel) * plane_size] = gradient
