"""Installing and enabling the add-on, and timing its operators."""

import compileall
import os
import sys
from pathlib import Path

import bpy

from .measurement import TimingTable

ADDON_MODULE_NAME = "bl_ext.user_default.splatsmith"


def install_addon() -> None:
    bpy.ops.extensions.package_install_files(
        filepath=os.environ["SPLATSMITH_ZIP"], repo="user_default", enable_on_install=True
    )
    compileall.compile_dir(os.environ["BLENDER_USER_RESOURCES"], quiet=1)


def enable_addon() -> None:
    bpy.ops.preferences.addon_enable(module=ADDON_MODULE_NAME)


def initialize_blender() -> None:
    """Call before importing from the add-on."""
    enable_addon()
    bpy.ops.wm.read_homefile(use_empty=True)


def resolve_path(name: str) -> str:
    return str(Path(name).resolve())


def time_operator(table: TimingTable, label: str, operator: str, **options: object) -> None:
    """Time `operator`, including the depsgraph evaluation that the next redraw would wait for."""
    with table.measure_row(label):
        assert getattr(bpy.ops.splatsmith, operator)(**options) == {"FINISHED"}
        bpy.context.view_layer.update()


def import_splat_object(name: str) -> bpy.types.Object:
    """Import the input file `name`; the object is unrotated, selected and active."""
    bpy.ops.splatsmith.import_splats(filepath=resolve_path(name))
    obj = bpy.context.object
    obj.rotation_euler = 0, 0, 0
    bpy.context.view_layer.update()
    return obj


def benchmark_enabling() -> None:
    assert ADDON_MODULE_NAME not in sys.modules
    table = TimingTable("a fresh Blender, bytecode cached")
    with table.measure_row("Enable the add-on"):
        enable_addon()
    with table.measure_row("Disable it"):
        bpy.ops.preferences.addon_disable(module=ADDON_MODULE_NAME)
