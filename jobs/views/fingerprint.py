"""Hashes everything that a scene's renders depend on, except the camera."""

import hashlib
import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy

_SETTINGS_GROUPS = (
    *("render", "cycles", "cycles_curves", "eevee", "display", "grease_pencil_settings"),
    *("view_settings", "display_settings", "unit_settings"),
)
_BUILT_IN_ENGINES = ("CYCLES", "BLENDER_EEVEE", "BLENDER_WORKBENCH")
_IGNORED_PROPERTY_PATTERN = re.compile(
    r"rna_type|resolution_.*|pixel_aspect_.|filepath|bake|ffmpeg|threads.*|preview_.*|"
    r"(active_)?layer_collection|objects|depsgraph|select|splatsmith.*"
)
# A .blend block header, and the offsets of an ID's name and session UID.
_BLOCK_HEADER = struct.Struct("<4s4x8xq8x")
_FILE_HEADER_SIZE, _ID_NAME_OFFSET, _SESSION_UID_OFFSET = 17, 40, 324


def _iter_property_values(
    owner: Any, datablocks: set[bpy.types.ID], depth: int = 0
) -> Iterator[Any]:
    """Yield a struct's property values recursively, adding referenced IDs to `datablocks`."""
    for entry in owner.bl_rna.properties if owner is not None and depth < 6 else ():
        if _IGNORED_PROPERTY_PATTERN.fullmatch(entry.identifier):
            continue
        value = getattr(owner, entry.identifier)
        if isinstance(value, bpy.types.ID):
            datablocks.add(value)
            yield value.name_full
        elif entry.type in ("POINTER", "COLLECTION"):
            for part in value if entry.type == "COLLECTION" else [value]:
                yield from _iter_property_values(part, datablocks, depth + 1)
        else:
            yield sorted(value) if isinstance(value, set) else _convert_to_builtin(value)


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, bpy.types.ID):
        return value.name_full
    if hasattr(value, "items"):
        return {key: _convert_to_builtin(part) for key, part in value.items()}
    return (
        [*map(_convert_to_builtin, value)]
        if hasattr(value, "__len__") and not isinstance(value, str)
        else value
    )


def _iter_renderable_objects(
    layer_collection: bpy.types.LayerCollection, flags: tuple[bool, ...] = ()
) -> Iterator[tuple[bpy.types.Object, tuple[bool, ...]]]:
    """Yield each object that can affect a render, with its holdout and indirect-only flags."""
    if layer_collection.collection.hide_render:
        return
    flags = (*flags, layer_collection.holdout, layer_collection.indirect_only)
    for obj in () if layer_collection.exclude else layer_collection.collection.objects:
        is_plain_empty = obj.type == "EMPTY" and obj.instance_type == "NONE" and not obj.modifiers
        if not (is_plain_empty or obj.hide_render or obj.type == "CAMERA"):
            yield obj, flags
    for child in layer_collection.children:
        yield from _iter_renderable_objects(child, flags)


def _iter_external_files() -> Iterator[tuple[str, int, int]]:
    """Yield (path, size, mtime) of external files, including sequence frames and UDIM tiles."""
    path_patterns = set()
    for path in map(Path, bpy.utils.blend_paths(absolute=True)):
        path_patterns.add((path.parent, re.sub(r"<\w+>|u\d+_v\d+|\d+", "", path.name)))
    for directory in sorted({directory for directory, _ in path_patterns if directory.is_dir()}):
        for path in sorted(directory.iterdir()):
            if (
                directory,
                re.sub(r"u\d+_v\d+|\d+", "", path.name),
            ) in path_patterns and path.exists():
                yield str(path), path.stat().st_size, path.stat().st_mtime_ns


def _clear_session_uids(data: mmap.mmap) -> None:
    """Zero the session UIDs that Blender 5.2 writes, which depend on all other IDs."""
    offset = _FILE_HEADER_SIZE
    while offset + _BLOCK_HEADER.size <= len(data):
        code, length = _BLOCK_HEADER.unpack_from(data, offset)
        offset += _BLOCK_HEADER.size
        embedded_tree = re.match(
            rb"NT[ -~]{8}", data[offset + _ID_NAME_OFFSET : offset + _ID_NAME_OFFSET + 10]
        )
        if length > _SESSION_UID_OFFSET + 4 and (code.endswith(b"\0\0") or embedded_tree):
            data[offset + _SESSION_UID_OFFSET : offset + _SESSION_UID_OFFSET + 4] = bytes(4)
        offset += length


def hash_scene(
    scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, temporary_path: Path
) -> str:
    """Return a digest of the scene; data-blocks are hashed as a .blend file, to miss no field.

    This deselects all objects, so call it only on a job's copy of the scene.
    """
    for obj in view_layer.objects:
        obj.select_set(False, view_layer=view_layer)
    view_layer.update()
    renderable_objects = list(_iter_renderable_objects(view_layer.layer_collection))
    ids = {obj for obj, _ in renderable_objects} | {scene.world, scene.background_set} - {None}
    groups = [view_layer, *(getattr(scene, name, None) for name in _SETTINGS_GROUPS)]
    if scene.render.engine not in _BUILT_IN_ENGINES:  # Include every add-on's settings.
        runtime_groups = (
            p.identifier for p in scene.bl_rna.properties if p.is_runtime and p.type == "POINTER"
        )
        groups += [
            getattr(scene, name)
            for name in runtime_groups
            if not _IGNORED_PROPERTY_PATTERN.fullmatch(name)
        ]
    state = (
        bpy.app.version_string,
        bpy.data.colorspace.working_space,
        scene.frame_current_final,
        {
            key: _convert_to_builtin(value)
            for key, value in scene.items()
            if not _IGNORED_PROPERTY_PATTERN.fullmatch(key)
        },
        sorted((obj.name_full, flags) for obj, flags in renderable_objects),
        [list(_iter_property_values(group, ids)) for group in groups],  # type: ignore[arg-type]
        list(_iter_external_files()),
    )
    digest = hashlib.sha256(repr(state).encode())
    bpy.data.libraries.write(str(temporary_path), ids)  # type: ignore[arg-type]
    with temporary_path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        if bpy.app.version < (5, 3):
            _clear_session_uids(data)
        digest.update(data)
    temporary_path.unlink()
    return digest.hexdigest()[:24]
