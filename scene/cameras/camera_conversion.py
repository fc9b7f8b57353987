"""Conversion between Blender's camera objects and pinhole cameras."""

from typing import cast

import bpy
import numpy as np

from ...splatsmith.captures import poses
from ...splatsmith.core.cameras import Camera
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.rotations import convert_matrices_to_quats

# Custom property of camera data: "frame" (width, height, pixel aspect) if the camera has its own
# resolution, and the metadata of an imported photo or a rig.
CAMERA_PROPERTY_KEY = "splatsmith"
SENSOR_WIDTH_MM = 36.0

RenderResolution = tuple[int, int, float]  # Width, height, and a pixel's height over its width.


class UnsupportedCameraError(SplatsmithError):
    """The message is a clause with the camera's name and the reason why it is unsupported."""


def get_camera_data(obj: bpy.types.Object) -> bpy.types.Camera:
    """Return the data of a CAMERA object, with its static type."""
    return cast("bpy.types.Camera", obj.data)


def get_scene_resolution(scene: bpy.types.Scene) -> RenderResolution:
    render = scene.render
    width, height = (
        max(side * render.resolution_percentage // 100, 1)
        for side in (render.resolution_x, render.resolution_y)
    )
    return width, height, render.pixel_aspect_y / render.pixel_aspect_x


def set_scene_resolution(scene: bpy.types.Scene, resolution: RenderResolution) -> None:
    render = scene.render
    render.resolution_x, render.resolution_y, render.resolution_percentage = *resolution[:2], 100
    render.pixel_aspect_x, render.pixel_aspect_y = max(1 / resolution[2], 1), max(resolution[2], 1)


def get_camera_resolution(camera_data: bpy.types.Camera) -> RenderResolution | None:
    frame = camera_data.get(CAMERA_PROPERTY_KEY, {}).get("frame")
    return (int(frame[0]), int(frame[1]), frame[2]) if frame else None


def compute_unconstrained_matrix(
    obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph
) -> np.ndarray:
    basis = np.array(obj.matrix_basis, float)
    if obj.parent is None:
        return basis
    return cast(
        "np.ndarray",
        evaluate_world_matrix(obj.parent, depsgraph) @ np.array(obj.matrix_parent_inverse) @ basis,
    )


def evaluate_world_matrix(obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph) -> np.ndarray:
    """Return the world matrix (4, 4), also of objects that are disabled in viewports."""
    evaluated = obj.evaluated_get(depsgraph)
    if evaluated.is_evaluated:
        return np.array(evaluated.matrix_world, float)
    if obj.constraints or obj.animation_data or obj.parent_type != "OBJECT":
        raise UnsupportedCameraError(
            f"{obj.name} is disabled in viewports, so Blender does not evaluate its transform"
        )
    return compute_unconstrained_matrix(obj, depsgraph)


def read_camera(
    obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph, resolution: RenderResolution
) -> Camera:
    """Return the world-space pinhole camera of `obj` when it renders at `resolution`."""
    if obj.data.type != "PERSP":
        type_name = {"ORTHO": "orthographic", "PANO": "panoramic"}.get(
            obj.data.type, "a custom camera"
        )
        raise UnsupportedCameraError(
            f"{obj.name} is {type_name}, and only perspective cameras can be used"
        )
    matrix = evaluate_world_matrix(obj, depsgraph)
    lengths = np.linalg.norm(matrix[:3, :3], axis=0)
    if not (np.isfinite(matrix).all() and lengths.all()):
        raise UnsupportedCameraError(f"{obj.name} has a zero or non-finite scale")
    matrix[:3, :3] /= lengths
    if np.linalg.det(matrix[:3, :3]) < 0:
        raise UnsupportedCameraError(f"{obj.name} is mirrored by a negative scale")
    if np.abs(matrix[:3, :3].T @ matrix[:3, :3] - np.eye(3)).max() > 1e-3:
        raise UnsupportedCameraError(f"{obj.name} is sheared by its parent's non-uniform scale")
    width, height, aspect = resolution
    projection = obj.evaluated_get(depsgraph).calc_matrix_camera(
        depsgraph, x=width, y=height, scale_x=1, scale_y=aspect
    )
    (fx, _, shift_x, _), (_, fy, shift_y, _) = np.array(projection, float)[:2].tolist()
    intrinsics = fx * width, fy * height, (1 - shift_x) * width, (1 + shift_y) * height
    fx, fy, cx, cy = (value / 2 for value in intrinsics)
    return Camera(poses.convert_from_opengl(matrix), fx, fy, cx, cy, width, height)


def write_camera(obj: bpy.types.Object, camera: Camera) -> None:
    """Set the pose (in parent space), intrinsics and own resolution of `obj` from `camera`."""
    data, aspect = get_camera_data(obj), camera.fx / camera.fy
    data.type, data.sensor_fit = "PERSP", "HORIZONTAL"
    # Blender's shortest lens is 1 mm.
    data.sensor_width = max(SENSOR_WIDTH_MM, 2 * camera.width / camera.fx)
    data.lens = camera.fx / camera.width * data.sensor_width
    data.shift_x = (camera.width / 2 - camera.cx) / camera.width
    data.shift_y = (camera.cy - camera.height / 2) * aspect / camera.width
    data[CAMERA_PROPERTY_KEY] = {"frame": [float(camera.width), float(camera.height), aspect]}
    # Quaternions, because Euler angles lose precision near gimbal lock.
    matrix = poses.convert_to_opengl(camera)
    obj.rotation_mode = "QUATERNION"
    obj.location, obj.rotation_quaternion = matrix[:3, 3], convert_matrices_to_quats(matrix[:3, :3])  # type: ignore[assignment]


def add_camera_object(
    collection: bpy.types.Collection,
    name: str,
    camera: Camera,
    parent: bpy.types.Object,
    scene_extent: float,
) -> bpy.types.Object:
    """Add a camera whose display size and clip range are proportional to `scene_extent`."""
    data = bpy.data.cameras.new(name)
    data.display_size, data.clip_start, data.clip_end = (
        scene_extent / 25,
        scene_extent / 500,
        scene_extent * 500,
    )
    obj = bpy.data.objects.new(name, data)
    obj.parent = parent
    write_camera(obj, camera)
    collection.objects.link(obj)
    return obj


def add_camera_collection(
    scene: bpy.types.Scene, name: str
) -> tuple[bpy.types.Collection, bpy.types.Object]:
    """Add a collection, and in it a root empty to parent the cameras to."""
    collection = bpy.data.collections.new(name)
    scene.collection.children.link(collection)
    root = bpy.data.objects.new(name, None)
    collection.objects.link(root)
    return collection, root
