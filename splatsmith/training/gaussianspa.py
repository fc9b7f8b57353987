"""GaussianSpa: ADMM sparsification, which drives all but the top k opacities to zero.

Each round is the sparsifying step of Zhang, Jia, Niu and Yin (CVPR 2025). With opacities a, a
sparse auxiliary variable z and a dual variable u: z = a + u on the top k splats and 0 on the rest,
then u += a − z. Between rounds, every training step adds (ρ/2)·Σ(a − z + u)² to its loss, while the
retained splats are optimised to compensate for the others.
"""

import math

import numpy as np

from ..core.raster_constants import MIN_ALPHA
from ..core.settings import Settings
from ..raster import columns
from ..raster.model import SplatModel
from .densification import select_top_k
from .normalization import compute_morton_order

_DORMANT_OPACITY = 3 * MIN_ALPHA
_REACTIVATION_OPACITY = 0.02  # High enough to be rasterised, and therefore scored.
# Rounds. It is extended so that at most _MAX_REACTIVATED_FRACTION of the budget is reactivated in
# one round.
_REACTIVATION_INTERVAL = 10
_MAX_REACTIVATED_FRACTION = 0.05
_REGION_SIZE = 256  # Splats.
_MIN_REGION_FRACTION = 0.1  # Of a region's proportional share of the budget.


def compute_splat_budget(
    decay_curve: str, initial_count: int, final_count: int, progress: float
) -> int:
    """Return the budget k at `progress` (0 to 1), for a cosine, geometric or constant curve."""
    if decay_curve == "cosine":
        return round(
            final_count + (initial_count - final_count) * (1 + math.cos(math.pi * progress)) / 2
        )
    if decay_curve == "geometric":
        return round(initial_count * math.pow(final_count / initial_count, progress))
    return final_count


def compute_importance_scores(model: SplatModel, score_type: str) -> np.ndarray:
    """Return each splat's importance (N,) by `score_type`, multiplied by 1 + its priority."""
    if score_type in ("sensitivity", "weight"):
        scores = model.read_column(
            columns.SENSITIVITY if score_type == "sensitivity" else columns.BLEND_WEIGHT
        )
    elif score_type == "opacity":
        scores = columns.sigmoid(model.read_column(columns.LOGIT)) + model.read_column(
            columns.ADMM_DUAL
        )
    else:
        history = model.read_columns(columns.GRADIENT_HISTORY, columns.GRADIENT_HISTORY_LENGTH)
        opacity = columns.sigmoid(model.read_column(columns.LOGIT))
        deviations = history.std(axis=1)
        scores = (opacity + 1e-3) * np.abs(history[:, 0]) / (deviations + deviations.mean() + 1e-30)
    weighted_scores: np.ndarray = np.nan_to_num(scores * (1 + model.read_column(columns.PRIORITY)))
    return weighted_scores


def select_retained_rows(model: SplatModel, target_count: int, settings: Settings) -> np.ndarray:
    """Return the ascending indices of the `target_count` splats that are within the budget."""
    scores = compute_importance_scores(model, settings.score)
    if settings.regions:
        # A region is a run of splats in Morton order. Its top `min_count` are retained regardless
        # of the scores in other regions.
        order = compute_morton_order(model.read_columns(columns.MEAN, 3))
        regions = order[: len(order) // _REGION_SIZE * _REGION_SIZE].reshape(-1, _REGION_SIZE)
        min_count = math.ceil(_MIN_REGION_FRACTION * _REGION_SIZE * target_count / model.count)
        top_indices = np.argpartition(-scores[regions], min_count, axis=1)[:, :min_count]
        top_rows = np.take_along_axis(regions, top_indices, axis=1)
        scores = scores.astype(float)
        scores[top_rows] += (scores[top_rows] > 0) * scores.max()
    return select_top_k(scores, target_count)


def run_admm_round(
    model: SplatModel,
    target_count: int,
    settings: Settings,
    round_index: int,
    statistics_decay: float,
) -> None:
    """Update the ADMM variables for a budget of `target_count`, and deactivate dormant splats.

    The statistics from which the scores are computed are multiplied by `statistics_decay`.
    """
    is_retained = np.zeros(model.count, bool)
    is_retained[select_retained_rows(model, target_count, settings)] = True
    model.write_columns(
        columns.VISIBLE_COUNT,
        model.read_columns(columns.VISIBLE_COUNT, columns.STATISTIC_COUNT) * statistics_decay,
    )
    if not settings.penalty:
        model.gather_rows(np.flatnonzero(is_retained))
        return

    opacity, dual = (
        columns.sigmoid(model.read_column(columns.LOGIT)),
        model.read_column(columns.ADMM_DUAL),
    )
    sparse = np.where(is_retained, opacity + dual, 0)
    dual = dual + opacity - sparse
    # The penalty applies only outside the budget: inside, it would only damp opacity updates.
    rho = np.where(is_retained, 0, settings.penalty / target_count)
    model.write_columns(columns.ADMM_RHO, np.column_stack([rho, sparse - dual, dual]))
    if not settings.dormancy:
        return

    is_dormant = ~is_retained & (opacity < _DORMANT_OPACITY)
    # Dormant splats are reactivated round-robin, with no penalty for one round, so that the opacity
    # of a splat that the loss needs can recover.
    dormant_rows = np.flatnonzero(is_dormant)
    period = max(
        _REACTIVATION_INTERVAL,
        math.ceil(len(dormant_rows) / (_MAX_REACTIVATED_FRACTION * target_count)),
    )
    model.write_columns(
        columns.ADMM_RHO, np.zeros((len(dormant_rows), 1), np.float32), dormant_rows
    )
    reactivated_rows = dormant_rows[round_index % period :: period]
    model.write_columns(
        columns.LOGIT,
        columns.logit(np.full((len(reactivated_rows), 1), _REACTIVATION_OPACITY, np.float32)),
        reactivated_rows,
    )
    model.write_columns(
        columns.ADMM_RHO, np.zeros((len(reactivated_rows), 3), np.float32), reactivated_rows
    )
    is_dormant[reactivated_rows] = False
    model.gather_rows(np.argsort(is_dormant, kind="stable"))
    model.active_count = model.count - int(is_dormant.sum())


def prune_to_count(model: SplatModel, target_count: int, settings: Settings) -> None:
    """Delete all but the top `target_count` splats, and reset the ADMM variables."""
    model.gather_rows(select_retained_rows(model, target_count, settings))
    model.write_columns(columns.ADMM_RHO, np.zeros((model.count, 3), np.float32))
