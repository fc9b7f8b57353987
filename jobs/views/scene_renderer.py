"""Renders views and depth maps from a job's copy of the scene."""

from pathlib import Path
from typing import cast

import bpy
import numpy as np

from ...scene.cameras import camera_conversion
from ...scene.splats.splat_data import is_splat_object
from ...splatsmith.core.cameras import Camera
from ...splatsmith.core.errors import SplatsmithError

SAMPLES_PER_VIEW = 4000  # Surface samples kept of each view.
_SKY_DEPTH_THRESHOLD = 1e8  # Depths beyond this are the world's.
_DISABLED_RENDER_OPTIONS = (
    *("use_motion_blur", "use_border", "use_stamp"),
    *("use_sequencer", "use_multiview", "use_single_layer"),
)


def prepare_scene(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> list[str]:
    """Disable view-dependent effects that splats cannot represent; return notices."""
    render, notices = scene.render, list[str]()
    if render.engine == "SPLATSMITH":  # type: ignore[comparison-overlap]
        render.engine = "BLENDER_EEVEE"
        notices.append("The views are rendered with EEVEE, since the scene's engine draws splats.")
    for name in _DISABLED_RENDER_OPTIONS:
        setattr(render, name, False)
    render.dither_intensity, render.use_persistent_data = 0, True
    scene.timeline_markers.clear()
    for other in scene.view_layers:
        other.use = other == view_layer
    view_layer.use_pass_z = True
    for obj in scene.objects:
        if is_splat_object(obj):  # Such as the result of the last training.
            obj.hide_render = True
    if scene.display_settings.display_device != "sRGB":
        scene.display_settings.display_device = "sRGB"
    image_settings = render.image_settings
    image_settings.media_type, image_settings.file_format, image_settings.color_mode = (
        "IMAGE",
        "PNG",
        "RGBA",
    )
    image_settings.color_depth, image_settings.compression = "8", 15
    image_settings.color_management = "FOLLOW_SCENE"
    return notices


def _read_pixels(path: Path) -> np.ndarray:
    """(H, W, 4) float32 as stored, top row first."""
    image = bpy.data.images.load(str(path))
    image.colorspace_settings.is_data = True
    values = np.empty((image.size[1], image.size[0], image.channels), np.float32)  # type: ignore[index]
    image.pixels.foreach_get(values.ravel())
    bpy.data.images.remove(image)
    return values[::-1]


class SceneViewRenderer:
    def __init__(
        self, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, temporary_directory: Path
    ) -> None:
        self._scene, self._temporary_directory = scene, temporary_directory
        self._film_transparent = scene.render.film_transparent
        scene.camera = bpy.data.objects.new("View", bpy.data.cameras.new("View"))
        scene.collection.objects.link(scene.camera)

        # Replace the scene's compositing: screen-space effects are not multi-view consistent.
        tree = bpy.data.node_groups.new("Depth", "CompositorNodeTree")
        tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")  # type: ignore[arg-type]
        node_types = ("CompositorNodeRLayers", "NodeGroupOutput", "CompositorNodeOutputFile")
        layers, output, file = map(tree.nodes.new, node_types)
        layers.scene, layers.layer = scene, view_layer.name
        # Braces in a path would be read as a template.
        file.directory = str(temporary_directory).replace("{", "{{").replace("}", "}}")
        file.file_name, file.save_as_render = "", False
        file.format.media_type, file.format.file_format = "IMAGE", "OPEN_EXR"
        file.format.color_depth, file.format.exr_codec = "32", "NONE"
        file.file_output_items.new("FLOAT", "depth")
        tree.links.new(layers.outputs["Image"], output.inputs[0])
        self.has_depth = "Depth" in layers.outputs  # A third-party engine may have none.
        if self.has_depth:
            tree.links.new(layers.outputs["Depth"], file.inputs[0])
        if bpy.app.version < (5, 3):
            scene.compositing_node_group = tree
        else:  # A scene has a stack of them.
            scene.compositor_effects.clear()
            scene.compositor_effects.new("Depth").node_group = tree
        scene.render.use_compositing, scene.render.compositor_device = True, "CPU"

    def render_view(self, camera: Camera, clip: tuple[float, float], cut_out: bool) -> Path:
        """Render a PNG with straight alpha and return its path; the next call overwrites it."""
        scene, path = self._scene, self._temporary_directory / "view.png"
        camera_conversion.write_camera(cast("bpy.types.Object", scene.camera), camera)
        camera_conversion.set_scene_resolution(
            scene, (camera.width, camera.height, camera.fx / camera.fy)
        )
        scene.camera.data.clip_start, scene.camera.data.clip_end = clip
        scene.render.film_transparent = self._film_transparent or cut_out
        try:
            bpy.ops.render.render(scene=scene.name)
            bpy.data.images["Render Result"].save_render(str(path), scene=scene)
        except RuntimeError as error:
            raise SplatsmithError(f"Blender could not render a view. {error}".strip()) from None
        return path

    def sample_surface_points(self, camera: Camera, clip_end: float) -> dict[str, np.ndarray]:
        """Unproject pixels of the last view to world "points", "colours" and a "sky" mask."""
        colors, depth_file = (
            _read_pixels(self._temporary_directory / "view.png"),
            next(self._temporary_directory.glob("*.exr"), None),
        )
        pixel_indices = np.flatnonzero(colors[..., 3] > 0.1) if depth_file else np.zeros(0, int)
        pixel_indices = np.random.default_rng(len(pixel_indices)).choice(
            pixel_indices, min(SAMPLES_PER_VIEW, len(pixel_indices)), replace=False
        )
        rows, columns = np.divmod(pixel_indices, camera.width)
        depths = _read_pixels(depth_file)[rows, columns, 0] if depth_file else np.zeros(0)
        sky = ~((depths > 0) & (depths < min(_SKY_DEPTH_THRESHOLD, 0.99 * clip_end)))
        keep = ~sky | (colors[rows, columns, 3] == 1) & (not self._scene.render.film_transparent)
        x, y = (columns + 0.5 - camera.cx) / camera.fx, (rows + 0.5 - camera.cy) / camera.fy
        rays = np.column_stack([x, y, np.ones_like(x)]) @ camera.rotation
        return {
            "points": (camera.center + rays * np.where(sky, 1, depths)[:, None])[keep],
            "colours": np.rint(colors[rows, columns, :3] * 255).astype(np.uint8)[keep],
            "sky": sky[keep],
        }
