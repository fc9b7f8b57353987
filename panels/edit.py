"""The Edit panel."""

from typing import cast

import bpy

from ..properties import SceneContext
from ..scene.splats import crop, splat_data
from .base import (
    SidebarPanel,
    draw_wrapped_label,
)


class EditPanel(SidebarPanel):
    bl_idname = "SPLATSMITH_PT_edit"
    bl_label = "Edit"
    bl_options = {"DEFAULT_CLOSED"}

    def draw_contents(self, layout: bpy.types.UILayout, context: SceneContext) -> None:
        obj = crop.get_active_splat_object(context)
        if obj is None:
            draw_wrapped_label(layout, context, "Select a splat object to edit it.", "INFO")
            return
        cloud = cast(bpy.types.PointCloud, obj.data)
        splat_count, degree = len(cloud.points), splat_data.get_sh_degree(cloud)
        layout.label(text=f"{splat_count:,} splats, degree {degree}", icon="POINTCLOUD_DATA")
        layout.prop(cloud, "use_splatsmith_antialiasing")

        column = layout.column(align=True)
        column.operator("splatsmith.level")
        column.operator("splatsmith.set_size")
        if obj.mode == "EDIT":
            layout.label(text="Selected Splats")
            row = layout.row(align=True)
            row.operator("pointcloud.delete", text="Delete")
            row.operator("pointcloud.separate", text="Separate")
            return

        layout.label(text="Crop")
        row = layout.row(align=True)
        row.operator("splatsmith.add_crop", text="Box", icon="CUBE").shape = "BOX"
        row.operator("splatsmith.add_crop", text="Sphere", icon="SPHERE").shape = "SPHERE"
        for modifier in crop.get_crop_modifiers(obj):
            _draw_crop(layout.box(), modifier)

        layout.label(text="Remove")
        column = layout.column(align=True)
        column.operator("splatsmith.remove_floaters", text="Floaters")
        column.operator("splatsmith.remove_by_value", text="By Opacity or Size")
        column.operator("splatsmith.remove_unseen", text="Unseen by Cameras")

        column = layout.column(align=True)
        column.operator("splatsmith.join", text="Join")
        column.operator("splatsmith.apply_transform", text="Apply Transform")


def _draw_crop(layout: bpy.types.UILayout, modifier: bpy.types.NodesModifier) -> None:
    row = layout.row(align=True)
    row.prop(crop.get_modifier_input(modifier, "Shape"), "value", text="")
    row.prop(modifier, "show_viewport", text="")
    remove_button = row.operator("splatsmith.end_crop", text="", icon="X")
    remove_button.modifier, remove_button.apply = modifier.name, False
    row = layout.row()
    row.prop(crop.get_modifier_input(modifier, "Invert"), "value", text="Invert")
    apply_button = row.operator("splatsmith.end_crop", text="Apply")
    apply_button.modifier, apply_button.apply = modifier.name, True
