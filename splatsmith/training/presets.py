"""The quality presets, scaled to the device and the capture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.cameras import View
from ..core.settings import MAX_SPLATS, Settings
from .schedule import LONG_RUN_STEP_COUNT, TrainingSchedule


class _TrainingPreset(NamedTuple):
    """Values for the CPU, and a capture with the reference pixel and view counts."""

    step_count: int
    final_count: int
    densification_ratio: float  # max_count / final_count.
    pruning_step_count: int


_PRESETS = {
    "draft": _TrainingPreset(700, 22_000, 1.6, 1000),
    "standard": _TrainingPreset(7000, 40_000, 3.0, 3000),
    "best": _TrainingPreset(56_000, 60_000, 2.6, 8000),
}
_REFERENCE_PIXEL_COUNT, _REFERENCE_VIEW_COUNT = 106_400, 255
_MAX_EPOCHS = 400  # More epochs would only overfit.
# With these factors, a GPU still takes less time than the CPU.
_GPU_STEP_MULTIPLIER, _GPU_SPLAT_MULTIPLIER = 2, 3
_MIN_DOWNSCALED_SIZE = 170  # Pixels along the longer side of the initial, downscaled images.


def _create_schedule(
    step_count: int, max_count: int, final_count: int, **overrides: float
) -> TrainingSchedule:
    """Return a schedule whose intervals and learning rates suit `step_count`.

    Short runs need much higher learning rates than long ones.
    """
    interval = max(2, min(100, step_count // 20))
    lr_scale = (6000 / max(step_count, 500)) ** 0.3
    return TrainingSchedule(
        step_count,
        max_count,
        final_count,
        lr_scale,
        densify_interval=interval,
        prune_interval=interval // 2,
    ).replace_fields(**overrides)


def create_training_schedule(
    settings: Settings, views: Sequence[View], is_gpu: bool, initial_count: int = 0
) -> TrainingSchedule:
    """Return the schedule for `settings`. `initial_count` is the number of pretrained splats."""
    preset = _PRESETS[settings.preset]
    sampled_views = [views[index] for index in range(0, len(views), -(-len(views) // 8))]
    pixel_count = np.mean(
        [np.count_nonzero(view.pixels[::4, ::4, 3]) * 16 for view in sampled_views]
    )
    detail_factor = (
        math.sqrt(pixel_count / _REFERENCE_PIXEL_COUNT)
        * (len(views) / _REFERENCE_VIEW_COUNT) ** 0.25
    )
    default_count = max(
        100,
        round(preset.final_count * detail_factor * (_GPU_SPLAT_MULTIPLIER if is_gpu else 1), -2),
    )
    final_count = settings.splats or int(default_count)
    # A small budget benefits from many candidates; a large one needs little surplus.
    max_count = min(
        MAX_SPLATS,
        max(
            final_count,
            initial_count,
            round(preset.densification_ratio * math.sqrt(final_count * default_count)),
        ),
    )
    if not settings.prune:
        max_count = final_count = settings.splats or max_count
    step_factor = max(1, len(views) / _REFERENCE_VIEW_COUNT) ** 0.5 * (
        _GPU_STEP_MULTIPLIER if is_gpu else 1
    )
    image_size = max(max(view.camera.width, view.camera.height) for view in sampled_views)
    downscale_factor = 1 if initial_count else max(1, min(4, image_size // _MIN_DOWNSCALED_SIZE))
    step_count = min(
        round(preset.step_count * step_factor), max(LONG_RUN_STEP_COUNT, _MAX_EPOCHS * len(views))
    )
    schedule = _create_schedule(
        settings.steps or step_count, max_count, final_count, downscale_factor=downscale_factor
    )
    # With few views, SH coefficients overfit at a high learning rate or in a long run.
    view_ratio = min(1, max(0.3, len(views) / _REFERENCE_VIEW_COUNT))
    decay = 5e-4 * (1 - view_ratio) * schedule.long_run_weight
    return schedule.replace_fields(sh_rest_rate=0.007 * view_ratio, sh_rest_decay=decay)


def create_pruning_schedule(
    settings: Settings, initial_count: int, final_count: int, is_gpu: bool
) -> TrainingSchedule:
    step_count = settings.steps or _PRESETS[settings.preset].pruning_step_count * (
        _GPU_STEP_MULTIPLIER if is_gpu else 1
    )
    schedule = _create_schedule(
        step_count, initial_count, final_count, densify_until=0.0, prune_from=0.03, prune_until=0.45
    )
    # The splats have already converged, and only have to preserve their rendered images.
    return schedule.replace_fields(
        lr_scale=schedule.lr_scale * 0.35, exposure_from=0.0, ssim_weight=0.15, l2_weight=0.4
    )
