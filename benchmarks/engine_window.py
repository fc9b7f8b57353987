"""Checks the real viewport against F12, and times Python's part in drawing it.

    blender --factory-startup --python benchmarks/engine_window.py -- SPLATS DIRECTORY

Run `python3 dev.py build` first, and point BLENDER_USER_RESOURCES at an empty directory.
Screenshots are written to DIRECTORY; they need X11 and ImageMagick's `import`.
"""

import cProfile
import pstats
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import bpy
import numpy as np
from mathutils import Quaternion

sys.path.insert(0, str(Path(__file__).resolve().parent))

import window_support

SPLATS_PATH, OUTPUT_DIRECTORY = (Path(argument).resolve() for argument in sys.argv[-2:])
# Calls that block while a software driver rasterises.
_DRIVER_CALL_NAMES = ("GPUBatch", "GPUFrameBuffer", "FrameBufferStackContext")


def load_image_pixels(path: Path) -> np.ndarray:
    image = bpy.data.images.load(str(path))
    return np.reshape(image.pixels[:], (image.size[1], image.size[0], -1))[..., :3]


def capture_screenshot(name: str, region: bpy.types.Region) -> np.ndarray:
    subprocess.run(["import", "-window", "root", f"PNG24:{OUTPUT_DIRECTORY / name}"], check=True)
    window = bpy.context.window_manager.windows[0]
    left, bottom = window.x + region.x, window.y + region.y
    return load_image_pixels(OUTPUT_DIRECTORY / name)[
        bottom : bottom + region.height, left : left + region.width
    ]


def compare_viewport_with_render(
    region: bpy.types.Region, space: bpy.types.SpaceView3D
) -> Iterator[float]:
    """Render from a camera with exactly the viewport's view and size."""
    scene, view = bpy.context.scene, space.region_3d
    scene.render.resolution_x, scene.render.resolution_y = region.width, region.height
    scene.camera.matrix_world = view.view_matrix.inverted()
    scene.camera.data.sensor_fit = "HORIZONTAL"
    scene.camera.data.lens = view.window_matrix[0][0] * scene.camera.data.sensor_width / 2
    scene.render.filepath = str(OUTPUT_DIRECTORY / "f12.png")
    bpy.context.preferences.view.render_display_type = "NONE"
    bpy.ops.render.render("INVOKE_DEFAULT", write_still=True)
    while bpy.app.is_job_running("RENDER"):
        yield 0.5
    for shading in ("RENDERED", "SOLID"):
        space.shading.type = shading
        yield from (1, 1, 1, 1)
        errors = capture_screenshot(f"{shading.lower()}.png", region) - load_image_pixels(
            OUTPUT_DIRECTORY / "f12.png"
        )
        # The editor's rounded corners and outline cover the region's border.
        error = np.mean(errors[12:-12, 12:-12] ** 2)
        print(f"{shading.title()} shading against F12: {-10 * np.log10(error):.1f} dB")


def time_viewport_redraws(area: bpy.types.Area) -> Iterator[float]:
    from bl_ext.user_default.splatsmith.engine import region_renderer, viewport

    # Use the limit of a hardware GPU.
    region_renderer._MAX_INTERACTIVE_SPLATS_SOFTWARE = region_renderer._MAX_INTERACTIVE_SPLATS
    draw, milliseconds = viewport.draw_viewport, []

    def profile_draw(*arguments: object, **options: object) -> None:
        profile = cProfile.Profile()
        profile.runcall(draw, *arguments, **options)
        calls = pstats.Stats(profile).stats.items()
        self_times = [
            row[2]
            for (*_, name), row in calls
            if not any(part in name for part in _DRIVER_CALL_NAMES)
        ]
        milliseconds.append(1000 * sum(self_times))

    viewport.draw_viewport = profile_draw
    space = area.spaces.active
    for shading in ("SOLID", "RENDERED"):
        space.shading.type = shading
        for is_moving in (True, False):
            yield from (1, 1)
            milliseconds.clear()
            while len(milliseconds) < 7:
                if is_moving:
                    space.region_3d.view_rotation.rotate(Quaternion((0, 0, 1), 0.02))
                area.tag_redraw()
                yield 0.02
            state = "moving" if is_moving else "still"
            print(f"{shading.title()} shading, {state}: {np.median(milliseconds):.2f} ms of Python")


def run_benchmark() -> Iterator[float]:
    window_support.install_addon()
    window = bpy.context.window_manager.windows[0]
    area = next(area for area in window.screen.areas if area.type == "VIEW_3D")
    region, space = area.regions[-1], area.spaces.active
    bpy.data.objects.remove(bpy.data.objects["Cube"])
    space.overlay.show_overlays = space.show_gizmo = False
    space.show_region_header = space.show_region_toolbar = False
    with bpy.context.temp_override(window=window, area=area, region=region):
        bpy.ops.splatsmith.import_splats(filepath=str(SPLATS_PATH))
        bpy.ops.splatsmith.use_engine()
        bpy.ops.view3d.view_selected()
    space.region_3d.view_distance *= 0.7
    yield from (1, 1)
    yield from compare_viewport_with_render(region, space)
    yield from time_viewport_redraws(area)


OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
bpy.context.preferences.view.smooth_view = 0
window_support.run_timer_script(run_benchmark())
