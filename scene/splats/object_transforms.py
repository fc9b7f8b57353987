"""Transforms of splat objects: moving hierarchies, applying transforms, and joining."""

from collections.abc import Iterable
from typing import cast

import bpy
import numpy as np
from mathutils import Matrix

from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.gaussians import Gaussians
from ...splatsmith.core.transforms import convert_to_local_space, transform_gaussians
from .. import display, libraries
from ..instances import GeometryInstance
from . import point_attributes, splat_data

# Custom property of a capture's root or a splat object: the subtracted georeferencing offset.
OFFSET_KEY = "splatsmith_offset"


def get_world_matrix(obj: bpy.types.Object) -> np.ndarray:
    return np.array(obj.matrix_world, float)


def is_invertible(matrix: np.ndarray) -> bool:
    return bool(np.linalg.matrix_rank(matrix[:3, :3]) == 3)


def read_world_splats(
    obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph | None = None
) -> Gaussians:
    """Return the splats in world space at SH degree 0; evaluated, if `depsgraph` is given."""
    cloud = splat_data.get_point_cloud(obj.evaluated_get(depsgraph) if depsgraph else obj)
    return transform_gaussians(splat_data.read_splats(cloud, max_degree=0), get_world_matrix(obj))


def transform_hierarchies(objects: Iterable[bpy.types.Object], delta_matrix: np.ndarray) -> None:
    """Apply the world-space `delta_matrix` (4, 4) to the root of each object's hierarchy.

    This keeps splats aligned with the cameras of their capture.
    """
    roots = set()
    for obj in objects:
        while obj.parent:
            obj = obj.parent
        roots.add(obj)
    for root in roots:
        if not root.is_editable:
            raise SplatsmithError(f"{root.name} would move along, but is linked from another file.")
    for root in roots:
        root.matrix_world = Matrix((delta_matrix @ get_world_matrix(root)).tolist())
    if bpy.context.mode != "OBJECT":
        _request_global_undo_step()


def _request_global_undo_step() -> None:
    """Force a global undo step: Edit Mode stores only points unless the data-block set changed."""
    bpy.data.texts.remove(bpy.data.texts.new("Undo"))


def apply_transform(obj: bpy.types.Object, location: bool, rotation: bool, scale: bool) -> None:
    """Bake the selected components of the local transform into the splats."""
    old_basis, old_world = obj.matrix_basis.copy(), get_world_matrix(obj)
    if location:
        obj.location = obj.delta_location = 0, 0, 0
    if rotation:
        obj.rotation_euler = obj.delta_rotation_euler = 0, 0, 0
        obj.rotation_quaternion = obj.delta_rotation_quaternion = 1, 0, 0, 0
        obj.rotation_axis_angle = 0, 0, 1, 0  # type: ignore[assignment]
    if scale:
        obj.scale = obj.delta_scale = 1, 1, 1
    delta_matrix = np.linalg.solve(np.array(obj.matrix_basis, float), np.array(old_basis, float))
    point_attributes.make_single_user([obj])
    new_world = old_world @ np.linalg.inv(delta_matrix)
    splat_data.write_splats(
        splat_data.get_point_cloud(obj),
        convert_to_local_space(
            splat_data.read_splats(splat_data.get_point_cloud(obj), planar=True),
            old_world,
            new_world,
        ),
    )
    for child in obj.children:
        child.matrix_parent_inverse = Matrix(delta_matrix.tolist()) @ child.matrix_parent_inverse


def join_objects(
    scene: bpy.types.Scene, target: bpy.types.Object, others: list[bpy.types.Object]
) -> None:
    """Merge `others` into `target`, preserving their appearance, and remove them from `scene`."""
    objects, world = [target, *others], get_world_matrix(target)
    if not is_invertible(world):
        raise SplatsmithError(f"{target.name} has a scale of 0, so nothing can be joined into it.")
    libraries.require_no_data_override(target)
    for obj in others:
        libraries.require_local_object(obj)
    for obj in objects:
        if obj.modifiers:
            raise SplatsmithError(
                f"{obj.name} has the modifier {obj.modifiers[0].name}, which would act on other "
                "splats after joining. Apply or remove it first."
            )
    instances = [
        GeometryInstance(splat_data.get_point_cloud(obj), get_world_matrix(obj), obj, obj)
        for obj in objects
    ]
    parts = [
        convert_to_local_space(
            splat_data.read_splats(cast("bpy.types.PointCloud", instance.data), planar=True),
            instance.matrix,
            world,
        )
        for instance in instances
    ]
    appearances_differ = len(set(map(display.get_appearance, instances))) > 1
    joined = Gaussians.concatenate_sets(
        list(map(display.bake_appearance, parts, instances)) if appearances_differ else parts
    )
    del parts  # Free these before Blender allocates a third copy.
    if appearances_differ:
        target.property_unset("splatsmith_look")
    custom_attributes = point_attributes.concatenate_custom_attributes(
        [splat_data.get_point_cloud(obj) for obj in objects]
    )
    point_attributes.make_single_user([target])
    splat_data.write_splats(splat_data.get_point_cloud(target), joined)
    for column in custom_attributes:
        point_attributes.write_attribute(splat_data.get_point_cloud(target), *column)
    for obj in others:
        _remove_joined_object(scene, obj, target)


def _remove_joined_object(
    scene: bpy.types.Scene, obj: bpy.types.Object, new_parent: bpy.types.Object
) -> None:
    """Unlink `obj`; unless another scene uses it, reparent its children and delete it."""
    for collection in {scene.collection, *scene.collection.children_recursive}:
        if collection in obj.users_collection:
            collection.objects.unlink(obj)
    if obj.users_collection:
        return
    for child in obj.children:
        matrix_world = child.matrix_world.copy()
        child.parent = None if child == new_parent else new_parent
        child.matrix_world = matrix_world
    splat_data.remove_splat_object(obj)
