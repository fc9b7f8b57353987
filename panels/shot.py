"""The Shot panel and its sub-panels, and the engine's panels in the Properties editor."""

from typing import cast

import bpy

from .. import properties
from ..engine import viewport
from ..properties import SceneContext
from ..scene.display import ENGINE_ID
from ..scene.splats.splat_data import is_splat_object
from .base import (
    BasePanel,
    SidebarPanel,
    draw_primary_button,
    draw_wrapped_label,
)


def _add_settings_column(layout: bpy.types.UILayout) -> bpy.types.UILayout:
    column = layout.column()
    column.use_property_split = True
    return column


def _draw_frame_settings(layout: bpy.types.UILayout, context: SceneContext) -> None:
    scene = context.scene
    column = _add_settings_column(layout)
    column.use_property_decorate = False
    column.prop(scene.render, "film_transparent")
    column.prop(context.view_layer, "use_pass_z", text="Depth Pass")
    row, camera = column.row(), scene.camera
    row.active = bool(camera and camera.type == "CAMERA" and camera.data.dof.use_dof)
    row.prop(properties.get_display_settings(scene), "lens_samples")


def _draw_output_settings(
    column: bpy.types.UILayout, render_settings: bpy.types.RenderSettings
) -> None:
    """Draw the subset of Blender's output settings that an animation requires."""
    column.prop(render_settings, "filepath", text="")
    row = column.row(align=True)
    row.prop(render_settings.image_settings, "media_type", text="")
    if render_settings.is_movie_format:
        row.prop(render_settings.ffmpeg, "format", text="")
    else:
        row.prop(render_settings.image_settings, "file_format", text="")
    row = column.row(align=True)
    row.prop(render_settings, "resolution_x", text="X")
    row.prop(render_settings, "resolution_y", text="Y")


class ShotPanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_shot"
    bl_label = "Shot"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        scene = context.scene
        if error_message := viewport.get_error_message(
            cast(bpy.types.SpaceView3D, context.space_data)
        ):
            draw_wrapped_label(layout, context, error_message, "ERROR")
        layout.prop(properties.get_display_settings(scene), "mode")
        draw_primary_button(layout, "splatsmith.turntable", "CON_CAMERASOLVER")
        is_engine_active = scene.render.engine == ENGINE_ID
        if not is_engine_active or scene.view_settings.view_transform != "Standard":
            text = "Use Trained Colors" if is_engine_active else "Use Splatsmith Engine"
            layout.operator("splatsmith.use_engine", text=text, icon="SHADING_RENDERED")
        if is_engine_active:
            _draw_output_settings(layout.column(align=True), scene.render)
            row = layout.row(align=True)
            row.operator("render.render", text="Frame", icon="RENDER_STILL")
            row.operator(
                "render.render", text="Animation", icon="RENDER_ANIMATION"
            ).animation = True


class AppearancePanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_look"
    bl_label = "Object Appearance"
    bl_parent_id = ShotPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        obj = context.object
        return is_splat_object(obj) or bool(
            obj
            and viewport.is_object_displayed(cast(bpy.types.SpaceView3D, context.space_data), obj)
        )

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        appearance, column = (
            properties.get_appearance_settings(context.object),
            _add_settings_column(layout),
        )
        column.prop(appearance, "opacity")
        column.prop(appearance, "tint")
        column.prop(appearance, "size", text="Size")
        column.prop(appearance, "degree", text="Degree")
        column.prop(context.object, "is_holdout")


class RenderSettingsPanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_frames"
    bl_label = "Render Settings"
    bl_parent_id = ShotPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        _draw_frame_settings(layout, context)


class _EnginePanel(BasePanel):
    bl_space_type = "PROPERTIES"
    bl_region_type = "WINDOW"
    bl_label = "Splatsmith"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return context.engine == ENGINE_ID


class EngineRenderPanel(_EnginePanel):
    bl_idname = "SPLATSMITH_PT_render"
    bl_context = "render"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        column = _add_settings_column(layout)
        column.use_property_decorate = False
        column.prop(properties.get_display_settings(context.scene), "mode")
        _draw_frame_settings(layout, context)


class EngineVisibilityPanel(_EnginePanel):
    bl_idname = "SPLATSMITH_PT_visibility"
    bl_context = "object"
    bl_parent_id = "OBJECT_PT_visibility"

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        _add_settings_column(layout).prop(context.object, "visible_camera", text="Camera")
