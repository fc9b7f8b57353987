"""Importing, exporting and editing splats in Blender."""

import bpy

from .blender_support import import_splat_object, initialize_blender, resolve_path, time_operator
from .measurement import TimingTable

initialize_blender()
_INPUT_DESCRIPTION = "100,000 splats of degree 3"
_OUTPUT_FILE_NAMES = {
    "PLY": "out.ply",
    "compressed PLY": "out.compressed.ply",
    "SPZ": "out.spz",
    "SOG": "out.sog",
    ".splat": "out.splat",
    "glTF": "out.glb",
}


def benchmark_files() -> None:
    table = TimingTable(_INPUT_DESCRIPTION)
    import_splat_object("splats.ply")
    for title, name in _OUTPUT_FILE_NAMES.items():
        time_operator(table, f"Export {title}", "export_splats", filepath=resolve_path(name))
    streamed_options = {"filepath": resolve_path("lod-meta.json"), "levels": 1}
    time_operator(table, "Export Streamed SOG, one level", "export_splats", **streamed_options)
    for title, name in (_OUTPUT_FILE_NAMES | {"Streamed SOG": "lod-meta.json"}).items():
        bpy.data.batch_remove(bpy.data.pointclouds)
        time_operator(table, f"Import {title}", "import_splats", filepath=resolve_path(name))
    time_operator(
        table, "Import as Seed Points", "import_seed_points", filepath=resolve_path("points.ply")
    )


def benchmark_editing() -> None:
    table, obj = TimingTable(_INPUT_DESCRIPTION), import_splat_object("splats.ply")
    obj.rotation_euler = 0.3, 0.2, 0
    time_operator(table, "Level on Ground", "level")
    time_operator(table, "Set Real Size", "set_size", size=2)
    obj.scale = 1, -2, 1.5
    time_operator(table, "Apply an uneven, mirrored transform", "apply_transform")
    time_operator(table, "Remove Floaters", "remove_floaters")
    time_operator(table, "Remove by Opacity or Size", "remove_by_value", min_opacity=0.12)
    time_operator(table, "Add Crop", "add_crop")
    time_operator(table, "Apply the crop", "end_crop", apply=True)
    import_splat_object("splats.ply")
    obj.rotation_euler = 0, 0, 1
    obj.select_set(True)
    bpy.context.view_layer.update()
    time_operator(table, "Join two such objects, one of them turned", "join")

    bpy.data.batch_remove(bpy.data.pointclouds)
    obj = import_splat_object("splats.ply")
    bpy.ops.splatsmith.turntable(frames=8)
    bpy.context.view_layer.objects.active = obj
    time_operator(table, "Remove Unseen, 8 views", "remove_unseen", cameras="SHOT")
