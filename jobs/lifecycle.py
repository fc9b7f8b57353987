"""The state transitions of a tracked job: launch, delivery and removal."""

from typing import cast

import bpy

from .. import preferences
from . import blend_links, preview
from .tracked_jobs import TRACKED_JOBS, TrackedJob


def launch_job(tracked: TrackedJob) -> None:
    """Start a job's process: a new job, or one that was paused or has failed."""
    from ..splatsmith.jobs import process

    job, build_command = tracked.job, tracked.job_type.build_command
    tracked.deliver_when_finished = True
    if tracked.monitor.is_running:  # Perhaps from a terminal, or from another Blender.
        return
    if build_command:
        command = build_command(job)
    else:
        command = process.build_python_command(
            preferences.get_trainer_python(), job, "splatsmith.job_types"
        )
    if not tracked.is_detached:
        blend_links.write_link(tracked)
    tracked.monitor.start_job(command, preferences.get_data_directory())
    tracked.is_delivered, tracked.result_message = False, ""


def deliver_job_result(tracked: TrackedJob) -> None:
    """Put a finished job's result into its scene."""
    tracked.deliver_when_finished = False
    scene = tracked.scene or cast(bpy.types.Scene, bpy.context.scene)
    tracked.result_message = tracked.job_type.deliver_result(tracked.job, scene)
    tracked.is_delivered = True
    if not (bpy.data.filepath and tracked.job_type.requires_scene):
        blend_links.remove_link(tracked.job)
    if tracked.result_message:
        clean_up_previews()
    else:
        remove_tracked_job(tracked)


def remove_tracked_job(tracked: TrackedJob) -> None:
    """Stop tracking a job. Its directory stays in the job history."""
    TRACKED_JOBS.pop(tracked.job.id, None)
    blend_links.remove_link(tracked.job)
    clean_up_previews()


def clean_up_previews() -> None:
    """Remove the previews of all jobs that are neither running nor paused."""
    active_jobs = [
        t for t in TRACKED_JOBS.values() if t.monitor.status.state != "failed" and t.scene
    ]
    preview.remove_stale_previews(
        {tracked.job.id for tracked in active_jobs if not tracked.is_delivered}
    )
