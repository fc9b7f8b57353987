"""Disabling the add-on removes everything that enabling it registered."""

import addon_utils
import bpy
import pytest
from bl_ext.user_default.splatsmith import registration
from bl_ext.user_default.splatsmith.jobs import monitor, registry

ADDON_PACKAGE = "bl_ext.user_default.splatsmith"
MENU_NAMES = ("TOPBAR_MT_file_import", "TOPBAR_MT_file_export", "VIEW3D_MT_object_apply")


def is_from_addon(definition):
    return str(getattr(definition, "__module__", "")).startswith(ADDON_PACKAGE)


def find_addon_classes(base=bpy.types.bpy_struct):
    """Return the add-on's direct subclasses of Blender's own types."""
    return {
        addon_class
        for subclass in base.__subclasses__()
        for addon_class in ({subclass} if is_from_addon(subclass) else set())
        | find_addon_classes(subclass)
    }


def list_registered_items():
    keymap = bpy.context.window_manager.keyconfigs.addon.keymaps.get("Object Mode")
    return {
        "classes": sorted(cls.__name__ for cls in find_addon_classes() if cls.is_registered),
        "properties": sorted(
            name
            for owner in (bpy.types.Scene, bpy.types.Object, bpy.types.PointCloud)
            for name in owner.bl_rna.properties.keys()  # noqa: SIM118  Iteration yields values.
            if "splatsmith" in name
        ),
        "handlers": [
            (handler.__module__, handler.__name__)
            for event_handlers in bpy.app.handlers
            if isinstance(event_handlers, list)
            for handler in filter(is_from_addon, event_handlers)
        ],
        "menus": [
            name
            for name in MENU_NAMES
            for draw in getattr(getattr(bpy.types, name).draw, "_draw_funcs", ())
            if is_from_addon(draw)
        ],
        "keymap": [item.type for item in keymap.keymap_items if "splatsmith" in item.idname],
        "compatible_panels": sorted(
            panel.__name__
            for panel in bpy.types.Panel.__subclasses__()
            if "SPLATSMITH" in getattr(panel, "COMPAT_ENGINES", ())
        ),
        "job_types": sorted(registry._JOB_TYPES),
    }


def raise_error(error):
    raise error


def test_disable_removes_everything_and_enable_restores_it():
    expected = list_registered_items()
    assert all(expected.values())
    bpy.app.timers.register(monitor.poll_jobs)
    addon_utils.disable(ADDON_PACKAGE, handle_error=raise_error)
    try:
        assert list_registered_items() == {category: [] for category in expected}
        assert not bpy.app.timers.is_registered(monitor.poll_jobs)
        assert not bpy.app.timers.is_registered(monitor.restore_tracked_jobs)
    finally:
        addon_utils.enable(ADDON_PACKAGE, handle_error=raise_error)
    assert list_registered_items() == expected


def test_failed_registration_is_rolled_back(monkeypatch):
    registration.unregister()
    try:
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="last entry"):
            error = RuntimeError("last entry")
            patch.setattr(registry, "register_job_type", lambda _: raise_error(error))
            registration.register()
        assert not any(list_registered_items().values())
    finally:
        registration.register()


def test_every_concrete_class_is_in_the_table():
    classes = find_addon_classes()
    leaf_classes = [cls for cls in classes if not cls.__subclasses__()]
    assert len(leaf_classes) > 50
    assert [cls for cls in leaf_classes if not cls.is_registered] == []


def test_stored_property_names_are_unchanged():
    assert list_registered_items()["properties"] == [
        "splatsmith_capture",
        "splatsmith_display",
        "splatsmith_look",
        "splatsmith_prune",
        "splatsmith_record",
        "splatsmith_train",
        "use_splatsmith_antialiasing",
    ]
