"""The Train and Prune operators, and those that control their jobs."""

import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import bpy

from .blender_support import import_splat_object, initialize_blender, resolve_path, time_operator
from .measurement import INPUT_SCALE, TimingTable

initialize_blender()

from bl_ext.user_default.splatsmith.jobs import (
    monitor,
    preview,
    tracked_jobs,
)
from bl_ext.user_default.splatsmith.splatsmith import formats
from bl_ext.user_default.splatsmith.splatsmith.jobs import arrays


def _time_job_controls(table: TimingTable) -> tracked_jobs.TrackedJob:
    ops = bpy.ops.splatsmith
    with table.measure_row("Train, until the interface is free"):
        ops.train()
    (tracked_job,) = tracked_jobs.TRACKED_JOBS.values()
    job_monitor = tracked_job.monitor

    def wait_until(condition: Callable[[], object] = bool) -> None:
        """Poll until `condition` holds or the process exits."""
        while job_monitor.is_running and not condition():
            time.sleep(0.005)
            job_monitor.poll_status()
        assert job_monitor.status.state != "failed", job_monitor.status.error_message

    with table.measure_row("From there to the end of the first step"):
        wait_until(lambda: job_monitor.status.progress_event.get("step"))
    for title, stop_job in (("Pause", ops.pause_job), ("Cancel", ops.cancel_job)):
        with table.measure_row(f"{title}, until the process has ended"):
            stop_job()
            wait_until()
        step = job_monitor.status.progress_event["step"]
        with table.measure_row(f"Resume after {title}, to the next step"):
            ops.resume_job()
            wait_until(lambda step=step: job_monitor.status.progress_event.get("step", 0) > step)
    with table.measure_row("Finish Now, 300 steps"):
        ops.finish_job()
        wait_until()
    return tracked_job


def benchmark_jobs() -> None:
    table = TimingTable("30 photos of 400×266 and 5,000 seeds")
    scene = bpy.context.scene
    bpy.ops.splatsmith.import_capture(filepath=resolve_path("many_photos"))
    scene.splatsmith_train.splats = 5000 * INPUT_SCALE
    with patch.object(monitor, "should_block", return_value=False):  # As in a window.
        job = _time_job_controls(table).job
    time_operator(table, "Load Result", "load_job_result")
    time_operator(table, "Show Log", "show_job_log")
    time_operator(table, "Dismiss", "dismiss_job")
    time_operator(table, "Open Job Folder", "open_job", directory=str(job.directory))

    splats = formats.read_splats(Path("splats.ply"))
    with table.measure_row("Write a preview of 100,000 splats"):
        arrays.save_preview(job.preview_path, splats)
    with table.measure_row("Take it in"):
        preview.LivePreview().load_preview(job, scene)
        bpy.context.view_layer.update()

    import_splat_object("few_splats.ply")
    scene.splatsmith_prune.steps = 20
    time_operator(table, "Prune 20,000 splats without photos, 20 steps", "prune")
    time_operator(table, "Clear Old Jobs", "clear_jobs")
