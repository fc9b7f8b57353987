"""Camera rigs fitted to the selected objects."""

from typing import cast

import bpy
import numpy as np
from mathutils import Vector

from ... import properties
from ...splatsmith.captures import poses, rigs
from ...splatsmith.core.errors import SplatsmithError
from ..instances import collect_instances
from ..splats.splat_data import is_splat_object
from . import camera_conversion, seed_objects

RIG_KEY = "splatsmith_rig"
_FITTED_OBJECTS_KEY = "splatsmith_fitted_to"

_GEOMETRY_TYPES = {"MESH", "CURVE", "CURVES", "SURFACE", "FONT", "META", "VOLUME"}
_MAX_POINT_COUNT = 5_000_000  # Beyond this count, bounding boxes replace mesh vertices.
_PROBE_DIRECTIONS = [Vector(axis) for axis in np.concatenate([np.eye(3), -np.eye(3)])]


def _get_target_objects(context: bpy.types.Context) -> list[bpy.types.Object]:
    """Return the selection; if it is only splats, as after training, the current rig's targets."""
    selected, rig = (
        list(context.view_layer.objects.selected),
        properties.get_capture_settings(context.scene).collection,
    )
    if rig and selected and all(map(is_splat_object, selected)):
        return [
            obj for obj in context.scene.objects if obj.name in rig.get(_FITTED_OBJECTS_KEY, ())
        ]
    return selected


def _collect_target_points(
    context: bpy.types.Context, selected: list[bpy.types.Object]
) -> tuple[str, np.ndarray]:
    """Return the name and world points (N, 3) of `selected` with children, or of all geometry."""
    target_objects = {*selected, *(child for obj in selected for child in obj.children_recursive)}
    rendered_instances = collect_instances(context.evaluated_depsgraph_get(), _GEOMETRY_TYPES)
    rendered_instances = [
        instance for instance in rendered_instances if not instance.owner.hide_render
    ]
    target_instances = [
        instance for instance in rendered_instances if instance.owner.original in target_objects
    ]
    points, count = [], 0
    for instance in target_instances or rendered_instances:
        if isinstance(instance.data, bpy.types.Mesh) and count < _MAX_POINT_COUNT:
            points.append(seed_objects.read_positions(instance.data, instance.matrix))
        else:
            box = np.array(instance.source.bound_box)
            points.append(box @ instance.matrix[:3, :3].T + instance.matrix[:3, 3])
        count += len(points[-1])
    if not count or not np.ptp(joined := np.concatenate(points), axis=0).any():
        raise SplatsmithError(
            "There is nothing to fit a rig to. Select an object that is rendered."
        )
    root_object = next((obj for obj in selected if obj.parent not in target_objects), None)
    return root_object.name if target_instances and root_object else context.scene.name, joined


def add_camera_rig(
    context: bpy.types.Context,
    shape: str,
    camera_count: int,
    image_size: int,
    film_transparent: bool,
) -> bpy.types.Collection:
    """Add a rig in a new collection, and make that the scene's capture source."""
    scene, depsgraph = context.scene, context.evaluated_depsgraph_get()
    selected = _get_target_objects(context)
    name, points = _collect_target_points(context, selected)

    def has_clearance(position: np.ndarray, min_distance: float) -> bool:
        hits = [(probe, scene.ray_cast(depsgraph, position, probe)) for probe in _PROBE_DIRECTIONS]  # type: ignore[arg-type]
        hits = [(probe, hit) for probe, hit in hits if hit[0]]
        # Inside an obstacle, every ray hits that obstacle.
        hit_objects = {hit[4] for _, hit in hits}
        is_enclosed = (
            len(hits) == len(_PROBE_DIRECTIONS) and len(hit_objects) == 1 and is_small(*hit_objects)  # type: ignore[arg-type]
        )
        return not is_enclosed and all(
            (hit[1] - Vector(position)).length > min_distance  # type: ignore[arg-type]
            for _, hit in hits
        )

    def is_small(obj: bpy.types.Object) -> bool:
        return bool(np.prod(np.array(obj.dimensions)) < 0.5 * np.prod(np.ptp(points, axis=0)))

    if shape != "ROOM":
        views = rigs.create_exterior_rig(shape, points, camera_count, image_size)
    elif not np.ptp(points, axis=0).all() or not (
        views := rigs.create_interior_rig(points, camera_count, image_size, has_clearance)
    ):
        raise SplatsmithError(
            f"No free camera position was found inside {name}. Select a room's walls."
        )
    collection, root = camera_conversion.add_camera_collection(
        cast("bpy.types.Scene", scene), f"{name} Rig"
    )
    collection[RIG_KEY], collection[_FITTED_OBJECTS_KEY] = name, [obj.name for obj in selected]
    extent = float(np.linalg.norm(np.ptp(points, axis=0)))
    root.location = center = (points.min(axis=0) + points.max(axis=0)) / 2
    root.empty_display_size = extent / 10
    shift = np.eye(4)
    shift[:3, 3] = -center
    for number, view in enumerate(views, start=1):
        view = poses.transform_camera(view, shift)
        obj = camera_conversion.add_camera_object(
            collection, f"{name} View {number:03}", view, root, 2 * extent
        )
        if film_transparent and shape != "ROOM":
            camera_conversion.get_camera_data(obj)[camera_conversion.CAMERA_PROPERTY_KEY][
                "cut_out"
            ] = True
    properties.set_source_collection(cast("bpy.types.Scene", scene), collection)
    return collection


def remove_rig(collection: bpy.types.Collection) -> None:
    objects = list(collection.objects)
    bpy.data.batch_remove([collection, *objects, *(obj.data for obj in objects if obj.data)])


def replace_duplicate_rigs(scene: bpy.types.Scene, rig: bpy.types.Collection) -> None:
    """Remove rigs identical to `rig`, so that repeating the operator accumulates no cameras."""

    def get_rig_signature(collection: bpy.types.Collection) -> list[tuple[object, ...]]:
        return [
            (
                obj.matrix_basis.copy(),
                obj.type == "CAMERA"
                and camera_conversion.get_camera_resolution(camera_conversion.get_camera_data(obj)),
            )
            for obj in collection.all_objects
        ]

    for other in list(scene.collection.children):
        if other != rig and RIG_KEY in other and get_rig_signature(other) == get_rig_signature(rig):  # type: ignore[operator]
            name = other.name
            remove_rig(other)
            rig.name = name
