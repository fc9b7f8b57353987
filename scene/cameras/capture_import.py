"""Imports a capture as cameras with background images, and a coloured point cloud."""

import os
from pathlib import Path

import bpy
import numpy as np
from mathutils import Matrix

from ... import properties
from ...splatsmith.captures import Capture, poses
from ...splatsmith.captures.capture import format_name_list
from ..splats.object_transforms import OFFSET_KEY
from . import background_images, camera_conversion, seed_objects

# Distance from the origin, in capture extents, beyond which float32 error is visible in pixels.
_RECENTER_THRESHOLD = 100


def _load_image(path: Path) -> bpy.types.Image:
    """Create an image data-block; Blender loads its pixels only when it is displayed."""
    if os.access(path, os.R_OK) and path.is_file():
        return bpy.data.images.load(str(path))
    # A missing photo keeps its path, for Find Missing Files.
    image = bpy.data.images.new(path.name, 1, 1)
    image.source, image.filepath_raw = "FILE", str(path)
    return image


def _estimate_center_and_extent(capture: Capture) -> tuple[np.ndarray, float]:
    """Return the median camera position, and a robust diameter of the cameras and points."""
    centers = np.array([photo.camera.center for photo in capture.photos])
    center = np.median(centers, axis=0)
    positions = np.concatenate([centers, capture.points[:: len(capture.points) // 2000 + 1]])
    return center, 2 * float(np.median(np.linalg.norm(positions - center, axis=1))) or 1.0


def add_capture(
    scene: bpy.types.Scene, capture: Capture, *, upright: bool = True, set_camera: bool = True
) -> list[str]:
    """Add `capture` in a new collection, make that the capture source, and return notices."""
    center, extent = _estimate_center_and_extent(capture)
    offset = (
        center.round()
        if np.linalg.norm(center) > max(_RECENTER_THRESHOLD * extent, 100)
        else np.zeros(3)
    )
    shift = np.eye(4)
    shift[:3, 3] = -offset
    collection, root = camera_conversion.add_camera_collection(scene, capture.name)
    root[OFFSET_KEY] = offset.tolist()
    root.empty_display_size = extent / 10
    if upright:
        rotation = poses.compute_upright_rotation(
            poses.list_displayed_cameras(capture.photos), capture.up_axis
        )
        root.matrix_basis = Matrix(rotation.tolist())
    images = {path: _load_image(path) for path in dict.fromkeys(p.path for p in capture.photos)}
    # The more cameras, the smaller, so that the subject shows between them.
    objects, display_size = [], extent / max(25, 8 * len(capture.photos) ** 0.5)
    for photo in capture.photos:
        camera = poses.transform_camera(photo.camera, shift)
        objects.append(
            camera_conversion.add_camera_object(collection, photo.name, camera, root, extent)
        )
        objects[-1].data.display_size = display_size
        background_images.attach_photo(
            camera_conversion.get_camera_data(objects[-1]), photo, images[photo.path]
        )
    if len(capture.points):
        points = capture.points - offset, capture.colors
        seed_objects.add_seed_object(
            collection, f"{capture.name} Points", points, extent / 20_000
        ).parent = root
    properties.set_source_collection(scene, collection)
    if set_camera:
        set_scene_camera(scene, objects[0])

    notices = list(capture.notices)
    if offset.any():
        notices.append(
            f"The capture was far from the origin, and was moved by {(-offset).tolist()}."
        )
    if missing := [photo.name for photo in capture.find_missing_photos()]:
        notices.append(f"{len(missing):,} photos are missing: {format_name_list(missing)}.")
    return notices


def set_scene_camera(scene: bpy.types.Scene, obj: bpy.types.Object) -> None:
    """Make `obj` the scene camera, and apply its own resolution to the scene if it has one."""
    scene.camera = obj
    if frame := camera_conversion.get_camera_resolution(camera_conversion.get_camera_data(obj)):
        camera_conversion.set_scene_resolution(scene, frame)
