"""Everything that the add-on registers, in one ordered table.

Each entry is a context manager that registers on entry and unregisters on exit. Teardown therefore
runs in reverse order, also when registration fails part way.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import bpy
from bpy.props import BoolProperty, PointerProperty
from bpy.types import Object, PointCloud, Scene

from . import properties
from .engine import handlers as engine_handlers
from .engine import region_renderer, render_engine, seed_overlay
from .jobs import (
    export_job,
    monitor,
    prune_job,
    registry,
    solve_job,
    stream_job,
    train_job,
    trainer_installation,
)
from .operators import capture, job_control, prune, select, shot, train
from .operators.edit import crop, remove, transform
from .operators.files import export_splats, import_splats
from .panels import capture as capture_panels
from .panels import edit as edit_panels
from .panels import export as export_panels
from .panels import menus
from .panels import preferences as preference_panels
from .panels import prune as prune_panels
from .panels import shot as shot_panels
from .panels import train as train_panels
from .scene.display import ENGINE_ID
from .scene.splats import splat_data, transform_repair, versioning

_teardown = ExitStack()


def _build_registration_table() -> list[AbstractContextManager[object]]:
    return [
        # Properties
        _register_group(Scene, "splatsmith_capture", properties.CaptureSettings),
        _register_group(Scene, "splatsmith_train", properties.TrainingSettings),
        _register_group(Scene, "splatsmith_prune", properties.PruningSettings),
        _register_group(Scene, "splatsmith_display", properties.SceneDisplaySettings),
        _register_group(Scene, "splatsmith_record", properties.SceneJobRecord),
        _register_group(Object, "splatsmith_look", properties.ObjectAppearanceSettings),
        _register_property(
            PointCloud,
            "use_splatsmith_antialiasing",
            BoolProperty(
                name="Antialiased",
                description="The splats were trained with antialiasing, "
                "which fades those smaller than a pixel",
                get=splat_data.is_antialiased,
                set=splat_data.set_antialiased,
            ),
        ),
        # Classes. Panels appear in this order, and a parent precedes its sub-panels.
        _register_classes(preference_panels.SplatsmithPreferences, render_engine.SplatsmithEngine),
        _register_compatible_panels(),
        _register_classes(
            capture.ImportCapture,
            capture.SolveCameras,
            capture.AddRig,
            capture.SceneToSplats,
            capture.LookThroughCamera,
            capture.ExportCapture,
            train.TrainSplats,
            job_control.PauseJob,
            job_control.ResumeJob,
            job_control.FinishJob,
            job_control.CancelJob,
            job_control.DismissJob,
            job_control.LoadJobResult,
            job_control.ShowJobLog,
            job_control.OpenJob,
            job_control.DeleteJob,
            job_control.ClearJobs,
            train.InstallTrainer,
            train.InstallGsplat,
            train.CheckTrainer,
            train.RemoveTrainer,
            prune.PruneSplats,
            prune.ShowPruneReport,
            transform.LevelOnGround,
            transform.SetSize,
            crop.AddCrop,
            crop.EndCrop,
            remove.RemoveFloaters,
            remove.RemoveByValue,
            remove.RemoveUnseen,
            transform.JoinSplats,
            transform.ApplyTransform,
            select.SelectSplats,
            shot.AddTurntable,
            shot.UseEngine,
            import_splats.ImportSplats,
            import_splats.SplatFileHandler,
            import_splats.ImportSeedPoints,
            export_splats.ExportSplats,
        ),
        _register_classes(
            capture_panels.CapturePanel,
            capture_panels.SourcesPanel,
            train_panels.TrainPanel,
            train_panels.TrainAdvancedPanel,
            train_panels.JobsPanel,
            edit_panels.EditPanel,
            prune_panels.PrunePanel,
            prune_panels.PruneAdvancedPanel,
            shot_panels.ShotPanel,
            shot_panels.AppearancePanel,
            shot_panels.RenderSettingsPanel,
            shot_panels.EngineRenderPanel,
            shot_panels.EngineVisibilityPanel,
            export_panels.ExportPanel,
        ),
        # Handlers and timers. A cleanup precedes its module's handlers, to run after their removal.
        _register_cleanup(engine_handlers.shut_down_engine),
        _register_handler(
            engine_handlers.handle_depsgraph_update, "depsgraph_update_post", "frame_change_post"
        ),
        _register_handler(engine_handlers.handle_undo_redo, "undo_post", "redo_post"),
        _register_handler(engine_handlers.handle_load_pre, "load_pre"),
        _register_handler(engine_handlers.handle_render_init, "render_init"),
        _register_draw_handler(engine_handlers.draw_viewport_overlay),
        _register_timer(engine_handlers.update_all_bounds_overrides),
        _register_timer(region_renderer.refine_idle_regions),
        _register_cleanup(seed_overlay.clear_batches),
        _register_handler(seed_overlay.invalidate_changed_batches, "depsgraph_update_post"),
        _register_handler(seed_overlay.clear_batches, "load_post", "undo_post", "redo_post"),
        _register_draw_handler(seed_overlay.draw_seed_points),
        _register_cleanup(monitor.untrack_all_jobs),
        _register_handler(monitor.handle_load_post, "load_post"),
        _register_handler(monitor.handle_save_pre, "save_pre"),
        _register_handler(monitor.handle_save_post, "save_post"),
        _register_handler(monitor.handle_undo_redo, "undo_post", "redo_post"),
        _register_timer(monitor.restore_tracked_jobs, start=True),
        _register_timer(monitor.poll_jobs),
        _register_cleanup(transform_repair.clear_state),
        _register_handler(transform_repair.handle_depsgraph_update, "depsgraph_update_post"),
        _register_handler(transform_repair.rebuild_snapshots, "undo_post", "redo_post"),
        _register_handler(transform_repair.handle_load_post, "load_post"),
        _register_timer(transform_repair.handle_load_post, start=True),
        _register_handler(versioning.handle_load_post, "load_post"),
        _register_handler(versioning.handle_blend_import, "blend_import_post"),
        _register_timer(versioning.handle_load_post, start=True),
        # Menus and keymaps
        _register_menu_entries("TOPBAR_MT_file_import", menus.draw_import_menu),
        _register_menu_entries("TOPBAR_MT_file_export", menus.draw_export_menu),
        _register_menu_entries("VIEW3D_MT_object_apply", menus.draw_apply_menu),
        _register_select_keymap(),
        # Job types
        _register_job_types(
            *export_job.JOB_TYPES,
            solve_job.JOB_TYPE,
            train_job.JOB_TYPE,
            prune_job.JOB_TYPE,
            stream_job.JOB_TYPE,
            *trainer_installation.JOB_TYPES,
        ),
    ]


def register() -> None:
    # The bpy module hides OpenImageIO, the fastest WebP codec for SOG, until this call.
    bpy.utils.expose_bundled_modules()
    with ExitStack() as stack:
        for entry in _build_registration_table():
            stack.enter_context(entry)
        _teardown.push(stack.pop_all())


def unregister() -> None:
    _teardown.close()


@contextmanager
def _register_classes(*classes: type[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for blender_class in classes:
            bpy.utils.register_class(blender_class)
            stack.callback(bpy.utils.unregister_class, blender_class)
        yield


@contextmanager
def _register_property(owner_type: type, name: str, definition: object) -> Iterator[None]:
    setattr(owner_type, name, definition)
    try:
        yield
    finally:
        delattr(owner_type, name)


@contextmanager
def _register_group(
    owner_type: type, name: str, group_type: type[bpy.types.PropertyGroup]
) -> Iterator[None]:
    with (
        _register_classes(group_type),
        _register_property(owner_type, name, PointerProperty(type=group_type)),
    ):
        yield


@contextmanager
def _register_compatible_panels() -> Iterator[None]:
    """Show Blender's engine-independent panels while our engine is active."""
    for engine_ids in render_engine.get_compat_engine_sets():
        engine_ids.add(ENGINE_ID)
    try:
        yield
    finally:
        for engine_ids in render_engine.get_compat_engine_sets():
            engine_ids.discard(ENGINE_ID)


@contextmanager
def _register_cleanup(callback: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    finally:
        callback()


@contextmanager
def _register_handler(handler: Callable[..., None], *event_names: str) -> Iterator[None]:
    with ExitStack() as stack:
        for event_name in event_names:
            event_handlers = getattr(bpy.app.handlers, event_name)
            event_handlers.append(handler)
            stack.callback(event_handlers.remove, handler)
        yield


@contextmanager
def _register_draw_handler(callback: Callable[[], None]) -> Iterator[None]:
    handle = bpy.types.SpaceView3D.draw_handler_add(callback, (), "WINDOW", "POST_VIEW")
    try:
        yield
    finally:
        bpy.types.SpaceView3D.draw_handler_remove(handle, "WINDOW")


@contextmanager
def _register_timer(callback: Callable[[], float | None], *, start: bool = False) -> Iterator[None]:
    """Cancel a timer at teardown. Unless `start` is set, its module starts it on demand.

    `start` defers work on the open file, which cannot be read while an add-on is being enabled.
    """
    if start:
        bpy.app.timers.register(callback)
    try:
        yield
    finally:
        if bpy.app.timers.is_registered(callback):
            bpy.app.timers.unregister(callback)


@contextmanager
def _register_menu_entries(
    menu_name: str, draw: Callable[[bpy.types.Menu, bpy.types.Context], None]
) -> Iterator[None]:
    getattr(bpy.types, menu_name).append(draw)
    try:
        yield
    finally:
        getattr(bpy.types, menu_name).remove(draw)


@contextmanager
def _register_select_keymap() -> Iterator[None]:
    """Bind splat picking to both mouse buttons, since either can be the select button."""
    with ExitStack() as stack:
        window_manager = bpy.context.window_manager
        if window_manager and (keyconfig := window_manager.keyconfigs.addon):
            items = keyconfig.keymaps.new(name="Object Mode").keymap_items
            for shift in (False, True):
                for item in (
                    items.new("splatsmith.select", "LEFTMOUSE", "CLICK", shift=shift),
                    items.new("splatsmith.select", "RIGHTMOUSE", "PRESS", shift=shift),
                ):
                    stack.callback(items.remove, item)
        yield


@contextmanager
def _register_job_types(*job_types: registry.BlenderJobType) -> Iterator[None]:
    with ExitStack() as stack:
        for job_type in job_types:
            registry.register_job_type(job_type)
            stack.callback(registry.unregister_job_type, job_type)
        yield
