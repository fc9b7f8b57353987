"""Sparse Adam (Kingma and Ba 2015) on visible splats, and the densification and pruning statistics.

Means and rotations are updated in the splat's local frame, so a flat splat can take large steps in
its plane and small ones along its normal. SH coefficients above degree 0 share the second moment of
the DC coefficient and have no first moment, which makes the table little more than half the size
that standard Adam needs.
"""

from ...core.harmonics import C0
from ...core.raster_constants import SH_COLOR_OFFSET
from .. import columns
from ..model import StepParameters
from .ops import Scalar, TableRows, Vector, get_column, maximum, minimum, set_column, sqrt, where
from .projection import compute_rotation_matrix, get_opacity, get_scales, get_unit_quat
from .vectors import (
    add_scaled_vector,
    cross,
    dot,
    get_vector,
    multiply_elementwise,
    multiply_matrix_vector,
    multiply_transposed_matrix_vector,
    scale_vector,
    set_vector,
)

_EPSILON = 1e-15
# Lower bound of the DC coefficient: a colour clamped at 0 has no gradient and cannot recover.
_MIN_SH_DC = (1e-3 - SH_COLOR_OFFSET) / C0
MAX_LOG_SCALE = 5.0  # In normalised space, where the cameras are about 1 from their centroid.


def _compute_adam_denominator(
    rows: TableRows, gradient_index: int, bias_corrections: Vector
) -> Scalar:
    _, second_correction = bias_corrections
    return (
        sqrt(get_column(rows, columns.SECOND_MOMENT + gradient_index) * second_correction)
        + _EPSILON
    )


def _update_moments(
    rows: TableRows,
    gradient_index: int,
    gradient: Scalar,
    is_visible: Scalar,
    bias_corrections: Vector,
    step: StepParameters,
) -> Scalar:
    """Update the moments of one gradient, and return its parameter delta at learning rate 1."""
    first_moment = get_column(rows, columns.FIRST_MOMENT + gradient_index)
    second_moment = get_column(rows, columns.SECOND_MOMENT + gradient_index)
    first_moment = where(
        is_visible, first_moment + (1 - step.beta1) * (gradient - first_moment), first_moment
    )
    second_moment = where(
        is_visible,
        second_moment + (1 - step.beta2) * (gradient * gradient - second_moment),
        second_moment,
    )
    set_column(rows, columns.FIRST_MOMENT + gradient_index, first_moment)
    set_column(rows, columns.SECOND_MOMENT + gradient_index, second_moment)
    first_correction, _ = bias_corrections
    numerator = -first_moment * first_correction
    denominator = _compute_adam_denominator(rows, gradient_index, bias_corrections)
    return where(is_visible, numerator / denominator, 0.0)


def _update_vector_moments(
    rows: TableRows,
    gradient_index: int,
    gradient: Vector,
    is_visible: Scalar,
    bias_corrections: Vector,
    step: StepParameters,
) -> Vector:
    return (
        _update_moments(rows, gradient_index, gradient[0], is_visible, bias_corrections, step),
        _update_moments(rows, gradient_index + 1, gradient[1], is_visible, bias_corrections, step),
        _update_moments(rows, gradient_index + 2, gradient[2], is_visible, bias_corrections, step),
    )


def _update_bias_column(rows: TableRows, column: int, is_visible: Scalar, beta: float) -> Scalar:
    """Advance `column` from 1 − βᵗ to 1 − βᵗ⁺¹ where visible, and return its reciprocal."""
    bias = get_column(rows, column)
    bias = where(is_visible, bias + (1 - beta) * (1 - bias), bias)
    set_column(rows, column, bias)
    return 1 / maximum(bias, 1 - beta)


def update_bias_correction(rows: TableRows, is_visible: Scalar, step: StepParameters) -> Vector:
    """Advance the visible splats' step counts t, and return 1 / (1 − βᵗ) for β₁ and β₂."""
    return (
        _update_bias_column(rows, columns.FIRST_MOMENT_BIAS, is_visible, step.beta1),
        _update_bias_column(rows, columns.SECOND_MOMENT_BIAS, is_visible, step.beta2),
    )


def update_geometry(
    rows: TableRows,
    gradients: tuple[Vector, ...],
    distance: Scalar,
    is_visible: Scalar,
    bias_corrections: Vector,
    step: StepParameters,
) -> None:
    """Update means, rotations and log scales from `compute_projection_gradients`' `gradients`.

    `distance` is from the camera to the mean. The rotation step θ is in the tangent space of the
    unit quaternion q = (w, v), about the local axes. To first order it gives

        q ⊗ (1, θ/2) = (w − v·θ/2, v + w·θ/2 + v × θ/2)

    The result is stored unnormalised; `get_unit_quat` normalises it on every read.
    """
    grad_mean, grad_rotation, grad_log_scales = gradients
    quat, scales = get_unit_quat(rows), get_scales(rows)
    axes = compute_rotation_matrix(quat)

    distance_rate = where(is_visible, distance * step.mean_distance_rate, 0.0)
    mean_rates = add_scaled_vector(
        (distance_rate, distance_rate, distance_rate), scales, step.mean_size_rate
    )
    mean_delta = _update_vector_moments(
        rows,
        columns.GRAD_MEAN,
        multiply_transposed_matrix_vector(axes, grad_mean),
        is_visible,
        bias_corrections,
        step,
    )
    set_vector(
        rows,
        columns.MEAN,
        add_scaled_vector(
            get_vector(rows, columns.MEAN),
            multiply_matrix_vector(axes, multiply_elementwise(mean_delta, mean_rates)),
            1.0,
        ),
    )

    half_angles = scale_vector(
        _update_vector_moments(
            rows, columns.GRAD_ROTATION, grad_rotation, is_visible, bias_corrections, step
        ),
        step.rotation_rate / 2,
    )
    w, vector = quat[0], (quat[1], quat[2], quat[3])
    set_column(rows, columns.QUAT, w - dot(vector, half_angles))
    set_vector(
        rows,
        columns.QUAT + 1,
        add_scaled_vector(
            add_scaled_vector(vector, half_angles, w), cross(vector, half_angles), 1.0
        ),
    )

    log_scale_deltas = _update_vector_moments(
        rows, columns.GRAD_LOG_SCALE, grad_log_scales, is_visible, bias_corrections, step
    )
    for axis in range(3):
        # The loss cannot resolve scales far below a pixel, and recovery from them is slow.
        delta = where(
            scales[axis] > distance * step.min_scale_ratio,
            log_scale_deltas[axis],
            maximum(log_scale_deltas[axis], 0.0),
        )
        log_scale = get_column(rows, columns.LOG_SCALE + axis) + delta * step.scale_rate
        set_column(
            rows,
            columns.LOG_SCALE + axis,
            minimum(maximum(log_scale, columns.MIN_LOG_SCALE), MAX_LOG_SCALE),
        )


def update_sh_dc(
    rows: TableRows,
    grad_sh_dc: Vector,
    is_visible: Scalar,
    bias_corrections: Vector,
    step: StepParameters,
) -> Vector:
    """Update the DC coefficients; return the RGB factors from a higher SH gradient to its delta."""
    delta = _update_vector_moments(
        rows, columns.GRAD_SH_DC, grad_sh_dc, is_visible, bias_corrections, step
    )
    for channel in range(3):
        sh_dc = get_column(rows, columns.SH + channel)
        set_column(
            rows,
            columns.SH + channel,
            maximum(sh_dc + delta[channel] * step.sh_dc_rate, minimum(sh_dc, _MIN_SH_DC)),
        )
    return (
        -step.sh_rest_rate / _compute_adam_denominator(rows, columns.GRAD_SH_DC, bias_corrections),
        -step.sh_rest_rate
        / _compute_adam_denominator(rows, columns.GRAD_SH_DC + 1, bias_corrections),
        -step.sh_rest_rate
        / _compute_adam_denominator(rows, columns.GRAD_SH_DC + 2, bias_corrections),
    )


def update_opacity(
    rows: TableRows,
    grad_opacity: Scalar,
    is_visible: Scalar,
    bias_corrections: Vector,
    step: StepParameters,
) -> None:
    """Update the opacity logits. GaussianSpa's ADMM penalty also applies to invisible splats.

    The penalty (ρ/2)·(o − target)² adds ρ·(o − target) to ∂L/∂o, and o = sigmoid(logit) has the
    derivative o·(1 − o).
    """
    opacity, rho = get_opacity(rows), get_column(rows, columns.ADMM_RHO)
    total_gradient = where(is_visible, grad_opacity, 0.0) + rho * (
        opacity - get_column(rows, columns.ADMM_TARGET)
    )
    delta = _update_moments(
        rows,
        columns.GRAD_LOGIT,
        total_gradient * opacity * (1 - opacity),
        is_visible | (rho > 0),
        bias_corrections,
        step,
    )
    logit = get_column(rows, columns.LOGIT) + where(
        rho > 0, delta * step.admm_opacity_rate, delta * step.opacity_rate
    )
    set_column(rows, columns.LOGIT, minimum(maximum(logit, -columns.MAX_LOGIT), columns.MAX_LOGIT))


def accumulate_statistics(
    rows: TableRows,
    statistics: Vector,
    grad_opacity: Scalar,
    is_visible: Scalar,
    step: StepParameters,
) -> None:
    """Add `statistics` (screen gradient, blending weight, sensitivity) to the visible splats."""
    visible_count = get_column(rows, columns.VISIBLE_COUNT)
    set_column(rows, columns.VISIBLE_COUNT, where(is_visible, visible_count + 1, visible_count))
    for index in range(3):
        column = columns.SCREEN_GRADIENT + index
        set_column(
            rows, column, get_column(rows, column) + where(is_visible, statistics[index], 0.0)
        )
    if step.record_gradient_history:
        for column in range(
            columns.GRADIENT_HISTORY + columns.GRADIENT_HISTORY_LENGTH - 1,
            columns.GRADIENT_HISTORY,
            -1,
        ):
            set_column(
                rows,
                column,
                where(is_visible, get_column(rows, column - 1), get_column(rows, column)),
            )
        set_column(
            rows,
            columns.GRADIENT_HISTORY,
            where(is_visible, grad_opacity, get_column(rows, columns.GRADIENT_HISTORY)),
        )
