"""Seed points in the scene: point clouds and the vertices of meshes."""

from collections.abc import Iterable
from typing import cast

import bpy
import numpy as np

from ...splatsmith.captures.capture import DEFAULT_POINT_GRAY
from ...splatsmith.core.srgb import convert_linear_to_srgb, convert_srgb_to_linear
from ..splats.point_attributes import read_property_array
from ..splats.splat_data import is_splat_object
from . import camera_conversion

SeedArrays = tuple[np.ndarray, np.ndarray]  # Points (N, 3) float64 and colours (N, 3) uint8.

SEED_OBJECT_KEY = "splatsmith_seeds"  # A custom property of the clouds that we made.

_COLOR_ATTRIBUTE = "Color"
_MATERIAL_NAME = "Splatsmith Seed Points"


def is_plain_point_cloud(obj: bpy.types.Object) -> bool:
    """Return whether `obj` is a non-splat point cloud, or a mesh that has only vertices."""
    if obj.type == "MESH":
        return len(obj.data.vertices) > 3 and not obj.data.edges
    return obj.type == "POINTCLOUD" and not is_splat_object(obj)


def read_positions(data: bpy.types.Mesh | bpy.types.PointCloud, matrix: np.ndarray) -> np.ndarray:
    attribute = data.attributes.get("position")
    local = (
        read_property_array(attribute.data, "vector", 3, np.float32)
        if attribute
        else np.zeros((0, 3))
    )
    return cast("np.ndarray", local @ matrix[:3, :3].T + matrix[:3, 3])


def read_colors(data: bpy.types.Mesh | bpy.types.PointCloud, point_count: int) -> np.ndarray:
    colors = np.full((point_count, 3), DEFAULT_POINT_GRAY, np.uint8)
    active = data.color_attributes.active_color if isinstance(data, bpy.types.Mesh) else None
    color_attributes = [active] if active else list(data.color_attributes)
    if color_attributes:
        linear = read_property_array(color_attributes[0].data, "color", 4, np.float32)[:, :3]  # type: ignore[attr-defined]
        is_per_corner = color_attributes[0].domain == "CORNER"
        rows = (
            read_property_array(data.loops, "vertex_index", 1, np.int32)[:, 0]
            if is_per_corner
            else slice(None)
        )
        colors[rows] = convert_linear_to_srgb(np.nan_to_num(linear).clip(0, 1)) * 255 + 0.5
    return colors


def read_seed_points(
    objects: Iterable[bpy.types.Object], depsgraph: bpy.types.Depsgraph
) -> SeedArrays:
    """Return the evaluated world-space points and the colours of `objects`."""
    points, colors = [np.zeros((0, 3))], [np.zeros((0, 3), np.uint8)]
    for obj in objects:
        if obj.mode == "EDIT":
            obj.update_from_editmode()
        data = obj.evaluated_get(depsgraph).data
        positions = read_positions(
            cast("bpy.types.Mesh | bpy.types.PointCloud", data),
            camera_conversion.evaluate_world_matrix(obj, depsgraph),
        )
        if not len(
            positions
        ):  # In Edit Mode, or made into instances by the nodes that show a scan.
            data, positions = (
                obj.data,
                read_positions(
                    cast("bpy.types.Mesh | bpy.types.PointCloud", obj.data),
                    camera_conversion.evaluate_world_matrix(obj, depsgraph),
                ),
            )
        finite = np.isfinite(positions).all(axis=1)
        points.append(positions[finite])
        colors.append(
            read_colors(cast("bpy.types.Mesh | bpy.types.PointCloud", data), len(positions))[finite]
        )
    return np.concatenate(points), np.concatenate(colors)


def _ensure_material() -> bpy.types.Material:
    material = bpy.data.materials.get(_MATERIAL_NAME)
    if material is None:
        material = bpy.data.materials.new(_MATERIAL_NAME)
        tree = material.node_tree
        tree.nodes.clear()
        color_node, output = map(
            tree.nodes.new, ("ShaderNodeAttribute", "ShaderNodeOutputMaterial")
        )
        color_node.attribute_name, color_node.location = _COLOR_ATTRIBUTE, (-220, 0)
        tree.links.new(color_node.outputs["Color"], output.inputs["Surface"])
    return material


def add_seed_object(
    collection: bpy.types.Collection, name: str, seeds: SeedArrays, radius: float
) -> bpy.types.Object:
    points, colors = seeds
    cloud = bpy.data.pointclouds.new(name)
    cloud.resize(len(points))
    linear = np.ones((len(points), 4), np.float32)
    linear[:, :3] = convert_srgb_to_linear(np.arange(256, dtype=np.float32) / 255)[colors]
    for attribute, data_type, key, values in (
        ("position", "FLOAT_VECTOR", "vector", points.astype(np.float32)),
        ("radius", "FLOAT", "value", np.full(len(points), radius, np.float32)),
        (_COLOR_ATTRIBUTE, "FLOAT_COLOR", "color", linear),
    ):
        target = cloud.attributes.get(attribute) or cloud.attributes.new(
            attribute,
            data_type,  # type: ignore[arg-type]
            "POINT",
        )
        target.data.foreach_set(key, values.ravel())  # type: ignore[attr-defined]
    cloud.materials.append(_ensure_material())
    obj = bpy.data.objects.new(name, cloud)
    obj.hide_render, obj[SEED_OBJECT_KEY] = True, True
    collection.objects.link(obj)
    return obj
