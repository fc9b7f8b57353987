"""The Capture panel and its sub-panel."""

import bpy

from .. import properties
from ..properties import SceneContext
from .base import SidebarPanel
from .jobs import draw_jobs


class CapturePanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_capture"
    bl_label = "Capture"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        column = layout.column(align=True)
        column.operator("splatsmith.import_capture", icon="IMPORT")
        column.operator("splatsmith.solve", icon="CON_CAMERASOLVER")
        column.operator_menu_enum("splatsmith.add_rig", "shape", icon="CAMERA_DATA")
        column.operator("splatsmith.scene_to_splats", icon="SCENE_DATA")
        layout.operator("splatsmith.import_splats", text="Import Splats", icon="POINTCLOUD_DATA")
        draw_jobs(layout, context, "solve", "export")


class SourcesPanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_sources"
    bl_parent_id = CapturePanel.bl_idname
    bl_label = "Cameras and Seeds"
    bl_options = {"DEFAULT_CLOSED"}

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        scene = context.scene
        settings = properties.get_capture_settings(scene)
        layout.use_property_split, layout.use_property_decorate = True, False
        column = layout.column()
        column.prop(settings, "source")
        if settings.source == "COLLECTION":
            column.prop(settings, "collection")
        elif settings.source == "CLIP":
            column.prop(settings, "clip")
            column.prop(settings, "frame_step")
        elif settings.source == "ANIMATION":
            frames = column.column(align=True)
            frames.prop(scene, "frame_start", text="Start")
            frames.prop(scene, "frame_end", text="End")
            frames.prop(settings, "frame_step")
        column.prop(settings, "seeds")
        if settings.seeds == "OBJECT":
            column.prop(settings, "seed_object")
        column = layout.column(align=True)
        column.operator("splatsmith.look_through", icon="VIEW_CAMERA")
        column.operator("splatsmith.export_capture", icon="EXPORT")
