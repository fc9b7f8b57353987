"""The Export panel."""

import bpy

from ..properties import SceneContext
from .base import SidebarPanel, draw_primary_button
from .jobs import draw_jobs


class ExportPanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_files"
    bl_label = "Export"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        draw_primary_button(layout, "splatsmith.export_splats", "EXPORT", text="Export Splats")
        draw_jobs(layout, context, "stream")
