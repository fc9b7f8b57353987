"""Reads splats, meshes and the world from a depsgraph, and caches unchanged geometry."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

import bpy
import numpy as np

from .. import properties
from ..scene import display, meshes
from ..scene.instances import GeometryInstance
from ..scene.splats import splat_data
from .gpu_meshes import GpuMesh, SubmeshInstance
from .instance_table import InstanceTable, SplatInstance
from .splat_pool import GpuSplatCloud, SplatPool

_GeometryKey = tuple[str, int]


@dataclass(frozen=True, eq=False)
class RenderContent:
    instance_table: InstanceTable
    submeshes: list[SubmeshInstance]
    background_color: tuple[float, ...] | None  # In the working space; None is transparent.
    display_mode: str


def _filter_drawable_instances(instances: Sequence[GeometryInstance]) -> Iterator[GeometryInstance]:
    """Skip instances whose matrix is non-finite or has zero scale, a common way to hide one."""
    matrices = np.reshape([instance.matrix for instance in instances], (-1, 4, 4))
    is_drawable = np.isfinite(matrices).all(axis=(1, 2)) & matrices[:, :3, :3].any(axis=(1, 2))
    return compress(instances, np.ravel(is_drawable))


def _is_static(instance: GeometryInstance) -> bool:
    """Return whether the data is an unmodified, unanimated point cloud that only edits change."""
    data = instance.data
    return (
        isinstance(data, bpy.types.PointCloud)
        and data.original != data
        and not (instance.source.modifiers or data.animation_data)
    )


def _get_geometry_key(instance: GeometryInstance) -> tuple[_GeometryKey, set[int]]:
    """Return the geometry's cache key, and the session UIDs whose updates invalidate it."""
    if _is_static(instance):
        original = instance.data.original.session_uid
        return ("static", original), {original}
    dependency_uids = {
        datablock.original.session_uid
        for datablock in (instance.data, instance.source, instance.owner)
    }
    return ("evaluated", instance.data.as_pointer()), dependency_uids


class DepsgraphReader:
    """Reads one depsgraph, and caches its geometry until that is marked as changed."""

    def __init__(self, pool: SplatPool) -> None:
        self._pool = pool
        self._geometry_cache: dict[
            _GeometryKey, tuple[GpuMesh | GpuSplatCloud | None, set[int]]
        ] = {}
        self._changed_uids: set[int] = set()

    def mark_changed(self, changed_uids: set[int]) -> None:
        """Record the session UIDs of data-blocks whose geometry was updated."""
        self._changed_uids |= changed_uids

    def invalidate_cache(self, keep_static: bool = False) -> None:
        """Force geometry to be read again. Clouds with unchanged contents stay on the GPU."""
        for key, (_, dependency_uids) in self._geometry_cache.items():
            if not (keep_static and key[0] == "static"):
                dependency_uids.clear()

    def _load_geometry(self, instance: GeometryInstance) -> GpuMesh | GpuSplatCloud:
        if isinstance(instance.data, bpy.types.Mesh):
            return GpuMesh(meshes.read_triangles(instance))
        return self._pool.acquire_cloud(splat_data.read_splats(instance.data))

    def read_content(
        self,
        depsgraph: bpy.types.Depsgraph,
        instances: Sequence[GeometryInstance],
        is_rendered_shading: bool = True,
    ) -> RenderContent:
        """Read `instances`. Without `is_rendered_shading` there is no world and no holdout."""
        new_cache: dict[_GeometryKey, tuple[GpuMesh | GpuSplatCloud | None, set[int]]] = {}
        geometry_by_data: dict[bpy.types.ID, Any] = {}

        def get_geometry(instance: GeometryInstance) -> Any:
            if instance.data not in geometry_by_data:
                key, dependency_uids = _get_geometry_key(instance)
                cached, cached_uids = self._geometry_cache.get(key, (None, set()))
                is_valid = dependency_uids == cached_uids and self._changed_uids.isdisjoint(
                    dependency_uids
                )
                geometry_by_data[instance.data] = (
                    cached if is_valid else self._load_geometry(instance)
                )
                new_cache[key] = (geometry_by_data[instance.data], dependency_uids)
            return geometry_by_data[instance.data]

        @cache
        def get_visibility_flags(obj: bpy.types.Object) -> tuple[bool, bool]:
            """Return whether `obj` is visible to the camera, and whether it is a holdout."""
            layer = {"view_layer": depsgraph.view_layer}
            # bounds_override.py clears visible_camera on the viewport's evaluated objects.
            settings = obj.original if depsgraph.mode == "VIEWPORT" else obj
            is_visible = settings.visible_camera and not obj.original.indirect_only_get(**layer)
            return is_visible, obj.is_holdout or obj.original.holdout_get(**layer)

        get_shading = cache(meshes.read_material_shading)
        appearances: dict[tuple[bpy.types.Object, bpy.types.Object], tuple[float, ...]] = {}
        splat_instances, submeshes = [], []
        for instance in _filter_drawable_instances(instances):
            visibility_flags = (
                [get_visibility_flags(instance.source), get_visibility_flags(instance.owner)]
                if is_rendered_shading
                else []
            )
            if not all(is_visible for is_visible, _ in visibility_flags):
                continue
            is_holdout = any(flag for _, flag in visibility_flags)
            if isinstance(instance.data, bpy.types.Mesh):
                mesh = get_geometry(instance)
                for slot in mesh.index_buffers:
                    material = meshes.get_slot_material(instance, slot)
                    submeshes.append(
                        SubmeshInstance(
                            mesh, slot, get_shading(material), instance.matrix, is_holdout
                        )
                    )
            elif len(instance.data.points):
                pair = (instance.source, instance.owner)
                appearance = appearances[pair] = appearances.get(pair) or display.get_appearance(
                    instance
                )
                owner_uid = instance.owner.original.session_uid
                splat_instances.append(
                    SplatInstance(
                        get_geometry(instance), instance.matrix, appearance, is_holdout, owner_uid
                    )
                )
        self._geometry_cache, self._changed_uids = new_cache, set()

        scene = depsgraph.scene_eval
        is_opaque = is_rendered_shading and not scene.render.film_transparent
        world = depsgraph.view_layer_eval.world_override or scene.world
        background = meshes.get_world_color(world) if is_opaque else None
        return RenderContent(
            InstanceTable(splat_instances),
            submeshes,
            background,
            properties.get_display_settings(scene).mode,
        )
