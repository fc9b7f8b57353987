"""The entries that the add-on appends to Blender's menus."""

import bpy

from ..scene.splats import splat_data

_SPLAT_FILES_LABEL = "Gaussian Splats (.ply, .sog, .spz, .splat, .glb)"


def draw_import_menu(menu: bpy.types.Menu, context: bpy.types.Context) -> None:
    menu.layout.operator("splatsmith.import_capture", text="Capture (COLMAP, transforms.json)")
    menu.layout.operator("splatsmith.import_splats", text=_SPLAT_FILES_LABEL)


def draw_export_menu(menu: bpy.types.Menu, context: bpy.types.Context) -> None:
    menu.layout.operator("splatsmith.export_capture", text="Capture (COLMAP)")
    menu.layout.operator("splatsmith.export_splats", text=_SPLAT_FILES_LABEL)


def draw_apply_menu(menu: bpy.types.Menu, context: bpy.types.Context) -> None:
    if splat_data.is_splat_object(context.active_object):
        menu.layout.separator()
        menu.layout.operator("splatsmith.apply_transform", text="All Transforms to Splats")
