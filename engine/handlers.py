"""The engine's depsgraph, undo, load, render and draw handlers."""

from typing import cast

import bpy
from bpy.app.handlers import persistent

from ..scene.display import ENGINE_ID, find_viewport_areas
from . import bounds_override, final_render, gpu_driver, render_engine, viewport

# By depsgraph pointer: whether the override is enabled, and the overridden session UIDs.
_bounds_overrides: dict[int, tuple[bool, set[int]]] = {}


def _update_bounds_override(depsgraph: bpy.types.Depsgraph, is_enabled: bool) -> None:
    _, previous_uids = _bounds_overrides.get(depsgraph.as_pointer(), (False, set()))
    _bounds_overrides[depsgraph.as_pointer()] = (
        is_enabled,
        bounds_override.update_bounds_display(depsgraph, previous_uids, is_enabled),
    )


def _needs_bounds_override(scene: bpy.types.Scene) -> bool:
    return bounds_override.has_splats_in_file() and bounds_override.should_override_display(scene)


def update_all_bounds_overrides(is_allowed: bool = True) -> None:
    for window, area in find_viewport_areas():
        if depsgraph := window.view_layer.depsgraph:
            _update_bounds_override(depsgraph, is_allowed and _needs_bounds_override(window.scene))
            window.scene.update_tag()  # Otherwise the points' depth persists until the view moves.
            area.tag_redraw()


@persistent  # type: ignore[untyped-decorator]
def handle_depsgraph_update(
    scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph | None = None
) -> None:
    if depsgraph and depsgraph.mode == "VIEWPORT" and not bpy.app.background:
        viewport.handle_depsgraph_update(depsgraph)
        _update_bounds_override(
            depsgraph, _needs_bounds_override(cast("bpy.types.Scene", depsgraph.scene))
        )


@persistent  # type: ignore[untyped-decorator]
def handle_undo_redo(*_: object) -> None:
    viewport.invalidate_caches()


@persistent  # type: ignore[untyped-decorator]
def handle_load_pre(*_: object) -> None:
    _bounds_overrides.clear()
    viewport.release_resources()
    final_render.release_resources()


@persistent  # type: ignore[untyped-decorator]
def handle_render_init(scene: bpy.types.Scene, *_: object) -> None:
    final_render.begin_render()
    if scene.render.engine == ENGINE_ID and not gpu_driver.is_driver_available():
        render_engine.disable_gpu_context()


def draw_viewport_overlay() -> None:
    context = bpy.context
    depsgraph, space = context.view_layer.depsgraph, context.space_data
    needs_override = _needs_bounds_override(cast("bpy.types.Scene", context.scene))
    # A shading change triggers no evaluation, and data is read-only in a draw handler.
    is_stale = needs_override != _bounds_overrides.get(depsgraph.as_pointer(), (False, None))[0]
    if is_stale and not bpy.app.timers.is_registered(update_all_bounds_overrides):
        bpy.app.timers.register(update_all_bounds_overrides)
    if space.shading.type == "RENDERED" and context.scene.render.engine == ENGINE_ID:
        if bpy.app.version < (5, 3) and space.overlay.show_overlays:
            viewport.hide_occluded_overlays(context)
    elif needs_override:
        viewport.draw_viewport(
            context, cast("bpy.types.Depsgraph", depsgraph), is_rendered_shading=False
        )
    elif viewport.viewport_states.pop(space.as_pointer(), None) and not viewport.viewport_states:
        viewport.release_resources()


def shut_down_engine() -> None:
    """Revert the bounds overrides and release all GPU resources."""
    if _bounds_overrides:
        update_all_bounds_overrides(is_allowed=False)
    handle_load_pre()
