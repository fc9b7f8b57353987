"""Adaptive density control: remove transparent splats, split those with large screen gradients."""

import math

import numpy as np

from ..core.rotations import convert_quats_to_matrices
from ..raster import columns
from ..raster.model import SplatModel
from .normalization import compute_morton_order

_MIN_OPACITY = 0.01
# A child's offset from its parent in standard deviations, and its major scale, minor scales and
# opacity relative to the parent's.
_SPLIT_OFFSET, _SPLIT_MAJOR_SCALE, _SPLIT_MINOR_SCALE, _SPLIT_OPACITY_SCALE = 0.7, 0.6, 0.9, 0.65


def select_top_k(scores: np.ndarray, row_count: int) -> np.ndarray:
    """Return the indices of the `row_count` largest `scores` (N,), in ascending index order."""
    if row_count >= len(scores):
        return np.arange(len(scores))
    return np.sort(np.argpartition(-scores, row_count)[:row_count])


def _split_splats(parents: np.ndarray) -> np.ndarray:
    """Split geometry rows `parents` (N, 11) along their major axes into children (2N, 11)."""
    rows = np.arange(len(parents))
    major_axes = parents[:, columns.LOG_SCALE : columns.LOGIT].argmax(axis=1)
    axes = convert_quats_to_matrices(parents[:, columns.QUAT : columns.LOG_SCALE])[
        rows, :, major_axes
    ]
    offsets = _SPLIT_OFFSET * np.exp(parents[rows, columns.LOG_SCALE + major_axes])[:, None] * axes
    child = parents.copy()
    child[:, columns.LOG_SCALE : columns.LOGIT] += math.log(_SPLIT_MINOR_SCALE)
    child[rows, columns.LOG_SCALE + major_axes] += math.log(_SPLIT_MAJOR_SCALE / _SPLIT_MINOR_SCALE)
    child[:, columns.LOGIT] = columns.logit(
        _SPLIT_OPACITY_SCALE * columns.sigmoid(child[:, columns.LOGIT])
    )
    children = np.repeat(child[:, None], 2, axis=1)
    children[:, 0, columns.MEAN : columns.QUAT] += offsets
    children[:, 1, columns.MEAN : columns.QUAT] -= offsets
    return children.reshape(-1, parents.shape[1])


def densify_splats(model: SplatModel, target_count: int, prune_transparent: bool = True) -> None:
    """Densify `model` toward `target_count` splats, splitting each splat at most once."""
    geometry = model.read_columns(0, columns.SH)
    statistics = model.read_columns(columns.VISIBLE_COUNT, columns.STATISTIC_COUNT)
    visible_counts, screen_gradients, _, sensitivity = statistics.T
    is_opaque = columns.sigmoid(geometry[:, columns.LOGIT]) > _MIN_OPACITY
    kept_rows = (
        np.flatnonzero(is_opaque)
        if prune_transparent and is_opaque.any()
        else np.arange(model.count)
    )
    kept_rows = kept_rows[select_top_k(sensitivity[kept_rows], target_count)]
    kept_rows = kept_rows[compute_morton_order(geometry[kept_rows, columns.MEAN : columns.QUAT])]

    # Dividing by √count is between the sum and the mean over the views, so that regions which few
    # views cover are densified too.
    split_scores = (
        screen_gradients / np.sqrt(np.maximum(visible_counts, 1))
    ) ** 0.75 * sensitivity**0.125
    parents = select_top_k(split_scores[kept_rows], target_count - len(kept_rows))
    copy_counts = np.ones(len(kept_rows), int)
    copy_counts[parents] = 2
    model.gather_rows(np.repeat(kept_rows, copy_counts))
    children = np.flatnonzero(np.repeat(copy_counts, copy_counts) == 2)
    model.write_columns(0, _split_splats(geometry[kept_rows[parents]]), children)
    # The scaled-down statistics still rank splats that are in no view before the next call.
    model.write_columns(
        columns.VISIBLE_COUNT, np.repeat(statistics[kept_rows] * 1e-3, copy_counts, axis=0)
    )


def densify_to_count(model: SplatModel, target_count: int) -> None:
    """Densify `model` repeatedly, until it has exactly `target_count` splats."""
    densify_splats(model, target_count)
    while model.count < target_count:
        densify_splats(model, target_count, prune_transparent=False)
