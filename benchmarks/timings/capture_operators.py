"""The operators that create a capture: importing, rendering views, and solving cameras."""

import bpy

from .blender_support import initialize_blender, resolve_path, time_operator
from .measurement import INPUT_SCALE, TimingTable

initialize_blender()


def benchmark_captures() -> None:
    from bl_ext.user_default.splatsmith.scene.cameras import capture_sources

    table = TimingTable("200 twelve-megapixel photos and 100,000 points in a text model")
    time_operator(table, "Import Capture", "import_capture", filepath=resolve_path("survey"))
    bpy.context.view_layer.objects.active = bpy.context.scene.camera
    time_operator(table, "Look Through Camera", "look_through")
    with table.measure_row("Read the scene's cameras and points for Train"):
        capture_sources.read_scene_capture(bpy.context)
    time_operator(table, "Export Capture", "export_capture", filepath=resolve_path("exported"))


def benchmark_views() -> None:
    table = TimingTable("4 views of a mesh, 200×200, Cycles at 4 samples")
    scene, rig = bpy.context.scene, {"count": 4 * INPUT_SCALE, "size": 200}
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 4, False
    scene.splatsmith_train.steps = 20
    bpy.ops.object.light_add(type="SUN")
    bpy.ops.mesh.primitive_monkey_add()
    time_operator(table, "Scene to Splats, with 20 steps", "scene_to_splats", **rig)
    bpy.data.batch_remove(bpy.data.pointclouds)
    time_operator(
        table, "Export those views, unchanged", "export_capture", filepath=resolve_path("kept")
    )
    time_operator(table, "Add Rig", "add_rig", shape="DOME", **rig)
    time_operator(
        table, "Render and export its views", "export_capture", filepath=resolve_path("rendered")
    )


def benchmark_solving() -> None:
    time_operator(
        TimingTable("5 photos of 280×210"), "Solve Cameras", "solve", filepath=resolve_path("walk")
    )
