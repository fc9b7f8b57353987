"""The fused backward pass and Adam step: from each splat's `GradientSums` to its new parameters."""

import math

from ....core.harmonics import C0
from ...columns import ADMM_RHO
from ...math import adam
from ...math.ops import Scalar, Vector, sqrt, where
from ...math.projection import (
    CameraParameters,
    compute_projection_gradients,
    compute_view_ray,
    get_opacity,
    project_splat,
)
from ...math.spherical_harmonics import compute_sh_mean_gradient, update_sh_rest
from ...math.vectors import add_scaled_vector, dot, multiply_elementwise, scale_vector
from ...model import StepParameters
from .binning import is_splat_visible
from .footprint import BLEND_WEIGHT_SUM, RECORD_COLOR, GradientSums
from .intrinsics import (
    accumulate_warp_sums,
    float32,
    get_accumulator_slot,
    get_row_pointer,
    get_thread_index,
    offset_pointer,
)
from .kernel_layout import GRADIENT_NORM_SUM, RECORD_SIZE, KernelArguments
from .tracing import TracedPointer, emit_switch, trace_formula


@trace_formula
def _update_visible_splat(
    rows: TracedPointer,
    record: TracedPointer,
    gradient_sums: TracedPointer,
    camera: CameraParameters,
    step: StepParameters,
    degree: Scalar,
    antialiased: Scalar,
) -> Scalar:
    """Update a splat that contributed to the image. Return its squared gradient norm.

    `projection.compute_projection_gradients` and `spherical_harmonics.compute_sh_mean_gradient`
    derive the geometry gradients. α is proportional to the opacity, so ∂L/∂opacity = Σp / opacity.
    The colour is exposure_gain·max(C0·sh_dc + …, 0), so its gradient is 0 where it is clamped.
    """
    sums, ray = GradientSums(*gradient_sums.load_float4s(3)), compute_view_ray(rows, camera)

    def compute_geometry_gradients(antialiased: bool) -> Vector:
        return sum(
            compute_projection_gradients(
                project_splat(rows, camera, antialiased), camera, sums.moments, antialiased
            ),
            (),
        )

    grad_geometry = emit_switch(antialiased, (False, True), compute_geometry_gradients)
    grad_mean = grad_geometry[:3]
    grad_rotation = grad_geometry[3:6]
    grad_log_scale = grad_geometry[6:]
    colors_and_gradients = zip(
        record.load_float4s(1, first_float4=RECORD_COLOR // 4),
        multiply_elementwise(sums.grad_color, step.exposure_gain),
        strict=False,
    )
    grad_color = tuple(where(color > 0, gradient, 0) for color, gradient in colors_and_gradients)
    grad_mean_from_sh = emit_switch(
        degree, range(4), lambda degree: compute_sh_mean_gradient(rows, ray, degree, grad_color)
    )
    grad_mean = add_scaled_vector(grad_mean, grad_mean_from_sh, 1.0)
    grad_opacity, grad_sh_dc = sums.p / get_opacity(rows), scale_vector(grad_color, C0)

    squared_norm = sum(
        dot(part, part) for part in (grad_mean, grad_rotation, grad_log_scale, grad_sh_dc)
    )
    squared_norm += grad_opacity * grad_opacity
    is_finite = squared_norm < math.inf  # A non-finite gradient skips the update.

    bias_corrections = adam.update_bias_correction(rows, is_finite, step)
    adam.update_geometry(
        rows,
        (grad_mean, grad_rotation, grad_log_scale),
        sqrt(dot(ray, ray)),
        is_finite,
        bias_corrections,
        step,
    )
    adam.update_opacity(rows, grad_opacity, is_finite, bias_corrections, step)
    sh_rest_factors = adam.update_sh_dc(rows, grad_sh_dc, is_finite, bias_corrections, step)
    sh_rest_update = tuple(
        where(is_finite, part, 0) for part in multiply_elementwise(sh_rest_factors, grad_color)
    )
    emit_switch(degree, range(4), lambda degree: update_sh_rest(rows, ray, degree, sh_rest_update))

    def update_statistics(record_history: bool) -> None:
        adam.accumulate_statistics(
            rows,
            sums.statistics,
            grad_opacity,
            is_finite,
            step._replace(record_gradient_history=record_history),
        )

    emit_switch(step.record_gradient_history, (False, True), update_statistics)
    return where(is_finite, squared_norm, 0)


@trace_formula
def _has_admm_penalty(rows: TracedPointer) -> Scalar:
    return rows[ADMM_RHO] > 0


@trace_formula
def _update_culled_opacity(rows: TracedPointer, step: StepParameters, is_visible: Scalar) -> None:
    """Apply only the ADMM penalty to the opacity: the loss gradient is 0."""
    adam.update_opacity(
        rows,
        rows.cast_to_float(0),
        is_visible,
        adam.update_bias_correction(rows, is_visible, step),
        step,
    )


def update_splats(arguments: KernelArguments) -> None:
    """One thread per splat: apply Adam. A splat that did not contribute gets only the ADMM term."""
    splat, squared_norm = get_thread_index(), float32(0)
    if splat < arguments.splat_count and arguments.pair_count[0] <= arguments.key_capacity:
        rows = get_row_pointer(arguments.table, splat)
        sums = offset_pointer(arguments.gradient_sums, splat * RECORD_SIZE)
        if is_splat_visible(arguments, splat) and sums[BLEND_WEIGHT_SUM] > float32(0):
            record = offset_pointer(arguments.records, splat * RECORD_SIZE)
            camera, step = arguments.camera, arguments.step
            squared_norm = _update_visible_splat(
                rows, record, sums, camera, step, arguments.degree, arguments.antialiased
            )
        elif _has_admm_penalty(rows):
            _update_culled_opacity(rows, arguments.step, False)
    accumulate_warp_sums(get_accumulator_slot(arguments.totals, GRADIENT_NORM_SUM), (squared_norm,))
