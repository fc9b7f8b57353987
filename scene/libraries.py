"""Editability checks: linked data and the contents of library overrides cannot be changed."""

import bpy

from ..splatsmith.core.errors import SplatsmithError


def is_local(datablock: bpy.types.ID) -> bool:
    """Return False also for overrides, whose points and object lists are never saved."""
    return datablock.is_editable and datablock.override_library is None


def require_local_object(obj: bpy.types.Object) -> None:
    """Raise unless `obj` can be deleted, or have its modifiers applied."""
    if not is_local(obj):
        raise SplatsmithError(f"{obj.name} is a library override. Make it local first.")


def require_no_data_override(obj: bpy.types.Object) -> None:
    """Raise if the object's data is a library override, as even a copy of an override is."""
    if obj.data.override_library:
        raise SplatsmithError(
            f"The splats of {obj.name} are a library override, which keeps no changes to them. "
            "Make them local first."
        )


def get_target_collection(
    context: bpy.types.Context, sibling_object: bpy.types.Object | None = None
) -> bpy.types.Collection:
    """Return the first local collection of: the sibling's, the active one, the scene's."""
    sibling_collections = sibling_object.users_collection if sibling_object else ()
    return next(
        filter(is_local, (*sibling_collections, context.collection)),  # type: ignore[arg-type]
        context.scene.collection,
    )
