"""The live preview: a temporary splat object that shows a running job's current splats."""

import time
from collections.abc import Container
from dataclasses import dataclass
from typing import cast

import bpy

from ..scene.display import find_viewport_areas
from ..scene.splats import splat_data
from ..scene.splats.splat_data import PREVIEW_JOB_KEY, is_preview
from ..splatsmith.jobs import arrays
from ..splatsmith.jobs.directory import Job
from .registry import get_job_type

_CPU_BUDGET_FRACTION = 0.025  # Of one core, for loading and drawing previews.
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.5, 60.0


def _get_preview_objects() -> list[bpy.types.Object]:
    return [obj for obj in bpy.data.objects if is_preview(obj) and not obj.library]


def find_preview_object(job: Job) -> bpy.types.Object | None:
    return next((obj for obj in _get_preview_objects() if obj[PREVIEW_JOB_KEY] == job.id), None)


def remove_stale_previews(active_job_ids: Container[str]) -> None:
    """Remove the previews of all other jobs, such as those that undo or an old file restores."""
    for obj in _get_preview_objects():
        if obj[PREVIEW_JOB_KEY] not in active_job_ids:
            splat_data.remove_splat_object(obj)


def _get_view_matrices() -> list[object]:
    return [area.spaces.active.region_3d.view_matrix.copy() for _, area in find_viewport_areas()]


@dataclass
class LivePreview:
    """Requests one preview at a time, at an interval proportional to the last one's CPU time."""

    is_object_expected: bool = False  # The object was created, and no undo has happened since.
    is_deleted: bool = False
    _is_requested: bool = False
    _interval_seconds: float = _MIN_INTERVAL_SECONDS
    _last_update_time: float = 0.0
    _remaining_measurement_polls: int = 0  # Until the last preview's draw cost is measured.
    _measurement_baseline: tuple[float, list[object]] = (0.0, [])  # CPU time, view matrices.

    def poll_preview(self, job: Job, scene: bpy.types.Scene) -> None:
        if self._remaining_measurement_polls:
            self._remaining_measurement_polls -= 1
            start_cpu_time, view_matrices = self._measurement_baseline
            # If the user navigated, the CPU time was not the preview's.
            if view_matrices == _get_view_matrices():
                interval = (time.process_time() - start_cpu_time) / _CPU_BUDGET_FRACTION
                self._interval_seconds = min(
                    max(interval, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS
                )
        elif self.is_deleted or time.monotonic() < self._last_update_time + self._interval_seconds:
            return
        elif not self._is_requested:
            job.send_request("preview")
            self._is_requested = True
        elif "preview" not in job.get_pending_requests():
            self._is_requested, self._last_update_time, self._remaining_measurement_polls = (
                False,
                time.monotonic(),
                3,
            )
            self._measurement_baseline = (time.process_time(), _get_view_matrices())
            self.load_preview(job, scene)

    def load_preview(self, job: Job, scene: bpy.types.Scene) -> None:
        obj = find_preview_object(job)
        if obj is None and self.is_object_expected:
            self.is_deleted = True
        elif obj is None:
            gaussians = arrays.load_preview(job.preview_path)
            obj = splat_data.add_splat_object(scene.collection, f"{job.title} (Preview)", gaussians)
            obj[PREVIEW_JOB_KEY] = job.id
            if set_transform := get_job_type(job.kind).set_preview_transform:
                set_transform(job, scene, obj)
            obj.hide_render = obj.hide_select = self.is_object_expected = True
        elif obj.mode == "OBJECT":
            splat_data.write_splats(
                cast(bpy.types.PointCloud, obj.data), arrays.load_preview(job.preview_path)
            )
            self.is_object_expected = True
