"""The Prune panel and its sub-panel."""

import bpy

from .. import jobs, properties
from ..jobs import prune_job
from ..properties import SceneContext
from ..scene.splats import crop
from ..splatsmith.job_types.prune import PruneJobResult
from .base import (
    SidebarPanel,
    draw_primary_button,
    draw_settings,
    draw_wrapped_label,
)
from .jobs import draw_jobs
from .trainer_status import draw_trainer_status


class PrunePanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_prune"
    bl_label = "Prune"
    bl_options = {"DEFAULT_CLOSED"}

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        obj = crop.get_active_splat_object(context)
        if not jobs.has_running_job(context.scene, "prune"):
            if obj:
                draw_trainer_status(layout, context)
                _draw_prune_settings(layout, properties.get_pruning_settings(context.scene))
            else:
                draw_wrapped_label(layout, context, "Select a splat object to prune it.", "INFO")
        draw_jobs(layout, context, "prune")
        if report := prune_job.get_report(obj):
            _draw_report(layout.box(), context, report)


def _draw_prune_settings(
    layout: bpy.types.UILayout, prune_settings: properties.PruningSettings
) -> None:
    layout.row().prop(prune_settings, "preset", expand=True)
    column = layout.column(align=True)
    column.row(align=True).prop(prune_settings, "keep", expand=True)
    column.prop(prune_settings, prune_settings.keep)
    for name in ("views", "protect"):
        row = layout.split(factor=0.35)
        row.label(text=prune_settings.bl_rna.properties[name].name)
        row.prop(prune_settings, name, text="")
    if prune_settings.protect == "REGION":
        layout.prop(prune_settings, "region", text="")
    draw_primary_button(layout, "splatsmith.prune", "MOD_DECIM")


def _draw_report(
    box: bpy.types.UILayout, context: bpy.types.Context, report: PruneJobResult
) -> None:
    table = box.column(align=True)
    table.scale_y = 0.8
    for label, *values in report.format_table():
        table_row = table.split(factor=0.26, align=True)
        table_row.label(text=label)
        row = table_row.row(align=True)
        for value in values:
            row.label(text=value)
    draw_wrapped_label(box, context, report.describe_evaluation_views())
    box.operator("splatsmith.show_report", icon="IMAGE")


class PruneAdvancedPanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_prune_advanced"
    bl_parent_id = PrunePanel.bl_idname
    bl_label = "Advanced"
    bl_options = {"DEFAULT_CLOSED"}

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        settings = properties.get_pruning_settings(context.scene)
        draw_settings(layout.column(), settings, properties.get_advanced_setting_names("prune"))
