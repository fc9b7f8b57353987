"""A viewport that draws into an offscreen framebuffer, because the bpy wheel has no window."""

from concurrent.futures import Future

import bpy
import gpu
import numpy as np
from bl_ext.user_default.splatsmith.engine import viewport
from bl_ext.user_default.splatsmith.scene.display import find_viewport_areas
from mathutils import Euler
from render_support import configure_render_scene


class OffscreenViewport:
    """The 3D view of the startup file, looking along +y from 2 m before the origin."""

    def __init__(self):
        ((window, area), *_) = find_viewport_areas()
        region = next(region for region in area.regions if region.type == "WINDOW")
        self.context_override = {"window": window, "area": area, "region": region}
        self.space, self.size = area.spaces.active, (region.width, region.height)
        self.region_3d = self.space.region_3d
        self.region_3d.view_location, self.region_3d.view_distance = (0, 0, 0), 2
        self.region_3d.view_rotation = Euler((np.pi / 2, 0, 0)).to_quaternion()

    def draw_region(self, is_rendered_shading=True, depth=1.0):
        """Return the region (H, W, 4), top row first, drawn over a depth buffer set to `depth`."""
        self.region_3d.update()
        color_texture = gpu.types.GPUTexture(self.size, format="RGBA32F")
        depth_texture = gpu.types.GPUTexture(self.size, format="DEPTH32F_STENCIL8")
        framebuffer = gpu.types.GPUFrameBuffer(color_slots=color_texture, depth_slot=depth_texture)
        with framebuffer.bind():
            framebuffer.clear(color=(0, 0, 0, 0), depth=depth)
            viewport.draw_viewport(
                bpy.context, bpy.context.evaluated_depsgraph_get(), is_rendered_shading
            )
        return np.array(color_texture.read())[::-1]

    def draw_center_pixel(self, **options):
        return self.draw_region(**options)[self.size[1] // 2, self.size[0] // 2]


def wrap_in_gpu_context(test_function):
    """Run a test inside a render, because Blender provides a GPU context only to render engines."""

    def record_depsgraph_update(scene, depsgraph):
        # The add-on's own handler is inactive in background mode.
        viewport.handle_depsgraph_update(depsgraph)

    def run_test():
        host_scene = bpy.data.scenes.new("GPU Context")
        host_scene.camera, host_scene.render.resolution_percentage = (
            configure_render_scene().camera,
            1,
        )
        offscreen_viewport, future = OffscreenViewport(), Future()

        class GpuContextEngine(bpy.types.RenderEngine):
            bl_idname = bl_label = "GPU_CONTEXT"
            bl_use_gpu_context = True

            def render(self, depsgraph):
                try:
                    with bpy.context.temp_override(**offscreen_viewport.context_override):
                        future.set_result(test_function(offscreen_viewport))
                except Exception as error:
                    future.set_exception(error)

        bpy.utils.register_class(GpuContextEngine)
        bpy.app.handlers.depsgraph_update_post.append(record_depsgraph_update)
        host_scene.render.engine = "GPU_CONTEXT"
        bpy.ops.render.render(scene=host_scene.name)
        bpy.app.handlers.depsgraph_update_post.remove(record_depsgraph_update)
        bpy.utils.unregister_class(GpuContextEngine)
        future.result(timeout=0)

    return run_test
