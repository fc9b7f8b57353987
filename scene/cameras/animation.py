"""Evaluates cameras at any frame, or while hidden, without modifying the scene."""

from collections.abc import Iterator
from contextlib import contextmanager

import bpy

_TIMING_PROPERTIES = ("fps", "fps_base", "frame_map_old", "frame_map_new")


def get_cameras_by_frame(scene: bpy.types.Scene, frame_step: int) -> dict[int, bpy.types.Object]:
    """Return the active camera of each frame, following camera markers as a render does."""
    camera_markers = [m for m in scene.timeline_markers if m.camera and not m.camera.hide_render]
    camera_markers.sort(key=lambda marker: marker.frame)
    cameras_by_frame = {}
    for frame in range(scene.frame_start, scene.frame_end + 1, frame_step):
        earlier_markers = [
            marker for marker in camera_markers if marker.frame <= frame
        ] or camera_markers[:1]
        obj = (
            max(earlier_markers, key=lambda marker: marker.frame).camera
            if earlier_markers
            else scene.camera
        )
        if obj is not None and obj.type == "CAMERA":
            cameras_by_frame[frame] = obj
    return cameras_by_frame


@contextmanager
def create_temporary_scene(
    scene: bpy.types.Scene, objects: set[bpy.types.Object]
) -> Iterator[bpy.types.Scene]:
    """Yield a scene that contains only `objects`, for changing frames.

    Changing the frame of `scene` would evaluate all of it, and discard unkeyed changes.
    """
    temporary_scene = bpy.data.scenes.new("Splatsmith Temporary")
    try:
        for name in _TIMING_PROPERTIES:
            setattr(temporary_scene.render, name, getattr(scene.render, name))
        temporary_scene.active_clip = scene.active_clip
        for obj in objects:
            temporary_scene.collection.objects.link(obj)
        yield temporary_scene
    finally:
        bpy.data.scenes.remove(temporary_scene)


@contextmanager
def evaluate_objects(
    scene: bpy.types.Scene, objects: list[bpy.types.Object]
) -> Iterator[bpy.types.Depsgraph]:
    """Yield a depsgraph that evaluates `objects`; the scene's own skips hidden collections."""
    if scene == bpy.context.scene and all(obj.visible_get() for obj in objects):
        yield bpy.context.evaluated_depsgraph_get()
        return
    with create_temporary_scene(scene, set(objects)) as temporary_scene:
        temporary_scene.frame_set(scene.frame_current, subframe=scene.frame_subframe)
        yield temporary_scene.view_layers[0].depsgraph  # type: ignore[misc]
