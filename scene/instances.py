"""The evaluated objects and instances of a depsgraph, after modifiers and animation."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

import bpy
import numpy as np

from .splats.splat_data import is_splat_object


@dataclass(frozen=True, eq=False)
class GeometryInstance:
    """One instance of evaluated geometry, valid until the next depsgraph evaluation."""

    data: bpy.types.PointCloud | bpy.types.Mesh  # Evaluated; instances may share it.
    matrix: np.ndarray  # (4, 4) float64, object to world
    source: bpy.types.Object  # The evaluated object that holds the geometry.
    owner: bpy.types.Object  # The evaluated object that a click selects: the instancer, if any.


def collect_instances(
    depsgraph: bpy.types.Depsgraph,
    object_types: Collection[str],
    sources: Collection[bpy.types.Object] | None = None,
) -> list[GeometryInstance]:
    """Return the visible instances of `object_types`, restricted to `sources` if given.

    Point clouds are included only if they hold splats.
    """
    instances = []
    for entry in depsgraph.object_instances:
        obj = entry.object
        if obj.type not in object_types or not entry.show_self:
            continue
        if obj.type == "POINTCLOUD" and not is_splat_object(obj):
            continue
        # An instance's `object` is a temporary that the next iteration overwrites.
        source, owner = (entry.instance_object, entry.parent) if entry.is_instance else (obj, obj)
        if sources is None or source in sources:
            instances.append(
                GeometryInstance(
                    cast("bpy.types.PointCloud | bpy.types.Mesh", obj.data),
                    np.array(entry.matrix_world, float),
                    cast("bpy.types.Object", source),
                    cast("bpy.types.Object", owner),
                )
            )
    return instances


def collect_splat_instances(depsgraph: bpy.types.Depsgraph) -> list[GeometryInstance]:
    """Return the visible splat instances; `read_splats(instance.data)` gives their arrays."""
    return collect_instances(depsgraph, {"POINTCLOUD"})
