"""Suppresses Blender's own point cloud drawing for objects that the engine draws.

Only the viewport's evaluated objects are modified, never the originals, so the override does not
reach the file, the undo history or a render.
"""

import bpy

from ..scene.display import ENGINE_ID, find_viewport_areas
from ..scene.instances import collect_splat_instances
from ..scene.splats.splat_data import is_splat_cloud

# display_type suppresses Solid shading and overlays; the others suppress Material Preview.
_BOUNDS_OVERRIDES = {"display_type": "BOUNDS", "visible_camera": False, "visible_shadow": False}


def has_splats_in_file() -> bool:
    """Return whether any splat cloud is in use; a cheap test before iterating over instances."""
    return any(cloud.users and is_splat_cloud(cloud) for cloud in bpy.data.pointclouds)


def should_override_display(scene: bpy.types.Scene) -> bool:
    """Return False while a viewport renders with Cycles or EEVEE, which need the objects."""
    return scene.render.engine == ENGINE_ID or not any(
        window.scene == scene and area.spaces.active.shading.type == "RENDERED"
        for window, area in find_viewport_areas()
    )


def _set_changed_properties(obj: bpy.types.Object, settings: dict[str, object]) -> None:
    for name, value in settings.items():
        if getattr(obj, name) != value:  # Each assignment triggers a depsgraph evaluation.
            setattr(obj, name, value)


def update_bounds_display(
    depsgraph: bpy.types.Depsgraph, overridden_uids: set[int], is_enabled: bool
) -> set[int]:
    """Display splat objects as bounds, and restore those `overridden_uids` that no longer apply.

    Returns the session UIDs of the objects that are now overridden.
    """
    sources = (
        {instance.source for instance in collect_splat_instances(depsgraph)}
        if is_enabled
        else set()
    )
    current_uids = {source.original.session_uid for source in sources}
    for source in sources:
        _set_changed_properties(source, _BOUNDS_OVERRIDES)
    for obj in bpy.data.objects if overridden_uids - current_uids else ():
        if obj.session_uid in overridden_uids and obj.session_uid not in current_uids:
            _set_changed_properties(
                obj.evaluated_get(depsgraph),
                {name: getattr(obj, name) for name in _BOUNDS_OVERRIDES},
            )
    return current_uids
