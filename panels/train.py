"""The Train panel and its sub-panels."""

import time

import bpy

from .. import jobs, properties
from ..jobs import blend_links, history, trainer_installation
from ..properties import SceneContext
from ..scene.cameras import capture_sources
from ..scene.splats import splat_data
from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.formats import format_file_size
from .base import (
    SidebarPanel,
    draw_primary_button,
    draw_settings,
    draw_wrapped_label,
)
from .jobs import draw_jobs
from .trainer_status import draw_trainer_status


class TrainPanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_train"
    bl_label = "Train"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        settings = properties.get_training_settings(context.scene)
        if error_message := blend_links.get_version_error(context.scene):
            draw_wrapped_label(layout, context, error_message, "ERROR")
            return
        draw_trainer_status(layout, context)
        _draw_camera_summary(layout, context)
        if not jobs.has_running_job(context.scene, "views", "train"):
            layout.row().prop(settings, "preset", expand=True)
            row = layout.split(factor=0.35, align=True)
            row.prop(settings, "prune")
            count_row = row.row(align=True)
            count_row.active = settings.prune
            count_row.prop(settings, "splats", text="Splats" if settings.splats else "Automatic")
            draw_primary_button(layout, "splatsmith.train", "PLAY")
        draw_jobs(layout, context, "views", "train")
        # Splats trained on a mesh are occluded by it; local view isolates them.
        is_local_view = context.space_data.local_view is not None
        if is_local_view or splat_data.is_splat_object(context.active_object):
            text = "Exit Local View" if is_local_view else "Local View"
            layout.operator("view3d.localview", text=text, icon="HIDE_OFF").frame_selected = False


def _draw_camera_summary(layout: bpy.types.UILayout, context: SceneContext) -> None:
    """Draw the camera counts, and the viewport visibility toggle of their collection."""
    settings, row = properties.get_capture_settings(context.scene), layout.row()
    if summary := capture_sources.format_camera_summary(context):
        draw_wrapped_label(row, context, summary, "CAMERA_DATA")
    for layer in context.view_layer.layer_collection.children:
        if settings.source == "COLLECTION" and layer.collection == settings.collection:
            row.prop(layer, "hide_viewport", text="", emboss=False)


class _TrainSubPanel(SidebarPanel):
    bl_parent_id = TrainPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}


class TrainAdvancedPanel(_TrainSubPanel):
    bl_idname = "SPLATSMITH_PT_train_advanced"
    bl_label = "Advanced"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        settings = properties.get_training_settings(context.scene)
        draw_settings(layout.column(), settings, properties.get_advanced_setting_names("train"))


class JobsPanel(_TrainSubPanel):
    bl_idname = "SPLATSMITH_PT_jobs"
    bl_label = "Jobs"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        try:
            entries = history.list_entries()
        except SplatsmithError as error:
            draw_wrapped_label(layout, context, str(error), "ERROR")
            return
        for entry in entries:
            if entry.job.kind not in trainer_installation.JOB_TYPE_NAMES:
                _draw_history_entry(layout.box().column(align=True), entry)
        column = layout.column(align=True)
        column.operator("splatsmith.open_job", text="Open Job Folder…", icon="FILE_FOLDER")
        if entries:
            column.operator("splatsmith.clear_jobs", icon="TRASH")


def _draw_history_entry(column: bpy.types.UILayout, entry: history.JobHistoryEntry) -> None:
    job, row = entry.job, column.row(align=True)
    row.label(text=f"{job.kind.title()}: {job.title}", translate=False)
    row.operator("splatsmith.open_job", text="", icon="IMPORT").directory = str(job.directory)
    row.operator("wm.path_open", text="", icon="FILE_FOLDER").filepath = str(job.directory)
    row.operator("splatsmith.delete_job", text="", icon="TRASH").job = job.id
    row = column.row()
    row.active = False
    created_at = time.strftime("%d %b %H:%M", time.localtime(job.created))
    row.label(
        text=f"{entry.status.state.title()}, {created_at}, {format_file_size(entry.size_bytes)}"
    )
