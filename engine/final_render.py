"""Final renders: stills and animations."""

import bpy

from .. import properties
from ..scene.instances import collect_instances
from . import render_views
from .depsgraph_reader import DepsgraphReader, RenderContent
from .frame_uniforms import RenderQuality
from .renderer import RenderTargets, SplatRenderer

_MESH_PASS_COUNT = 8  # Antialiases mesh edges. Splats need only one pass.


class FinalRenderState:
    """State reused between final frames: shaders, the splat pool and the sort order."""

    def __init__(self) -> None:
        self.renderer = SplatRenderer()
        self.render_targets = RenderTargets()
        self.reader = DepsgraphReader(self.renderer.pool)
        self.has_rendered_frame = False  # Whether the current render has produced a frame.


render_state: FinalRenderState | None = None


def release_resources() -> None:
    global render_state
    render_state = None


def begin_render() -> None:
    """Mark the start of a render, before which any data may have changed."""
    if render_state:
        render_state.has_rendered_frame = False


def _has_external_frame_handlers() -> bool:
    events = ("frame_change_pre", "frame_change_post", "render_pre", "render_post", "render_write")
    handlers = (handler for event in events for handler in getattr(bpy.app.handlers, event))
    return any(not str(handler.__module__).startswith(f"{__package__}.") for handler in handlers)


def render_frame(engine: bpy.types.RenderEngine, depsgraph: bpy.types.Depsgraph) -> None:
    global render_state
    state = render_state = render_state or FinalRenderState()
    # Blender builds a new depsgraph for each frame, and reports no updates.
    state.reader.invalidate_cache(
        keep_static=state.has_rendered_frame and not _has_external_frame_handlers()
    )
    content = state.reader.read_content(
        depsgraph, collect_instances(depsgraph, {"POINTCLOUD", "MESH"})
    )
    state.has_rendered_frame = True
    engine.update_stats("", f"{content.instance_table.splat_count:,} splats")
    for view_name in [
        render_view.name for render_view in engine.get_result().views
    ]:  # Two, in a stereo render.
        engine.active_view_set(view_name)
        _render_view(engine, depsgraph, state, content, view_name)


def _render_view(
    engine: bpy.types.RenderEngine,
    depsgraph: bpy.types.Depsgraph,
    state: FinalRenderState,
    content: RenderContent,
    view_name: str,
) -> None:
    view, layer = render_views.create_final_view(engine, depsgraph), depsgraph.view_layer_eval
    pass_count = _MESH_PASS_COUNT if content.submeshes else 1
    if view.lens:  # Aperture samples come in opposite pairs.
        pass_count = -(-properties.get_display_settings(depsgraph.scene_eval).lens_samples // 2) * 2
    quality = RenderQuality(
        pass_count, depth_alpha_threshold=layer.pass_alpha_threshold if layer.use_pass_z else None
    )
    for completed_count in state.renderer.render_passes(
        state.render_targets, content, view, quality
    ):
        engine.update_progress(completed_count / pass_count)
        if engine.test_break():
            return

    pixels = {"Combined": state.render_targets.read_pixels("image")}
    if layer.use_pass_z:
        pixels["Depth"] = state.render_targets.read_pixels("depth")[..., 0]
    result = engine.begin_result(0, 0, *view.region[2:], layer=layer.name, view=view_name)
    try:
        for name, values in pixels.items():
            result.layers[0].passes.find_by_name(name, view_name).rect.foreach_set(values.ravel())  # type: ignore[arg-type]
    finally:
        engine.end_result(result)  # Blender crashes on a result that was left open.
