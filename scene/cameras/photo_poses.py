"""The poses of the training photos, from which trained splats are most accurate."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import bpy
import numpy as np
from mathutils import Matrix

from ...splatsmith.captures import poses
from ...splatsmith.core import camera_orbits
from ...splatsmith.core.cameras import Camera
from ..display import find_viewport_areas
from . import background_images, camera_conversion

# As a fraction of the cameras' spread. Viewpoints farther from every camera show floaters.
_MAX_RELATIVE_VIEW_DISTANCE = 0.5


def find_photo_camera_objects(obj: bpy.types.Object) -> list[bpy.types.Object]:
    """Return the sibling cameras with photos, if `obj` has not been moved relative to them."""
    if obj.parent is None or obj.matrix_basis != Matrix():
        return []
    siblings = (
        camera_object for camera_object in obj.parent.children if camera_object.type == "CAMERA"
    )
    return [
        camera_object
        for camera_object in siblings
        if background_images.get_background_image(camera_conversion.get_camera_data(camera_object))
    ]


def read_photo_cameras(context: bpy.types.Context, obj: bpy.types.Object) -> list[Camera]:
    depsgraph, cameras = context.evaluated_depsgraph_get(), []
    for camera_object in find_photo_camera_objects(obj):
        with suppress(camera_conversion.UnsupportedCameraError):
            resolution = camera_conversion.get_camera_resolution(
                camera_conversion.get_camera_data(camera_object)
            ) or camera_conversion.get_scene_resolution(cast("bpy.types.Scene", context.scene))
            cameras.append(camera_conversion.read_camera(camera_object, depsgraph, resolution))
    return cameras


def align_viewports_to_cameras(scene: bpy.types.Scene, photo_cameras: Sequence[Camera]) -> None:
    """Move each perspective viewport that is far from all `photo_cameras` to a central one."""
    orbit, eyes = (
        camera_orbits.fit_orbit_to_cameras(photo_cameras),
        np.array([camera.center for camera in photo_cameras]),
    )
    spread = float(np.linalg.norm(eyes - eyes.mean(axis=0), axis=1).mean())
    central = photo_cameras[np.linalg.norm(eyes - orbit.compute_eye_position(), axis=1).argmin()]
    rotation = Matrix(poses.convert_to_opengl(central).tolist()).to_quaternion()
    for window, area in find_viewport_areas():
        view = area.spaces.active.region_3d
        if window.scene != scene or view.view_perspective != "PERSP":
            continue
        viewer = np.array(view.view_matrix.inverted().translation)
        if np.linalg.norm(eyes - viewer, axis=1).min() > _MAX_RELATIVE_VIEW_DISTANCE * spread:
            view.view_rotation, view.view_distance = rotation, orbit.distance or spread or 1.0
            view.view_location = central.center + view.view_distance * central.rotation[2]
