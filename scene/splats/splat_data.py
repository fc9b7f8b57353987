"""Splat objects: point clouds in Blender 5.3's own splat layout."""

import math
from typing import cast

import bpy
import numpy as np

from ...splatsmith.core import parallel
from ...splatsmith.core.errors import SplatsmithError
from ...splatsmith.core.gaussians import Gaussians, is_planar
from ...splatsmith.core.harmonics import MAX_DEGREE, count_coefficients

FORMAT_VERSION = 1
VERSION_KEY = "splatsmith_version"
ANTIALIASED_KEY = "splatsmith_antialiased"
PREVIEW_JOB_KEY = "splatsmith_preview_of"

_BASE_ATTRIBUTE = "radiance:base"
_SH_REST_ATTRIBUTES = [
    f"radiance:sh_{index}" for index in range(count_coefficients(MAX_DEGREE) - 1)
]
# For each data type: the key of foreach_get, the components of a value, and their dtype.
ATTRIBUTE_LAYOUTS: dict[str, tuple[str, int, type]] = {
    "BOOLEAN": ("value", 1, bool),
    "FLOAT": ("value", 1, np.float32),
    "FLOAT2": ("vector", 2, np.float32),
    "FLOAT_VECTOR": ("vector", 3, np.float32),
    "FLOAT4": ("vector", 4, np.float32),
    "FLOAT_COLOR": ("color", 4, np.float32),
    "BYTE_COLOR": ("color", 4, np.float32),
    "QUATERNION": ("value", 4, np.float32),
    "FLOAT4X4": ("value", 16, np.float32),
    "INT": ("value", 1, np.int32),
    "INT8": ("value", 1, np.int32),
    "INT16_2D": ("value", 2, np.int32),
    "INT32_2D": ("value", 2, np.int32),
}
_FLOAT3_DTYPE = np.dtype("V12")  # Three floats as one item, which NumPy moves several times faster.
_ROWS_PER_CHUNK = 1 << 17

SPLAT_ATTRIBUTES = frozenset(
    {"position", "scale", "rotation", _BASE_ATTRIBUTE, *_SH_REST_ATTRIBUTES, ANTIALIASED_KEY}
)


def get_point_cloud(obj: bpy.types.Object) -> bpy.types.PointCloud:
    """Return the data of a POINTCLOUD object, with its static type."""
    return cast("bpy.types.PointCloud", obj.data)


def is_splat_object(obj: bpy.types.Object | None) -> bool:
    return obj is not None and obj.type == "POINTCLOUD" and is_splat_cloud(get_point_cloud(obj))


def is_splat_cloud(cloud: bpy.types.PointCloud) -> bool:
    return _BASE_ATTRIBUTE in cloud.attributes


def has_required_attributes(cloud: bpy.types.PointCloud) -> bool:
    """Return whether the base colour, scale and rotation attributes exist with the right types."""
    data_types = {_BASE_ATTRIBUTE: "FLOAT4", "scale": "FLOAT_VECTOR", "rotation": "QUATERNION"}
    attributes = cloud.attributes
    return all(
        name in attributes and attributes[name].data_type == data_type
        for name, data_type in data_types.items()
    )


def get_sh_degree(cloud: bpy.types.PointCloud) -> int:
    return math.isqrt(sum(name in cloud.attributes for name in _SH_REST_ATTRIBUTES) + 1) - 1


def is_preview(obj: bpy.types.Object) -> bool:
    """Return whether `obj` is the live preview of a job."""
    return PREVIEW_JOB_KEY in obj  # type: ignore[operator]


def is_antialiased(cloud: bpy.types.PointCloud) -> bool:
    return bool(cloud.get(ANTIALIASED_KEY, ANTIALIASED_KEY in cloud.attributes))


def set_antialiased(cloud: bpy.types.PointCloud, antialiased: bool) -> None:
    """Store the flag, also as an attribute: Geometry Nodes and Separate drop custom properties."""
    cloud[ANTIALIASED_KEY] = antialiased
    marker = cloud.attributes.get(ANTIALIASED_KEY)
    if antialiased and marker is None:
        marker = cloud.attributes.new(ANTIALIASED_KEY, "BOOLEAN", "POINT")
        marker.data.foreach_set("value", np.ones(len(cloud.points), bool))  # type: ignore[attr-defined]
    elif marker is not None and not antialiased:
        cloud.attributes.remove(marker)
    cloud.update_tag()


def set_native_splat_type(cloud: bpy.types.PointCloud) -> None:
    """Set the point cloud's type to GAUSSIAN_SPLAT, on Blender 5.3 and later."""
    if getattr(cloud, "type", "GAUSSIAN_SPLAT") != "GAUSSIAN_SPLAT":
        cloud.type = "GAUSSIAN_SPLAT"


def _read_attribute(
    cloud: bpy.types.PointCloud, name: str, data_type: str, out: np.ndarray | None = None
) -> np.ndarray:
    """An attribute's values; zeros if it is missing or of another type."""
    key, width, _ = ATTRIBUTE_LAYOUTS[data_type]
    values = np.empty((len(cloud.points), width), np.float32) if out is None else out
    attribute = cloud.attributes.get(name)
    if attribute is not None and attribute.data_type == data_type:
        attribute.data.foreach_get(key, values.ravel())
    else:
        values.fill(0)
    return values


def _write_attribute(
    cloud: bpy.types.PointCloud, name: str, data_type: str, values: np.ndarray
) -> None:
    attribute = cloud.attributes.get(name)
    if attribute is not None and attribute.data_type != data_type:
        cloud.attributes.remove(attribute)
        attribute = None
    attribute = attribute or cloud.attributes.new(name, data_type, "POINT")  # type: ignore[arg-type]
    attribute.data.foreach_set(  # type: ignore[attr-defined]
        ATTRIBUTE_LAYOUTS[data_type][0], np.ascontiguousarray(values, np.float32).ravel()
    )


def _copy_float3_rows(target: np.ndarray, source: np.ndarray) -> None:
    """Copy strided float32 rows (N, 3) in parallel."""
    target, source = target.view(_FLOAT3_DTYPE), source.view(_FLOAT3_DTYPE)
    parallel.map_row_chunks(
        lambda rows: np.copyto(target[rows], source[rows]), len(target), _ROWS_PER_CHUNK
    )


def read_splats(
    cloud: bpy.types.PointCloud, max_degree: int = MAX_DEGREE, *, planar: bool = False
) -> Gaussians:
    """Return the splats of `cloud` in object space, with SH up to `max_degree`.

    `planar` stores SH coefficient-major, as Blender does. That is fastest for splats that are only
    transformed or joined, and then written back.
    """
    if cloud.get(VERSION_KEY, FORMAT_VERSION) > FORMAT_VERSION:
        raise SplatsmithError(f"{cloud.name} was made by a newer Splatsmith. Update the add-on.")
    base = _read_attribute(cloud, _BASE_ATTRIBUTE, "FLOAT4")
    count = count_coefficients(min(get_sh_degree(cloud), max_degree))
    if planar:
        sh = np.empty((count, len(base), 3), np.float32).swapaxes(0, 1)
    else:
        sh = np.empty((len(base), count, 3), np.float32)
    _copy_float3_rows(sh[:, 0], base[:, :3])
    buffer = np.empty((len(base), 3), np.float32)
    for index, name in enumerate(_SH_REST_ATTRIBUTES[: count - 1], start=1):
        if planar:
            _read_attribute(cloud, name, "FLOAT_VECTOR", sh[:, index])
        else:
            _copy_float3_rows(sh[:, index], _read_attribute(cloud, name, "FLOAT_VECTOR", buffer))
    return Gaussians(
        means=_read_attribute(cloud, "position", "FLOAT_VECTOR", buffer),
        quats=_read_attribute(cloud, "rotation", "QUATERNION"),
        scales=_read_attribute(cloud, "scale", "FLOAT_VECTOR"),
        opacities=base[:, 3].copy(),
        sh=sh,
        antialiased=is_antialiased(cloud),
    )


def write_splats(cloud: bpy.types.PointCloud, gaussians: Gaussians) -> None:
    """Replace a point cloud's splats."""
    cloud.resize(len(gaussians))
    _write_attribute(cloud, "position", "FLOAT_VECTOR", gaussians.means)
    _write_attribute(cloud, "scale", "FLOAT_VECTOR", gaussians.scales)
    _write_attribute(cloud, "rotation", "QUATERNION", gaussians.quats)
    planar = is_planar(gaussians.sh)
    sh = np.asarray(gaussians.sh, np.float32, order="K" if planar else "C")
    base = np.empty((len(sh), 4), np.float32)
    _copy_float3_rows(base[:, :3], sh[:, 0])
    base[:, 3] = gaussians.opacities
    _write_attribute(cloud, _BASE_ATTRIBUTE, "FLOAT4", base)
    buffer = base.ravel()[: 3 * len(sh)].reshape(-1, 3)
    for index, name in enumerate(_SH_REST_ATTRIBUTES, start=1):
        if index < sh.shape[1] and planar:
            _write_attribute(cloud, name, "FLOAT_VECTOR", sh[:, index])
        elif index < sh.shape[1]:
            _copy_float3_rows(buffer, sh[:, index])
            _write_attribute(cloud, name, "FLOAT_VECTOR", buffer)
        elif name in cloud.attributes:
            cloud.attributes.remove(cloud.attributes[name])
    cloud[VERSION_KEY] = FORMAT_VERSION
    set_native_splat_type(cloud)
    set_antialiased(cloud, gaussians.antialiased)


def add_splat_object(
    collection: bpy.types.Collection, name: str, gaussians: Gaussians
) -> bpy.types.Object:
    cloud = bpy.data.pointclouds.new(name)
    write_splats(cloud, gaussians)
    obj = bpy.data.objects.new(name, cloud)
    collection.objects.link(obj)
    return obj


def remove_splat_object(obj: bpy.types.Object) -> None:
    """Delete `obj`, and its point cloud unless that has other users."""
    cloud = get_point_cloud(obj)
    bpy.data.objects.remove(obj)
    if not cloud.users:
        bpy.data.pointclouds.remove(cloud)


def select_only(context: bpy.types.Context, objects: list[bpy.types.Object]) -> None:
    """Select these objects alone, and make the last one active."""
    for obj in context.selected_objects:
        obj.select_set(False)
    for obj in objects:
        obj.select_set(True)
        context.view_layer.objects.active = obj
