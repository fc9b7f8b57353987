"""The jobs that this Blender tracks. They are kept outside the file, so undo cannot lose them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import bpy

from ..splatsmith.jobs.directory import Job
from .preview import LivePreview
from .registry import BlenderJobType, get_job_type

if TYPE_CHECKING:
    from ..splatsmith.jobs.monitor import JobMonitor


@dataclass(eq=False)
class TrackedJob:
    monitor: "JobMonitor"
    job_type: BlenderJobType
    scene_uid: int | None = None  # None while the job's file is not the open one.
    detached_reason: str = ""  # Why it has no scene in the open file.
    deliver_when_finished: bool = False
    is_delivered: bool = False
    result_message: str = ""  # The message of the delivery, or its error.
    preview: LivePreview = field(default_factory=LivePreview)

    @property
    def job(self) -> Job:
        return self.monitor.job

    @property
    def scene(self) -> bpy.types.Scene | None:
        return next((s for s in bpy.data.scenes if s.session_uid == self.scene_uid), None)

    @property
    def is_detached(self) -> bool:
        return self.job_type.requires_scene and self.scene is None


TRACKED_JOBS: dict[str, TrackedJob] = {}


def track_job(job: Job, scene: bpy.types.Scene | None) -> TrackedJob:
    """Track a job for a scene. A copy in another directory replaces one that is not running."""
    from ..splatsmith.jobs.monitor import JobMonitor

    tracked = TRACKED_JOBS.get(job.id)
    if tracked is None or (
        tracked.job.directory != job.directory and not tracked.monitor.is_running
    ):
        tracked = TRACKED_JOBS[job.id] = TrackedJob(JobMonitor(job), get_job_type(job.kind))
    if scene is not None and tracked.job_type.requires_scene:
        tracked.scene_uid, tracked.detached_reason = scene.session_uid, ""
    tracked.deliver_when_finished = tracked.monitor.is_running
    return tracked


def get_visible_jobs(scene: bpy.types.Scene, *type_names: str) -> list[TrackedJob]:
    """Return the jobs of these types that belong to `scene` or to no scene."""
    return [
        tracked
        for tracked in TRACKED_JOBS.values()
        if tracked.job_type.name in type_names and tracked.scene in (scene, None)
    ]


def has_running_job(scene: bpy.types.Scene, *type_names: str) -> bool:
    """Return whether a job of one of these types is running for `scene`."""
    return any(
        tracked.monitor.is_running and not tracked.is_detached
        for tracked in get_visible_jobs(scene, *type_names)
    )
