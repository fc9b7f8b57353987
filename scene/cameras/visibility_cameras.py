"""The cameras for splat visibility tests."""

from dataclasses import replace
from typing import cast

import bpy
import numpy as np

from ...splatsmith.core.cameras import Camera
from ...splatsmith.core.errors import SplatsmithError
from ..splats import object_transforms
from . import animation, camera_conversion


def _read_camera(
    obj: bpy.types.Object,
    depsgraph: bpy.types.Depsgraph,
    resolution: camera_conversion.RenderResolution,
) -> Camera:
    try:
        return camera_conversion.read_camera(obj, depsgraph, resolution)
    except camera_conversion.UnsupportedCameraError as error:
        raise SplatsmithError(f"{error}.") from None


def read_scene_cameras(context: bpy.types.Context, selected_only: bool) -> list[Camera]:
    """Return the cameras at the current frame, each at its own resolution if it has one."""
    objects = context.selected_objects if selected_only else context.scene.objects
    camera_objects = [
        o for o in objects if o.type == "CAMERA" and (selected_only or not o.hide_render)
    ]
    if not camera_objects:
        raise SplatsmithError(f"No camera is {'selected' if selected_only else 'in the scene'}.")
    depsgraph, resolution = (
        context.evaluated_depsgraph_get(),
        camera_conversion.get_scene_resolution(cast("bpy.types.Scene", context.scene)),
    )
    return [
        _read_camera(
            obj,
            depsgraph,
            camera_conversion.get_camera_resolution(camera_conversion.get_camera_data(obj))
            or resolution,
        )
        for obj in camera_objects
    ]


def read_shot_cameras(
    scene: bpy.types.Scene, subject: bpy.types.Object, frame_step: int
) -> list[Camera]:
    """Return each frame's scene camera, relative to `subject` fixed at its current transform."""
    cameras_by_frame = animation.get_cameras_by_frame(scene, frame_step)
    if not cameras_by_frame:
        raise SplatsmithError("The scene has no camera.")
    subject_matrix, resolution = (
        object_transforms.get_world_matrix(subject),
        camera_conversion.get_scene_resolution(scene),
    )
    views: dict[bytes, Camera] = {}
    with animation.create_temporary_scene(
        scene, {subject, *cameras_by_frame.values()}
    ) as temporary_scene:
        for frame, obj in cameras_by_frame.items():
            temporary_scene.frame_set(frame)
            depsgraph = temporary_scene.view_layers[0].depsgraph
            camera = _read_camera(obj, cast("bpy.types.Depsgraph", depsgraph), resolution)
            motion = camera_conversion.evaluate_world_matrix(
                subject, cast("bpy.types.Depsgraph", depsgraph)
            ) @ np.linalg.pinv(subject_matrix)
            pose = camera.world_to_camera @ motion
            singular_values = np.linalg.svd(pose[:3, :3], compute_uv=False)
            if not singular_values[0]:
                continue
            if singular_values[2] < 0.999 * singular_values[0]:
                raise SplatsmithError(f"{subject.name} is scaled non-uniformly during the shot.")
            pose[:3] /= singular_values[0]
            intrinsics = np.array([camera.fx, camera.cx, camera.cy])
            views[pose.tobytes() + intrinsics.tobytes()] = replace(camera, world_to_camera=pose)
    return list(views.values())
