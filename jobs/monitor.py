"""Submitting jobs, and the timer and handlers that monitor them."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import bpy
from bpy.app.handlers import persistent

from .. import preferences
from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.jobs import store
from ..splatsmith.jobs.directory import Job
from ..splatsmith.jobs.formatting import ProgressLinePrinter
from ..splatsmith.jobs.serialization import serialize_record
from . import blend_links, lifecycle
from .preview import LivePreview
from .registry import get_job_type
from .tracked_jobs import TRACKED_JOBS, TrackedJob, get_visible_jobs, track_job

_POLL_INTERVAL_SECONDS = 0.2
_REDRAW_INTERVAL_SECONDS = 1.0
_last_redraw_time = 0.0


def should_block() -> bool:
    """Return whether operators wait for their jobs, because no timer runs without a window."""
    return bpy.app.background


@contextmanager
def submit_job(
    scene: bpy.types.Scene, type_name: str, title: str, spec: object = None
) -> Iterator[Job]:
    """Yield a new job with the dataclass `spec`, for the block to write its inputs.

    The job is launched when the block exits, or deleted if the block raises.
    """
    if get_job_type(type_name).requires_scene and (
        version_error := blend_links.get_version_error(scene)
    ):
        raise SplatsmithError(version_error)
    if get_job_type(type_name).build_command is None:
        preferences.get_trainer_python()
    data_directory = preferences.get_data_directory()
    job = store.create_job(data_directory, type_name, title, serialize_record(spec) if spec else {})
    try:
        yield job
        tracked = track_job(job, scene)
        lifecycle.launch_job(tracked)
    except BaseException:
        TRACKED_JOBS.pop(job.id, None)
        store.delete_job(data_directory, job)
        raise
    for earlier in list(TRACKED_JOBS.values()):
        has_ended = earlier.is_delivered or earlier.monitor.status.state == "failed"
        is_setup_job = tracked.job_type.requires_scene and not earlier.job_type.requires_scene
        if has_ended and (is_setup_job or earlier in get_visible_jobs(scene, type_name)):
            lifecycle.remove_tracked_job(earlier)
    wait_or_schedule_polling(tracked)


def wait_or_schedule_polling(tracked: TrackedJob) -> None:
    """Monitor a running job from the timer or, in background mode, wait for it and deliver it."""
    if not should_block():
        start_polling()
        return
    job_monitor, line_printer = tracked.monitor, ProgressLinePrinter(sys.stdout)
    try:
        while job_monitor.is_running:
            time.sleep(0.02)
            if job_monitor.poll_status() and job_monitor.status.progress_event:
                line_printer.print_progress(job_monitor.status.progress_event)
    except KeyboardInterrupt:
        job_monitor.request_stop("pause")
        raise
    for notice in job_monitor.status.notices:
        print(notice)
    if job_monitor.status.state != "finished":
        raise SplatsmithError(
            job_monitor.status.error_message or f"{tracked.job.title} was stopped."
        )
    lifecycle.deliver_job_result(tracked)
    if tracked.result_message:
        print(tracked.result_message, flush=True)


def start_polling() -> None:
    if not bpy.app.timers.is_registered(poll_jobs):
        bpy.app.timers.register(poll_jobs, persistent=True)
    redraw_panels()


def poll_jobs() -> float | None:
    """The timer callback. Return the next interval, or None when no job needs polling."""
    global _last_redraw_time
    before = [(t.monitor.status.state, t.is_delivered) for t in TRACKED_JOBS.values()]
    for tracked in list(TRACKED_JOBS.values()):
        try:
            _poll_job(tracked)
        except (SplatsmithError, OSError) as error:
            tracked.result_message = str(error)
        except Exception:  # Blender unregisters a timer that raises, which would orphan all jobs.
            traceback.print_exc()
            tracked.result_message = (
                "The result could not be loaded; Blender's console has the details."
            )
    after = [(t.monitor.status.state, t.is_delivered) for t in TRACKED_JOBS.values()]
    if after != before or time.monotonic() - _last_redraw_time > _REDRAW_INTERVAL_SECONDS:
        _last_redraw_time = time.monotonic()
        redraw_panels()
    if any(t.monitor.is_running or t.deliver_when_finished for t in TRACKED_JOBS.values()):
        return _POLL_INTERVAL_SECONDS
    redraw_panels()
    return None


def _poll_job(tracked: TrackedJob) -> None:
    job_monitor = tracked.monitor
    if not (job_monitor.is_running or tracked.deliver_when_finished):
        return
    job_monitor.poll_status()
    if tracked.is_detached and not tracked.detached_reason:
        tracked.detached_reason = "The scene that this job belongs to was deleted."
        tracked.job.send_request("checkpoint")
    if not _can_modify_scene():
        return
    if job_monitor.is_running:
        job_type = tracked.job_type
        shows_preview = (
            job_type.runs_optimizer
            and job_type.supports_preview
            and preferences.get_preferences().preview
        )
        if shows_preview and tracked.scene:
            with suppress(OSError):  # The job itself reports errors of its directory.
                tracked.preview.poll_preview(tracked.job, tracked.scene)
    elif job_monitor.status.state == "cancelled":
        lifecycle.remove_tracked_job(tracked)
    elif job_monitor.status.state != "finished" or tracked.is_detached:
        tracked.deliver_when_finished = False
        lifecycle.clean_up_previews()
    elif not tracked.job_type.requires_scene:
        lifecycle.deliver_job_result(tracked)
    elif bpy.context.mode == "OBJECT":
        lifecycle.deliver_job_result(tracked)
        for window in bpy.context.window_manager.windows[:1]:
            with bpy.context.temp_override(window=window):
                bpy.ops.ed.undo_push(message=f"Finish {tracked.job.title}")


def _can_modify_scene() -> bool:
    """Return False during a transform, or while a render, bake or export reads the scene."""
    manager = bpy.context.window_manager
    if (
        manager.is_interface_locked
        or bpy.app.is_job_running("RENDER")
        or bpy.app.is_job_running("OBJECT_BAKE")
    ):
        return False
    modal = (operator for window in manager.windows for operator in window.modal_operators)
    return not any("TRANSFORM_OT" in operator.bl_idname for operator in modal)


def redraw_panels() -> None:
    """Redraw only the panels, because redrawing the viewport would slow the job down."""
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions:
                if (area.type, region.type) in (("VIEW_3D", "UI"), ("PREFERENCES", "WINDOW")):
                    region.tag_redraw()


def restore_tracked_jobs() -> None:
    with suppress(SplatsmithError):
        blend_links.track_linked_jobs()
    lifecycle.clean_up_previews()
    if TRACKED_JOBS:
        start_polling()


@persistent  # type: ignore[untyped-decorator]
def handle_load_post(*_: object) -> None:
    for tracked in list(TRACKED_JOBS.values()):
        if tracked.monitor.is_running:
            tracked.scene_uid, tracked.preview = None, LivePreview()
            with suppress(OSError):
                tracked.job.send_request("checkpoint")
        elif tracked.job_type.requires_scene:
            del TRACKED_JOBS[tracked.job.id]
    restore_tracked_jobs()


@persistent  # type: ignore[untyped-decorator]
def handle_save_pre(*_: object) -> None:
    blend_links.update_scene_records()


@persistent  # type: ignore[untyped-decorator]
def handle_save_post(path: str, *_: object) -> None:
    if path == bpy.data.filepath:  # Not a copy.
        with suppress(SplatsmithError, OSError):
            blend_links.update_links_after_save()


@persistent  # type: ignore[untyped-decorator]
def handle_undo_redo(*_: object) -> None:
    for tracked in TRACKED_JOBS.values():
        tracked.preview.is_object_expected = False
    lifecycle.clean_up_previews()


def untrack_all_jobs() -> None:
    """Stop tracking every job. The processes continue; `restore_tracked_jobs` finds them again."""
    if TRACKED_JOBS:
        TRACKED_JOBS.clear()
        lifecycle.clean_up_previews()
