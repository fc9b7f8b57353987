"""Levels of detail: each is pruned from the previous one, and distilled from the full scene."""

from dataclasses import replace

import numpy as np

from ..core.gaussians import Gaussians
from ..core.goal import PruningGoal
from ..core.settings import Settings
from ..raster.devices import RasterDevice
from ..training import checkpoint
from ..training.trainer import SplatOptimizer, TrainingStatus
from .distillation import DistillationViews
from .pruner import create_pruner


class LodBuilder:
    """A `SplatOptimizer` that appends to `completed_levels` one level per `level_counts` item."""

    def __init__(
        self,
        settings: Settings,
        distillation_views: DistillationViews,
        full_splats: Gaussians,
        level_counts: list[int],
        device: RasterDevice,
    ) -> None:
        self._settings, self._distillation_views = settings, distillation_views
        self._full_splats = full_splats
        self._level_counts, self._device, self._is_finishing_early = level_counts, device, False
        self.device_name, self.notices = device.name, [device.notice] if device.notice else []
        self.completed_levels: list[Gaussians] = []
        self._pruner = self._create_next_pruner()

    def _create_next_pruner(self) -> SplatOptimizer:
        splats = self.completed_levels[-1] if self.completed_levels else self._full_splats
        views = replace(self._distillation_views, candidate_rows=np.arange(len(splats)))
        goal = PruningGoal(
            "count", min(self._level_counts[len(self.completed_levels)], len(splats))
        )
        return create_pruner(self._settings, views, splats, goal, self._device)

    @property
    def is_done(self) -> bool:
        return len(self.completed_levels) == len(self._level_counts)

    def run_step(self) -> None:
        pruner = self._pruner
        pruner.run_step()
        self.notices += [notice for notice in pruner.notices if notice != self._device.notice]
        pruner.notices.clear()
        if pruner.is_done:
            self.completed_levels.append(pruner.get_gaussians())
            if not self.is_done:
                self._pruner = self._create_next_pruner()
                if self._is_finishing_early:
                    self._pruner.finish_early()

    def get_status(self) -> TrainingStatus:
        status, level_index = self._pruner.get_status(), len(self.completed_levels) - self.is_done
        fraction = (level_index + status.fraction) / len(self._level_counts)
        return status._replace(
            stage=f"Level {level_index + 1} of {len(self._level_counts)}", fraction=fraction
        )

    def get_gaussians(self) -> Gaussians:
        return self._pruner.get_gaussians()

    def finish_early(self) -> None:
        self._is_finishing_early = True
        self._pruner.finish_early()

    def get_state(self) -> dict[str, np.ndarray]:
        state = self._pruner.get_state() | checkpoint.create_scalar_arrays(
            lod_completed_count=len(self.completed_levels),
            lod_is_finishing_early=self._is_finishing_early,
        )
        for index, level in enumerate(self.completed_levels):
            state |= checkpoint.export_gaussians(level, f"level_{index}_")
        return state

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        state = checkpoint.migrate_checkpoint(state)
        self._is_finishing_early = bool(state["lod_is_finishing_early"])
        self.completed_levels = [
            checkpoint.restore_gaussians(state, f"level_{index}_", self._full_splats.antialiased)
            for index in range(int(state["lod_completed_count"]))
        ]
        if not self.is_done:
            self._pruner = self._create_next_pruner()
            self._pruner.restore_state(state)
