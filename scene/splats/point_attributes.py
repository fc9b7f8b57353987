"""Reads, writes and filters the attributes of point clouds, including custom ones."""

from typing import Any

import bpy
import numpy as np

from . import splat_data


def read_property_array(
    items: "bpy.types.bpy_prop_collection[Any]",
    property_name: str,
    component_count: int,
    dtype: type | str,
) -> np.ndarray:
    """Return `property_name` of every item as an array (N, component_count)."""
    values: np.ndarray = np.empty((len(items), component_count), dtype)
    items.foreach_get(property_name, values.ravel())
    return values


def read_attribute(attribute: bpy.types.Attribute) -> np.ndarray:
    """Return an attribute's values (N, component_count)."""
    return read_property_array(attribute.data, *splat_data.ATTRIBUTE_LAYOUTS[attribute.data_type])  # type: ignore[attr-defined]


def write_attribute(
    cloud: bpy.types.PointCloud, name: str, data_type: str, values: np.ndarray
) -> None:
    attribute = cloud.attributes.get(name) or cloud.attributes.new(name, data_type, "POINT")  # type: ignore[arg-type]
    attribute.data.foreach_set(splat_data.ATTRIBUTE_LAYOUTS[data_type][0], values.ravel())  # type: ignore[attr-defined]


def get_selection_mask(cloud: bpy.types.PointCloud) -> np.ndarray:
    """Return the Edit Mode selection (N,); all True if there is no .selection attribute."""
    attribute = cloud.attributes.get(".selection")
    return (
        np.ones(len(cloud.points), bool)
        if attribute is None
        else read_attribute(attribute)[:, 0] > 0
    )


def make_single_user(objects: list[bpy.types.Object]) -> bpy.types.PointCloud:
    """Return the objects' point cloud, copying it first if it is linked or has other users."""
    cloud = splat_data.get_point_cloud(objects[0])
    if not cloud.is_editable or sum(obj.data == cloud for obj in bpy.data.objects) > len(objects):
        cloud = cloud.copy()  # type: ignore[assignment]
        for obj in objects:
            obj.data = cloud
    return cloud


def filter_points(cloud: bpy.types.PointCloud, keep_mask: np.ndarray) -> None:
    """Delete the points where `keep_mask` (N,) is False."""
    rows = np.flatnonzero(keep_mask)
    columns = [
        (attribute.name, attribute.data_type, read_attribute(attribute).take(rows, axis=0))
        for attribute in cloud.attributes
        if attribute.data_type in splat_data.ATTRIBUTE_LAYOUTS
    ]
    cloud.resize(len(rows))
    for column in columns:
        write_attribute(cloud, *column)
    cloud.update_tag()


def concatenate_custom_attributes(
    clouds: list[bpy.types.PointCloud],
) -> list[tuple[str, str, np.ndarray]]:
    """Return (name, data type, values) of each non-splat attribute, zero-filled where missing."""
    data_types = {
        attribute.name: attribute.data_type
        for cloud in reversed(clouds)
        for attribute in cloud.attributes
        if attribute.name not in splat_data.SPLAT_ATTRIBUTES
        and attribute.data_type in splat_data.ATTRIBUTE_LAYOUTS
    }

    def read_attribute_or_zeros(
        cloud: bpy.types.PointCloud, name: str, data_type: str
    ) -> np.ndarray:
        attribute = cloud.attributes.get(name)
        if attribute is not None and attribute.data_type == data_type:
            return read_attribute(attribute)
        return np.zeros(
            (len(cloud.points), splat_data.ATTRIBUTE_LAYOUTS[data_type][1]),
            splat_data.ATTRIBUTE_LAYOUTS[data_type][2],
        )

    return [
        (
            name,
            data_type,
            np.concatenate([read_attribute_or_zeros(cloud, name, data_type) for cloud in clouds]),
        )
        for name, data_type in data_types.items()
    ]
