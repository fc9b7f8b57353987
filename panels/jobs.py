"""The status box of a job, which each stage's panel draws for its own job types."""

from typing import TypedDict, Unpack

import bpy

from .. import jobs
from ..jobs import TrackedJob
from ..properties import SceneContext
from ..splatsmith.jobs.formatting import format_duration, format_metrics
from .base import Icon, draw_wrapped_label

_INACTIVITY_WARNING_SECONDS = 30.0
_STOP_REQUEST_LABELS = {"pause": "Pausing…", "cancel": "Cancelling…"}
_STATE_ICONS: dict[str, Icon] = {"running": "TIME", "failed": "ERROR", "finished": "CHECKMARK"}


class _ButtonOptions(TypedDict, total=False):
    text: str
    icon: Icon
    emboss: bool


def draw_jobs(layout: bpy.types.UILayout, context: SceneContext, *type_names: str) -> None:
    """Draw the progress or outcome of each visible job whose type is in `type_names`."""
    for tracked in jobs.get_visible_jobs(context.scene, *type_names):
        box = layout.box()
        box.use_property_split = False
        _draw_heading(box, tracked)
        if tracked.monitor.status.state != "finished":
            _draw_progress(box, tracked)
        for message, icon in _collect_status_messages(tracked):
            draw_wrapped_label(box, context, message, icon)
        _draw_buttons(box.column(align=True), tracked)


def _draw_job_button(
    layout: bpy.types.UILayout,
    tracked: TrackedJob,
    operator_name: str,
    **button_options: Unpack[_ButtonOptions],
) -> None:
    layout.operator(f"splatsmith.{operator_name}", **button_options).job = tracked.job.id


def _draw_heading(box: bpy.types.UILayout, tracked: TrackedJob) -> None:
    row = box.row(align=True)
    icon = _STATE_ICONS.get(tracked.monitor.status.state, "PAUSE")
    row.label(text=tracked.job.title, icon=icon, translate=False)
    _draw_job_button(row, tracked, "show_job_log", text="", icon="TEXT", emboss=False)
    if not tracked.monitor.is_running:
        _draw_job_button(row, tracked, "dismiss_job", text="", icon="X", emboss=False)


def _draw_progress(box: bpy.types.UILayout, tracked: TrackedJob) -> None:
    job_monitor, progress = tracked.monitor, tracked.monitor.status.progress_event
    if job_monitor.is_running:
        stage = _STOP_REQUEST_LABELS.get(job_monitor.stop_request or "") or progress.get(
            "stage", "Starting"
        )
    else:
        stage = "Failed" if job_monitor.status.state == "failed" else "Paused"
        progress = progress | {"left": None}
    box.progress(factor=progress.get("fraction") or 0, text=stage)
    if metrics := format_metrics(progress):
        column = box.column(align=True)
        column.scale_y = 0.8
        for label, value in metrics:
            row = column.split(factor=0.38)
            row.label(text=label)
            row.label(text=value)


def _collect_status_messages(tracked: TrackedJob) -> list[tuple[str, Icon]]:
    job_monitor, status = tracked.monitor, tracked.monitor.status
    messages: list[tuple[str, Icon]] = [
        (status.error_message if status.state == "failed" else "", "NONE"),
        (tracked.result_message, "NONE"),
    ]
    if status.state != "finished":
        messages.append((status.progress_event.get("device", ""), "MEMORY"))
    if tracked.is_detached:
        messages.append((f"{tracked.detached_reason} Its progress is kept.", "INFO"))
    elif tracked.preview.is_deleted and job_monitor.is_running:
        messages.append(
            ("The preview was deleted. The job continues and will load its result.", "INFO")
        )
    if (
        job_monitor.is_running
        and job_monitor.seconds_since_last_event > _INACTIVITY_WARNING_SECONDS
    ):
        duration = format_duration(job_monitor.seconds_since_last_event)
        messages.append((f"No progress reported for {duration}.", "INFO"))
    messages += [(notice, "INFO") for notice in status.notices]
    return [(message, icon) for message, icon in messages if message]


def _draw_buttons(column: bpy.types.UILayout, tracked: TrackedJob) -> None:
    job_monitor, runs_optimizer = tracked.monitor, tracked.job_type.runs_optimizer
    if tracked.is_detached:
        attach_button = column.operator("splatsmith.open_job", text="Bring into This Scene")
        attach_button.directory = str(tracked.job.directory)
    if job_monitor.status.state == "finished":
        if not tracked.is_delivered and not tracked.is_detached:
            _draw_job_button(column, tracked, "load_job_result", icon="IMPORT")
        return
    row = column.row(align=True)
    if not job_monitor.is_running:
        _draw_job_button(row, tracked, "resume_job", text="Resume" if runs_optimizer else "Retry")
    elif runs_optimizer:
        _draw_job_button(row, tracked, "pause_job")
    if job_monitor.status.state == "failed":
        _draw_job_button(row, tracked, "show_job_log")
        return
    _draw_job_button(row, tracked, "cancel_job")
    if (
        runs_optimizer
        and "step" in job_monitor.status.progress_event
        and not job_monitor.status.progress_event.get("finishing")
    ):
        _draw_job_button(column, tracked, "finish_job")
