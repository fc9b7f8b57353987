"""The float32 columns of a model's table, which has one row per splat.

The table holds all state, including the optimiser's, so densification, pruning and checkpointing
only need to copy rows.
"""

import numpy as np

from ..core.gaussians import Gaussians
from ..core.harmonics import MAX_DEGREE, count_coefficients

MEAN = 0  # 3 columns
QUAT = 3  # 4
LOG_SCALE = 7  # 3
LOGIT = 10
SH = 11  # 16 coefficients × RGB
PARAMETER_COUNT = 59  # The columns before this index are the splat's parameters.

# Offsets of Adam's 13 gradients within each moment. The mean and rotation gradients are in the
# splat's local frame.
GRAD_MEAN, GRAD_ROTATION, GRAD_LOG_SCALE, GRAD_LOGIT, GRAD_SH_DC = 0, 3, 6, 9, 10
GRADIENT_COUNT = 13
FIRST_MOMENT = 59  # 13
SECOND_MOMENT = 72  # 13
FIRST_MOMENT_BIAS = 85  # 1 − β₁ᵗ, where t counts the steps in which the splat was visible
SECOND_MOMENT_BIAS = 86

# GaussianSpa's ADMM penalty adds (ADMM_RHO / 2)·(opacity − ADMM_TARGET)² to the loss.
ADMM_RHO = 87
ADMM_TARGET = 88
ADMM_DUAL = 89
PRIORITY = 90  # A factor on the splat's pruning score.

# Statistics, summed over the steps in which the splat was visible until the trainer resets them.
VISIBLE_COUNT = 91
SCREEN_GRADIENT = 92  # Sum of absolute per-pixel gradients, so that opposite signs do not cancel.
BLEND_WEIGHT = 93  # α·transmittance, summed over pixels.
SENSITIVITY = 94  # (α·∂L/∂α)²
STATISTIC_COUNT = 4
# 10: ∂L/∂opacity at the last steps in which the splat was visible, newest first
GRADIENT_HISTORY = 95
GRADIENT_HISTORY_LENGTH = 10
COLUMN_COUNT = 105

MAX_LOGIT = 14.0
MIN_LOG_SCALE = -30.0


def sigmoid(logits: np.ndarray) -> np.ndarray:
    opacities: np.ndarray = 0.5 + 0.5 * np.tanh(logits / 2)
    return opacities


def logit(opacities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        clamped = np.clip(opacities, 0, 1)
        logits: np.ndarray = np.clip(np.log(clamped) - np.log1p(-clamped), -MAX_LOGIT, MAX_LOGIT)
    return logits


def pack_gaussians(gaussians: Gaussians) -> np.ndarray:
    """Return the parameter columns (N, 11 + 3K) of `gaussians` with K SH coefficients."""
    log_scales = np.log(np.maximum(np.abs(gaussians.scales), np.float32(np.exp(MIN_LOG_SCALE))))
    sh = gaussians.sh.reshape(len(gaussians), 3 * gaussians.sh.shape[1])
    parts = (gaussians.means, gaussians.quats, log_scales, logit(gaussians.opacities)[:, None], sh)
    return np.concatenate(parts, axis=1, dtype=np.float32)


def unpack_gaussians(
    rows: np.ndarray, degree: int = MAX_DEGREE, antialiased: bool = False
) -> Gaussians:
    """Return the Gaussians stored in the parameter columns `rows`, with SH up to `degree`."""
    coefficient_count = count_coefficients(degree)
    return Gaussians(
        means=rows[:, MEAN:QUAT].copy(),
        quats=rows[:, QUAT:LOG_SCALE].copy(),
        scales=np.exp(rows[:, LOG_SCALE:LOGIT]),
        opacities=sigmoid(rows[:, LOGIT]),
        sh=rows[:, SH : SH + 3 * coefficient_count].reshape(-1, coefficient_count, 3).copy(),
        antialiased=antialiased,
    )
