"""The RenderEngine subclass, and the built-in panels that are compatible with it."""

from typing import cast

import bpy

from ..scene.display import ENGINE_ID
from ..splatsmith.core.errors import SplatsmithError
from . import final_render, gpu_driver, viewport

# In addition to the engine-independent panels: materials, world and depth of field.
_EXTRA_COMPATIBLE_PANELS = {
    "DATA_PT_camera_dof",
    "DATA_PT_camera_dof_aperture",
    "EEVEE_MATERIAL_PT_context_material",
    "EEVEE_MATERIAL_PT_surface",
    "EEVEE_WORLD_PT_surface",
}


class SplatsmithEngine(bpy.types.RenderEngine):
    bl_idname = ENGINE_ID
    bl_label = "Splatsmith"
    bl_use_gpu_context = True
    bl_use_postprocess = True
    bl_use_eevee_viewport = True
    bl_use_shading_nodes_custom = False
    bl_write_viewport_depth = True  # From Blender 5.3 on.

    def update_render_passes(  # type: ignore[override]
        self, scene: bpy.types.Scene | None = None, layer: bpy.types.ViewLayer | None = None
    ) -> None:
        self.register_pass(scene, layer, "Combined", 4, "RGBA", "COLOR")
        if layer and layer.use_pass_z:
            self.register_pass(scene, layer, "Depth", 1, "Z", "VALUE")

    def render(self, depsgraph: bpy.types.Depsgraph) -> None:  # type: ignore[override]
        try:
            if not gpu_driver.is_driver_available():
                raise SplatsmithError(gpu_driver.MISSING_DRIVER_MESSAGE)
            final_render.render_frame(self, depsgraph)
        except SplatsmithError as error:
            self.error_set(str(error))
            self.report({"ERROR"}, str(error))

    def view_update(self, context: bpy.types.Context, depsgraph: bpy.types.Depsgraph) -> None:  # type: ignore[override]
        """Do nothing: handlers.py receives the updates, for every shading type."""

    def view_draw(self, context: bpy.types.Context, depsgraph: bpy.types.Depsgraph) -> None:  # type: ignore[override]
        viewport.draw_viewport(context, depsgraph, is_rendered_shading=True)
        if error_message := viewport.get_error_message(
            cast("bpy.types.SpaceView3D", context.space_data)
        ):
            self.update_stats("", error_message)


def disable_gpu_context() -> None:
    """Stop Blender from initialising the GPU, so that the render can fail with a message."""
    if SplatsmithEngine.bl_use_gpu_context:
        bpy.utils.unregister_class(SplatsmithEngine)
        SplatsmithEngine.bl_use_gpu_context = False
        bpy.utils.register_class(SplatsmithEngine)


def get_compat_engine_sets() -> list[set[str]]:
    """Return the COMPAT_ENGINES to extend, skipping other add-ons' values that are not sets."""
    return [
        panel.COMPAT_ENGINES  # type: ignore[attr-defined]
        for panel in bpy.types.Panel.__subclasses__()
        if isinstance(getattr(panel, "COMPAT_ENGINES", None), set)
        and ("BLENDER_RENDER" in panel.COMPAT_ENGINES or panel.__name__ in _EXTRA_COMPATIBLE_PANELS)  # type: ignore[attr-defined]
    ]
