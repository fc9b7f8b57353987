"""Converts splat clouds saved by Blender 5.2 to the native splat type of 5.3.

Later versions save the point cloud's type, which is then left as the user set it.
"""

import bpy
from bpy.app import handlers

from . import splat_data


@handlers.persistent  # type: ignore[untyped-decorator]
def handle_load_post(*_: object) -> None:
    for cloud in bpy.data.pointclouds:
        if (cloud.library or bpy.data).version[:2] < (5, 3) and splat_data.has_required_attributes(  # type: ignore[index]
            cloud
        ):
            splat_data.set_native_splat_type(cloud)


@handlers.persistent  # type: ignore[untyped-decorator]
def handle_blend_import(import_context: bpy.types.BlendImportContext, *_: object) -> None:
    """Convert appended and linked clouds; appended data does not record its Blender version."""
    for item in import_context.import_items:
        if isinstance(item.id, bpy.types.PointCloud) and splat_data.has_required_attributes(
            item.id
        ):
            splat_data.set_native_splat_type(item.id)
