"""One viewport region's image: subsampled during interaction, refined when idle, then cached."""

import time
import zlib
from weakref import WeakSet

import bpy
import gpu
import numpy as np

from ..scene.display import find_viewport_areas
from ..splatsmith.core.errors import SplatsmithError
from .depsgraph_reader import RenderContent
from .frame_uniforms import RenderQuality
from .render_views import RenderView
from .renderer import RenderTargets, SplatRenderer
from .shaders import create_data_texture, use_gpu_state

_IDLE_DELAY_SECONDS = 0.15  # A view is idle after this long without a redraw.
_MAX_INTERACTIVE_SPLATS = 2_000_000  # Sorting this many takes about 12 ms.
_MAX_INTERACTIVE_SPLATS_SOFTWARE = 100_000
_MESH_PASS_COUNT = 4

_pending_refinement: WeakSet["RegionRenderer"] = WeakSet()


def refine_idle_regions() -> None:
    """Mark the regions that await refinement as idle, and request their redraw."""
    region_pointers = {renderer.region_pointer for renderer in _pending_refinement}
    while _pending_refinement:
        _pending_refinement.pop().is_idle = True
    for _, area in find_viewport_areas():
        for region in area.regions:
            if region.as_pointer() in region_pointers:
                region.tag_redraw()


class RegionRenderer:
    def __init__(
        self, renderer: SplatRenderer, region_pointer: int, is_rendered_shading: bool
    ) -> None:
        self.renderer, self.is_rendered_shading = renderer, is_rendered_shading
        self.region_pointer = region_pointer  # A Python reference could outlive the region.
        self.use_occlusion = False  # Whether Blender's depth buffer occludes splats.
        self.render_targets = RenderTargets()
        self.content: RenderContent | None = None
        self.quality: RenderQuality | None = None
        self.error_message = ""
        self.is_idle = False
        self._view_key: tuple[object, ...] = ()
        self._ndc_rectangle = (0.0, 0.0, 1.0, 1.0)
        self._last_change_time = 0.0
        self._depth_checksum = 0

    def _select_quality(self, content: RenderContent, is_interactive: bool) -> RenderQuality:
        is_software = gpu.platform.device_type_get() == "SOFTWARE"
        budget = _MAX_INTERACTIVE_SPLATS_SOFTWARE if is_software else _MAX_INTERACTIVE_SPLATS
        return RenderQuality(
            pass_count=_MESH_PASS_COUNT if content.submeshes and not is_interactive else 1,
            splat_stride=max(1, -(-content.instance_table.splat_count // budget))
            if is_interactive
            else 1,
            use_half_floats=not is_software,
            depth_alpha_threshold=0.5 if self.is_rendered_shading else None,
            is_overlay=not self.is_rendered_shading,
        )

    def refresh_image(self, content: RenderContent, view: RenderView) -> None:
        """Render again if the view or the content changed, or refine the image if idle."""
        view_key = (view.world_to_view.tobytes(), view.projection.tobytes(), view.region)
        view_changed, content_changed = view_key != self._view_key, content is not self.content
        full_quality = self._select_quality(content, is_interactive=False)
        was_idle, self.is_idle = self.is_idle and not (view_changed or content_changed), False
        if view_changed or content_changed:
            # A single edit renders at full quality; rapid edits are a drag or playback.
            is_interactive = bool(self._view_key) and (
                view_changed or time.monotonic() - self._last_change_time < _IDLE_DELAY_SECONDS
            )
            self._view_key, self.content = view_key, content
            self._render_image(
                content,
                view,
                self._select_quality(content, is_interactive),
                self._read_depth_buffer(view),
            )
            self._last_change_time = time.monotonic()
        elif was_idle:
            # Blender's depth buffer also changes without an event: overlays, shader compilation.
            previous_checksum, depths = self._depth_checksum, self._read_depth_buffer(view)
            if self.quality != full_quality or self._depth_checksum != previous_checksum:
                self._render_image(content, view, full_quality, depths)
        if not was_idle and (self.quality != full_quality or self.use_occlusion):
            _pending_refinement.add(self)
            if bpy.app.timers.is_registered(refine_idle_regions):
                bpy.app.timers.unregister(refine_idle_regions)
            bpy.app.timers.register(refine_idle_regions, first_interval=_IDLE_DELAY_SECONDS)

    def _read_depth_buffer(self, view: RenderView) -> np.ndarray | None:
        """Return a copy of Blender's depth buffer, whose texture Python cannot access."""
        if not self.use_occlusion:
            return None
        depths = np.empty(view.size[0] * view.size[1], np.float32)
        gpu_buffer = gpu.types.Buffer("FLOAT", depths.size, depths)  # type: ignore[arg-type]
        gpu.state.active_framebuffer_get().read_depth(0, 0, *view.size, data=gpu_buffer)
        self._depth_checksum = zlib.crc32(depths.data)
        return depths

    def _render_image(
        self,
        content: RenderContent,
        view: RenderView,
        quality: RenderQuality,
        depths: np.ndarray | None,
    ) -> None:
        corner, size = np.reshape(view.region, (2, 2)) / view.size
        self._ndc_rectangle = (*(2 * corner + size - 1), *size)
        self.quality, self.error_message = quality, ""
        occluder = None if depths is None else create_data_texture(depths, view.size[0])
        try:
            list(self.renderer.render_passes(self.render_targets, content, view, quality, occluder))
        except SplatsmithError as error:
            self.error_message = str(error)

    def _draw_image_quad(self, shader_name: str, **textures: gpu.types.GPUTexture) -> None:
        image_texture = self.render_targets.textures["image"]
        depth_texture = self.render_targets.textures.get("depth", self.renderer.placeholder_texture)
        self.renderer.shaders.draw_fullscreen_quad(
            shader_name,
            color_texture=image_texture,
            depth_texture=depth_texture,
            ndc_rectangle=self._ndc_rectangle,
            **textures,
        )

    def draw_image(self) -> None:
        if not self.error_message:
            with use_gpu_state(
                "ALPHA_PREMULT",
                "ALWAYS" if self.is_rendered_shading else "NONE",
                self.is_rendered_shading,
            ):
                self._draw_image_quad("present")

    def hide_occluded_overlays(self) -> None:
        if self.is_rendered_shading:
            with use_gpu_state(depth_test="LESS"):
                self._draw_image_quad(
                    "erase_overlays", aux_texture=self.render_targets.textures["aux"]
                )
