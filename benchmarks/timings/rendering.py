"""Final renders and viewport redraws."""

import bpy
from mathutils import Quaternion

from .blender_support import import_splat_object, initialize_blender, resolve_path, time_operator
from .measurement import TimingTable

initialize_blender()
_REDRAW_COUNT = 3


def benchmark_rendering() -> None:
    table, scene = TimingTable("100,000 splats of degree 3, 960×540"), bpy.context.scene
    import_splat_object("splats.ply")
    scene.render.resolution_x, scene.render.resolution_y = 960, 540
    time_operator(table, "Switch to the engine", "use_engine")
    time_operator(table, "Make Turntable", "turntable", frames=4)
    with table.measure_row("First frame"):
        bpy.ops.render.render()
    scene.render.filepath = f"{resolve_path('frames')}/"
    with table.measure_row("A frame of the turntable, saved as PNG", repeat_count=4):
        bpy.ops.render.render(animation=True)


def benchmark_viewport() -> None:
    from bl_ext.user_default.splatsmith.engine import picking
    from offscreen_viewport import wrap_in_gpu_context

    def time_redraws(window) -> None:
        width, height = window.size
        table = TimingTable(
            f"100,000 splats of degree 3, {width}×{height}, read back from the driver"
        )
        with table.measure_row("First redraw"):
            window.draw_region()
        with table.measure_row("Redraw of a moving view", _REDRAW_COUNT):
            for _ in range(_REDRAW_COUNT):
                window.region_3d.view_rotation @= Quaternion((1, 1, 0), -0.3)
                window.draw_region()
        window.draw_region()
        with table.measure_row("Redraw of a still view", _REDRAW_COUNT):
            for _ in range(_REDRAW_COUNT):
                window.draw_region()
        with table.measure_row("Select by clicking"):
            picking.pick_object(bpy.context, width // 2, height // 2)

    import_splat_object("splats.ply")
    wrap_in_gpu_context(time_redraws)()
