"""Creates splat objects from a file's contents, and merges instances for export."""

from dataclasses import replace
from typing import cast

import bpy
import numpy as np
from mathutils import Matrix

from ...splatsmith.core import axes
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.gaussians import Gaussians
from ...splatsmith.core.settings import MAX_SPLATS
from ...splatsmith.core.transforms import transform_gaussians
from ...splatsmith.formats.file_contents import SplatFileContents
from .. import display
from ..instances import GeometryInstance, collect_splat_instances
from . import splat_data
from .object_transforms import OFFSET_KEY
from .splat_data import is_preview


def add_file_contents(
    collection: bpy.types.Collection, name: str, contents: SplatFileContents, up_axis: str
) -> list[bpy.types.Object]:
    """Add one object per part. The `up_axis` conversion goes into the object transforms."""
    axis_conversion = axes.compute_axis_conversion(up_axis, axes.BLENDER_UP_AXIS)
    clouds: dict[int, bpy.types.PointCloud] = {}
    objects = []
    for part in contents.parts:
        matrix, gaussians = axis_conversion @ part.matrix, part.gaussians
        object_name = part.name if part.name and len(contents.parts) > 1 else name
        if _is_sheared(matrix):  # An object transform cannot represent shear.
            obj = splat_data.add_splat_object(
                collection, object_name, transform_gaussians(gaussians, part.matrix)
            )
            matrix = axis_conversion
        elif id(gaussians) in clouds:
            obj = bpy.data.objects.new(object_name, clouds[id(gaussians)])
            collection.objects.link(obj)
        else:
            obj = splat_data.add_splat_object(collection, object_name, gaussians)
            clouds[id(gaussians)] = splat_data.get_point_cloud(obj)
        obj.matrix_world = Matrix(matrix.tolist())
        if any(contents.offset):
            obj[OFFSET_KEY] = contents.offset
        objects.append(obj)
    return objects


def _is_sheared(matrix: np.ndarray) -> bool:
    products = matrix[:3, :3].T @ matrix[:3, :3]
    lengths = np.sqrt(products.diagonal())
    return bool((abs(np.triu(products, 1)) > 1e-5 * np.outer(lengths, lengths)).any())


def get_export_instances(context: bpy.types.Context, selected_only: bool) -> list[GeometryInstance]:
    """Return the viewport's evaluated, non-empty splat instances, excluding job previews."""
    return [
        instance
        for instance in collect_splat_instances(context.evaluated_depsgraph_get())
        if len(instance.data.points)
        and not is_preview(cast("bpy.types.Object", instance.owner.original))
        and (not selected_only or instance.owner.original.select_get())
    ]


def merge_instances(
    instances: list[GeometryInstance],
    up_axis: str,
    max_degree: int,
    antialiased: bool | None = None,
) -> Gaussians:
    """Merge `instances` in world space with `up_axis` up; `antialiased` overrides their flags."""
    splat_count = sum(len(instance.data.points) for instance in instances)  # type: ignore[misc]
    if splat_count > MAX_SPLATS:
        raise SplatsmithError(
            f"The export has {splat_count:,} splats, and the limit per file is {MAX_SPLATS:,}. "
            "Export fewer objects, or prune them."
        )
    names_by_flag = {
        splat_data.is_antialiased(cast("bpy.types.PointCloud", instance.data)): instance.owner.name
        for instance in instances
    }
    if antialiased is None and len(names_by_flag) > 1:
        raise SplatsmithError(
            f"{names_by_flag[True]} is antialiased and {names_by_flag[False]} is not, but a "
            "file stores one flag. Export them separately, or set Antialiasing."
        )
    flag = True in names_by_flag if antialiased is None else antialiased
    axis_conversion = axes.compute_axis_conversion(axes.BLENDER_UP_AXIS, up_axis)
    clouds = {instance.data.as_pointer(): instance.data for instance in instances}
    gaussians_by_pointer = {
        key: replace(
            splat_data.read_splats(cast("bpy.types.PointCloud", data), max_degree), antialiased=flag
        )
        for key, data in clouds.items()
    }

    def bake_instance(instance: GeometryInstance) -> Gaussians:
        # A setting that a script has just changed is not yet on the evaluated objects.
        original_instance = replace(
            instance,
            source=cast("bpy.types.Object", instance.source.original),
            owner=cast("bpy.types.Object", instance.owner.original),
        )
        baked = display.bake_appearance(
            gaussians_by_pointer[instance.data.as_pointer()], original_instance
        )
        return transform_gaussians(baked, axis_conversion @ instance.matrix)

    return Gaussians.concatenate_sets(list(map(bake_instance, instances)))
