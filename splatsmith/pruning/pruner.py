"""Pruning to a splat count, or to the smallest count that reaches a PSNR."""

import math
from dataclasses import replace

import numpy as np

from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.goal import PruningGoal
from ..core.settings import Settings
from ..raster.devices import RasterDevice
from ..training import checkpoint, presets
from ..training.evaluation import QualityScore
from ..training.normalization import NormalizedSpace
from ..training.trainer import SplatOptimizer, Trainer, TrainingStatus, get_view_cameras
from .distillation import DistillationViews

PROTECTED_SCORE_MULTIPLIER = 100.0  # Multiplies the importance score of a protected splat.
_SEARCH_REDUCTION_FACTOR = 3.0  # Each trial divides the count by this, until one fails.
_SEARCH_TOLERANCE_RATIO = 1.15  # The search ends when its bounds are within this ratio.
_MAX_TRIAL_COUNT = 8
# The checkpoint's names for the elements of `_SplatCountSearch._bounds`.
_BOUND_KEYS = (
    "search_passing_count",
    "search_passing_psnr",
    "search_failing_count",
    "search_failing_psnr",
)


def _create_trainer(
    settings: Settings,
    distillation_views: DistillationViews,
    splats: Gaussians,
    protected_mask: np.ndarray,
    final_count: int,
    device: RasterDevice,
    **schedule_overrides: float,
) -> Trainer:
    schedule = presets.create_pruning_schedule(
        settings, len(splats), final_count, device.is_gpu
    ).replace_fields(**schedule_overrides)
    space = NormalizedSpace.fit_to_cameras(
        get_view_cameras(distillation_views.training_views), splats.means
    )
    priority = protected_mask * np.float32(PROTECTED_SCORE_MULTIPLIER - 1)
    return Trainer(
        settings,
        distillation_views.training_views,
        space.normalize_gaussians(splats),
        space,
        schedule,
        device,
        priority,
    )


class _SplatCountSearch:
    """A bracketing search for the smallest splat count that reaches `target_psnr`.

    Each trial prunes the result of the last trial that passed.
    """

    def __init__(
        self,
        settings: Settings,
        distillation_views: DistillationViews,
        splats: Gaussians,
        protected_mask: np.ndarray,
        target_psnr: float,
        device: RasterDevice,
    ) -> None:
        self._settings, self._distillation_views = settings, distillation_views
        self._target_psnr, self._device = target_psnr, device
        self.device_name, self.notices = device.name, [device.notice] if device.notice else []
        self._splats, self._protected_mask = splats, protected_mask
        # Rows of (count, PSNR): the smallest passing trial, and the largest failing trial.
        self._bounds = np.array([[len(splats), self._evaluate_psnr(splats)], [0, 0]])
        if distillation_views.uses_photos and self._bounds[0, 1] < target_psnr:
            raise SplatsmithError(
                f"The splats score only {self._bounds[0, 1]:.1f} dB against the photos before "
                f"pruning, so {target_psnr:g} dB cannot be kept. Lower the target PSNR."
            )
        self._trial_count, self._trial_limit, self._initial_count = 0, _MAX_TRIAL_COUNT, len(splats)
        self._trainer = self._create_next_trial()

    def _evaluate_psnr(self, splats: Gaussians) -> float:
        return QualityScore.create_from_view_scores(
            self._distillation_views.evaluate_held_out(splats, self._device)
        ).psnr

    def _create_next_trial(self) -> Trainer:
        (passing_count, passing_psnr), (failing_count, failing_psnr) = self._bounds
        count = passing_count / _SEARCH_REDUCTION_FACTOR
        if failing_count:
            fraction = np.clip(
                (self._target_psnr - failing_psnr) / max(passing_psnr - failing_psnr, 1e-3),
                0.3,
                0.7,
            )
            count = failing_count * (passing_count / failing_count) ** fraction
        final_count = max(1, math.floor(count))
        return _create_trainer(
            self._settings,
            self._distillation_views,
            self._splats,
            self._protected_mask,
            final_count,
            self._device,
        )

    @property
    def is_done(self) -> bool:
        passing_count, failing_count = self._bounds[:, 0]
        return bool(
            self._trial_count >= self._trial_limit
            or passing_count <= max(1, failing_count * _SEARCH_TOLERANCE_RATIO)
        )

    def run_step(self) -> None:
        trainer = self._trainer
        trainer.run_step()
        self.notices += [notice for notice in trainer.notices if notice != self._device.notice]
        trainer.notices.clear()
        if not trainer.is_done:
            return
        result = trainer.get_gaussians()
        psnr = self._evaluate_psnr(result)
        self._bounds[int(psnr < self._target_psnr)] = len(result), psnr
        if psnr >= self._target_psnr:
            self._splats, self._protected_mask = result, trainer.get_priorities() > 0
        self._trial_count += 1
        if not self.is_done:
            self._trainer = self._create_next_trial()
        elif len(self._splats) == self._initial_count:
            raise SplatsmithError(
                f"Even {len(result):,} splats score only {psnr:.1f} dB, so nothing can be pruned "
                f"at {self._target_psnr:g} dB. Lower the target PSNR."
            )

    def get_status(self) -> TrainingStatus:
        status = self._trainer.get_status()
        trial_index = self._trial_count - self.is_done
        fraction = (
            1.0 if self.is_done else (trial_index + status.fraction) / max(4, trial_index + 2)
        )
        return status._replace(stage=f"{status.stage}, try {trial_index + 1}", fraction=fraction)

    def get_gaussians(self) -> Gaussians:
        return self._splats if self.is_done else self._trainer.get_gaussians()

    def finish_early(self) -> None:
        self._trial_limit = self._trial_count + 1
        self._trainer.finish_early()

    def get_state(self) -> dict[str, np.ndarray]:
        scalars = checkpoint.create_scalar_arrays(
            search_trial_count=self._trial_count,
            search_trial_limit=self._trial_limit,
            **dict(zip(_BOUND_KEYS, self._bounds.flat, strict=True)),
        )
        return {
            **self._trainer.get_state(),
            **scalars,
            **checkpoint.export_gaussians(self._splats, "search_"),
            "search_protected_mask": self._protected_mask,
        }

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        state = checkpoint.migrate_checkpoint(state)
        self._trial_count = int(state["search_trial_count"])
        self._trial_limit = int(state["search_trial_limit"])
        self._splats = checkpoint.restore_gaussians(state, "search_", self._splats.antialiased)
        self._protected_mask = state["search_protected_mask"]
        self._bounds = np.array([state[key] for key in _BOUND_KEYS]).reshape(2, 2)
        self._trainer = self._create_next_trial()
        self._trainer.restore_state(state)


def create_pruner(
    settings: Settings,
    distillation_views: DistillationViews,
    splats: Gaussians,
    goal: PruningGoal,
    device: RasterDevice,
    protected_mask: np.ndarray | None = None,
    **schedule_overrides: float,
) -> SplatOptimizer:
    """Return an optimiser that prunes the world-space `splats` to `goal`.

    `protected_mask` (N,) marks splats whose scores are multiplied by PROTECTED_SCORE_MULTIPLIER.
    `schedule_overrides` replace fields of the `TrainingSchedule` of a count or percent goal.
    """
    count = goal.compute_target_count(len(splats))
    protected_mask = np.zeros(len(splats), bool) if protected_mask is None else protected_mask
    rows = distillation_views.candidate_rows
    splats, protected_mask = splats[rows], protected_mask[rows]
    exposure = settings.exposure and distillation_views.uses_photos
    settings = replace(settings, degree=min(settings.degree, splats.sh_degree), exposure=exposure)
    if count is None:
        return _SplatCountSearch(
            settings, distillation_views, splats, protected_mask, goal.amount, device
        )
    trainer = _create_trainer(
        settings,
        distillation_views,
        splats,
        protected_mask,
        min(count, len(splats)),
        device,
        **schedule_overrides,
    )
    if len(splats) < count:
        trainer.notices.append(
            f"The shot sees only {len(splats):,} splats, so all of those are kept."
        )
    return trainer
