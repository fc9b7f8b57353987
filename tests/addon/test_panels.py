"""Every panel, menu and operator dialog is drawn in each of its states, from real Blender data."""

import json
import sys
from contextlib import ExitStack
from dataclasses import fields

import bpy
import pytest
from bl_ext.user_default.splatsmith import preferences, properties
from bl_ext.user_default.splatsmith.engine import viewport
from bl_ext.user_default.splatsmith.jobs import history
from bl_ext.user_default.splatsmith.jobs.tracked_jobs import TRACKED_JOBS, track_job
from bl_ext.user_default.splatsmith.operators.capture import SceneToSplats
from bl_ext.user_default.splatsmith.operators.edit.remove import RemoveUnseen
from bl_ext.user_default.splatsmith.operators.edit.transform import SetSize
from bl_ext.user_default.splatsmith.operators.files.export_splats import ExportSplats
from bl_ext.user_default.splatsmith.panels import menus
from bl_ext.user_default.splatsmith.panels.base import BasePanel
from bl_ext.user_default.splatsmith.scene.display import find_viewport_areas
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from bl_ext.user_default.splatsmith.splatsmith.core.settings import Settings
from bl_ext.user_default.splatsmith.splatsmith.jobs import lock, store
from bl_ext.user_default.splatsmith.splatsmith.jobs.context import JobContext
from job_support import write_sphere_capture
from recording_layout import Recording, RecordingLayout, record_draw
from synthetic_data import create_random_gaussians

ops = bpy.ops.splatsmith
RESEARCH_SETTINGS = {
    "score",
    "schedule",
    "penalty",
    "dormancy",
    "regions",
    "gentleness",
    "colour_weight",
}
PANEL_BY_JOB_TYPE = {
    "solve": "capture",
    "export": "capture",
    "views": "train",
    "train": "train",
    "prune": "prune",
    "stream": "files",
    "install": "preferences",
    "gsplat": "preferences",
    "doctor": "preferences",
    "remove": "preferences",
}
PROGRESS = {"stage": "Optimizing", "fraction": 0.5, "step": 50, "steps": 100, "device": "Test CPU"}


def find_panel_classes(base=BasePanel):
    for subclass in base.__subclasses__():
        if subclass.is_registered:
            yield subclass
        yield from find_panel_classes(subclass)


def draw_all_panels():
    """Draw the preferences and each panel that polls true. Return the recordings by short ID."""
    addon_preferences = preferences.get_preferences()
    preferences_class = type(addon_preferences)
    recordings = {
        "preferences": record_draw(preferences_class.draw, preferences_class, addon_preferences)
    }
    for panel in find_panel_classes():
        # The Properties editor has an Object tab only while there is an active object.
        has_context = getattr(panel, "bl_context", "") != "object" or bpy.context.object
        if has_context and (not hasattr(panel, "poll") or panel.poll(bpy.context)):
            name = panel.bl_idname.removeprefix("SPLATSMITH_PT_")
            recordings[name] = record_draw(panel.draw, panel)
    return recordings


def draw_dialog(operator_class, **values):
    data = bpy.context.window_manager.operator_properties_last(operator_class.bl_idname)
    with ExitStack() as stack:
        for name, value in values.items():
            setattr(data, name, value)
            stack.callback(data.property_unset, name)
        return record_draw(operator_class.draw, operator_class, data)


def get_job_buttons(recording):
    return {
        text
        for text, button in recording.buttons.items()
        if button.operator_id.startswith("splatsmith.") and "job" in button.operator_id
    }


@pytest.fixture(autouse=True)
def sidebar_context(empty_file):
    ((window, area), *_) = find_viewport_areas()
    region = next(region for region in area.regions if region.type == "UI")
    with bpy.context.temp_override(window=window, area=area, region=region):
        yield


@pytest.fixture(autouse=True)
def addon_preferences(empty_file, tmp_path):
    """Preferences with an empty data directory and a usable Existing Python, and no jobs."""
    values, system = preferences.get_preferences(), bpy.context.preferences.system
    previous = values.python, values.data_folder, system.use_online_access
    values.python, values.data_folder = sys.executable, str(tmp_path / "data")
    TRACKED_JOBS.clear()
    history.list_entries(force_refresh=True)
    yield values
    TRACKED_JOBS.clear()
    values.python, values.data_folder, system.use_online_access = previous


@pytest.fixture
def splat_object():
    obj = splat_data.add_splat_object(bpy.context.collection, "Scan", create_random_gaussians(1200))
    splat_data.select_only(bpy.context, [obj])
    return obj


@pytest.fixture
def add_job():
    """A factory of tracked jobs, whose event log and lock are those of a job in `state`."""

    def add_job_in_state(type_name, state, **progress):
        job = store.create_job(preferences.get_data_directory(), type_name, "Garden", {})
        job_context = JobContext(job)
        job_context.emit_event("started")
        job_context.emit_event("progress", **PROGRESS | progress)
        job_context.report_notice("2 photos were skipped.")
        if state == "running":
            locks.callback(lock.release_lock, lock.acquire_lock(job.lock_path))
        else:
            job_context.emit_event("ended", state=state, cause="Out of memory.", summary={})
        history.list_entries(force_refresh=True)
        return track_job(job, bpy.context.scene)

    with ExitStack() as locks:
        yield add_job_in_state


@pytest.mark.parametrize(
    "draw",
    [
        lambda layout: layout.prop(bpy.context.scene.splatsmith_train, "missing"),
        lambda layout: layout.operator("splatsmith.missing"),
        lambda layout: layout.label(text="", icon="MISSING"),
        lambda layout: layout.row(missing=True),
        lambda layout: layout.missing(),
        lambda layout: setattr(layout, "active", None),
        lambda layout: setattr(layout.operator("splatsmith.add_crop"), "missing", 1),
        lambda layout: setattr(layout.operator("splatsmith.add_crop"), "shape", "MISSING"),
    ],
)
def test_recording_layout_rejects_invalid_calls(draw):
    with pytest.raises((AssertionError, KeyError)):
        draw(RecordingLayout(Recording()))


def test_all_panels_draw_with_splats_and_engine(splat_object):
    ops.use_engine()
    recordings = draw_all_panels()
    registered_names = {name for name in dir(bpy.types) if name.startswith("SPLATSMITH_PT_")}
    assert {f"SPLATSMITH_PT_{name}" for name in recordings.keys() - {"preferences"}} == (
        registered_names
    )
    assert all(recording.properties or recording.buttons for recording in recordings.values())


def test_empty_scene_shows_hints_and_hides_conditional_panels():
    recordings = draw_all_panels()
    assert not {"look", "render", "visibility"} & recordings.keys()
    assert recordings["train"].has_text("Cameras: none")
    assert recordings["edit"].has_text("Select a splat object")
    assert recordings["prune"].has_text("Select a splat object")
    assert not recordings["sources"].buttons["Look Through Camera"].is_enabled
    assert "Clear Old Jobs" not in recordings["jobs"].buttons


def test_research_settings_are_stored_but_absent_from_panels(splat_object):
    assert {s.name for s in fields(Settings) if s.metadata["research"]} == RESEARCH_SETTINGS
    panel_names = {name for panel in draw_all_panels().values() for name in panel.properties}
    assert {setting.name for setting in fields(Settings)} - panel_names == RESEARCH_SETTINGS
    for command in ("train", "prune"):
        group = getattr(bpy.context.scene, f"splatsmith_{command}")
        assert set(group.bl_rna.properties.keys()) > RESEARCH_SETTINGS
        group.penalty = 2
        assert properties.read_settings(group, command).penalty == 2


@pytest.mark.parametrize("is_online", [False, True])
@pytest.mark.parametrize(
    ("state", "button_text", "needs_network"),
    [
        ("missing", "Install Trainer", True),
        ("unfinished", "Repair Trainer", True),
        ("broken", "Repair Trainer", False),
        ("outdated", "Update Trainer", True),
        ("ready", "Repair Trainer", False),
    ],
)
def test_trainer_state_selects_install_button(
    addon_preferences, splat_object, state, button_text, needs_network, is_online
):
    addon_preferences.python = ""
    bpy.context.preferences.system.use_online_access = is_online
    environment = preferences.get_trainer_environment()
    record = {"complete": state != "unfinished", "base_python": sys.executable}
    if state != "missing":
        environment.write_record(
            record | (environment.get_specification() if state == "ready" else {})
        )
    if state in ("outdated", "ready"):
        environment.python_executable.parent.mkdir(parents=True)
        environment.python_executable.touch()
    assert environment.get_state() == state

    recordings, is_blocked = draw_all_panels(), needs_network and not is_online
    assert recordings["preferences"].buttons[button_text].is_enabled != is_blocked
    for name in ("train", "prune"):
        buttons = recordings[name].buttons
        assert buttons[name.title()].is_enabled == (state == "ready")
        assert (button_text in buttons) == (state != "ready")
        assert ("Open Preferences" in buttons) == is_blocked


def test_running_installation_replaces_install_button(addon_preferences, add_job):
    addon_preferences.python = ""
    add_job("install", "running")
    recordings = draw_all_panels()
    for name in ("train", "preferences"):
        assert "Cancel" in recordings[name].buttons
        assert "Install Trainer" not in recordings[name].buttons
    assert not recordings["preferences"].buttons["Remove Trainer"].is_enabled


def test_invalid_preferences_are_reported(addon_preferences, monkeypatch, tmp_path):
    addon_preferences.python = str(tmp_path / "missing")
    assert draw_all_panels()["train"].has_text("There is no Python at")
    addon_preferences.python, addon_preferences.data_folder = "", "relative"
    monkeypatch.setattr(history, "_last_refresh_time", float("-inf"))
    recordings = draw_all_panels()
    for name in ("train", "jobs", "preferences"):
        assert recordings[name].has_text("must be a full path")


def test_preferences_list_self_test_findings():
    findings = [(severity, f"Finding: {severity}") for severity in ("ok", "note", "problem")]
    data_directory = preferences.get_data_directory()
    data_directory.mkdir(exist_ok=True)
    report = {"python": sys.executable, "findings": findings}
    (data_directory / "self-test.json").write_text(json.dumps(report))
    recording = draw_all_panels()["preferences"]
    assert all(recording.has_text(text) for _, text in findings)


def test_scene_from_newer_version_hides_training_controls():
    bpy.context.scene.splatsmith_record.version = 1000
    recording = draw_all_panels()["train"]
    assert recording.has_text("newer Splatsmith")
    assert not recording.buttons


def test_imported_capture_shows_camera_count_and_visibility_toggle(tmp_path):
    ops.import_capture(filepath=str(write_sphere_capture(tmp_path / "sphere")))
    splat_data.select_only(bpy.context, [bpy.context.scene.camera])
    recordings = draw_all_panels()
    assert recordings["train"].has_text(f"{len(bpy.data.cameras)} with photos")
    assert "hide_viewport" in recordings["train"].properties
    assert recordings["sources"].buttons["Look Through Camera"].is_enabled


@pytest.mark.parametrize("seeds", ["AUTO", "OBJECT", "RANDOM"])
@pytest.mark.parametrize(
    ("source", "expected_names"),
    [
        ("SCENE", []),
        ("COLLECTION", ["collection"]),
        ("SELECTED", []),
        ("ANIMATION", ["frame_start", "frame_end", "frame_step"]),
        ("CLIP", ["clip", "frame_step"]),
    ],
)
def test_capture_source_selects_properties(source, expected_names, seeds):
    settings = bpy.context.scene.splatsmith_capture
    settings.source, settings.seeds = source, seeds
    seed_names = ["seeds", "seed_object"] if seeds == "OBJECT" else ["seeds"]
    assert draw_all_panels()["sources"].properties == ["source", *expected_names, *seed_names]


@pytest.mark.parametrize("type_name", PANEL_BY_JOB_TYPE)
@pytest.mark.parametrize(
    ("state", "expected_text", "optimizer_buttons", "other_buttons"),
    [
        ("running", "Optimizing", {"Pause", "Cancel", "Finish Now"}, {"Cancel"}),
        ("paused", "Paused", {"Resume", "Cancel", "Finish Now"}, {"Retry", "Cancel"}),
        ("cancelled", "Paused", {"Resume", "Cancel", "Finish Now"}, {"Retry", "Cancel"}),
        ("failed", "Out of memory.", {"Resume"}, {"Retry"}),
        ("finished", "2 photos were skipped.", {"Load Result"}, {"Load Result"}),
    ],
)
def test_job_state_selects_buttons(
    add_job, type_name, state, expected_text, optimizer_buttons, other_buttons
):
    tracked = add_job(type_name, state)
    recordings = draw_all_panels()
    recording = recordings[PANEL_BY_JOB_TYPE[type_name]]
    expected_buttons = optimizer_buttons if tracked.job_type.runs_optimizer else other_buttons
    heading_buttons = {"Show Log"} if state == "running" else {"Show Log", "Dismiss"}
    assert get_job_buttons(recording) == expected_buttons | heading_buttons
    assert recording.has_text(expected_text)
    assert recording.has_text("50 of 100") == (state != "finished")
    assert recordings["jobs"].has_text(state.title()) == tracked.job_type.requires_scene


@pytest.mark.parametrize("type_name", ["train", "prune"])
def test_running_job_hides_start_button(add_job, splat_object, type_name):
    assert type_name.title() in draw_all_panels()[type_name].buttons
    add_job(type_name, "running")
    assert type_name.title() not in draw_all_panels()[type_name].buttons


def test_running_job_shows_stop_request_inactivity_and_deleted_preview(add_job):
    tracked = add_job("train", "running", finishing=True)
    tracked.monitor.request_stop("pause")
    tracked.monitor.seconds_since_last_event, tracked.preview.is_deleted = 45, True
    recording = draw_all_panels()["train"]
    for text in ("Pausing", "No progress reported for 45 s", "The preview was deleted"):
        assert recording.has_text(text)
    assert "Finish Now" not in recording.buttons


def test_delivered_job_shows_result_message(add_job):
    tracked = add_job("train", "finished")
    tracked.is_delivered, tracked.result_message = True, "Trained 300 splats."
    recording = draw_all_panels()["train"]
    assert recording.has_text("Trained 300 splats.")
    assert get_job_buttons(recording) == {"Show Log", "Dismiss"}


@pytest.mark.parametrize("state", ["running", "finished"])
def test_detached_job_can_be_attached_to_scene(add_job, state):
    tracked = add_job("train", state)
    tracked.scene_uid, tracked.detached_reason = None, "Another file is open."
    recording = draw_all_panels()["train"]
    assert recording.has_text("Another file is open.")
    assert {"Bring into This Scene", "Train"} <= recording.buttons.keys()
    assert "Load Result" not in recording.buttons


def test_edit_panel_follows_object_mode(splat_object):
    recording = draw_all_panels()["edit"]
    assert recording.has_text("1,200 splats")
    assert all(button.is_enabled for button in recording.buttons.values())
    assert "splatsmith.add_crop" in recording.operator_ids
    bpy.ops.object.mode_set(mode="EDIT")
    assert draw_all_panels()["edit"].operator_ids == {
        "splatsmith.level",
        "splatsmith.set_size",
        "pointcloud.delete",
        "pointcloud.separate",
    }


def test_crop_is_listed_for_shape_and_splat_object(splat_object):
    ops.add_crop()
    for obj in (bpy.context.object, splat_object):
        splat_data.select_only(bpy.context, [obj])
        recording = draw_all_panels()["edit"]
        assert recording.buttons["Apply"].is_enabled
        assert "show_viewport" in recording.properties


@pytest.mark.parametrize("keep", ["percent", "count", "quality"])
@pytest.mark.parametrize("protect", ["NONE", "SELECTION", "REGION"])
def test_pruning_goal_selects_properties(splat_object, keep, protect):
    settings = bpy.context.scene.splatsmith_prune
    settings.keep, settings.protect = keep, protect
    expected = ["preset", "keep", keep, "views", "protect"] + ["region"] * (protect == "REGION")
    assert draw_all_panels()["prune"].properties == expected


def test_pruned_object_shows_report(splat_object):
    report = {
        "source": "around",
        "held_out": 8,
        "count": 1200,
        "device": "CPU",
        "before": {"count": 6000, "bytes": 1_500_000},
        "after": {"count": 1200, "bytes": 300_000, "psnr": 31.25, "ssim": 0.95},
    }
    splat_object["splatsmith_report"] = json.dumps(report)
    splat_object["splatsmith_report_picture"] = bpy.data.images.new("Report", 4, 4)
    recording = draw_all_panels()["prune"]
    assert recording.has_text("31.25 dB")
    assert recording.buttons["Show Report Image"].is_enabled


def test_shot_panel_follows_engine_and_output_settings():
    scene = bpy.context.scene
    assert "Use Splatsmith Engine" in draw_all_panels()["shot"].buttons
    ops.use_engine()
    recording = draw_all_panels()["shot"]
    assert recording.buttons.keys() == {"Make Turntable", "Frame", "Animation"}
    assert "file_format" in recording.properties
    scene.view_settings.view_transform, scene.render.image_settings.media_type = "Raw", "VIDEO"
    bpy.ops.object.camera_add()
    scene.camera = bpy.context.object
    scene.camera.data.dof.use_dof = True
    recording = draw_all_panels()["shot"]
    assert "Use Trained Colors" in recording.buttons
    assert "format" in recording.properties


def test_shot_panel_shows_viewport_error(monkeypatch):
    monkeypatch.setattr(viewport, "get_error_message", lambda space: "Out of GPU memory.")
    assert draw_all_panels()["shot"].has_text("Out of GPU memory.")


def test_local_view_button_toggles(splat_object):
    assert "Local View" in draw_all_panels()["train"].buttons
    bpy.ops.view3d.localview(frame_selected=False)
    try:
        assert "Exit Local View" in draw_all_panels()["train"].buttons
    finally:
        bpy.ops.view3d.localview(frame_selected=False)


def test_menus_list_operators(splat_object):
    for draw, expected_names in (
        (menus.draw_import_menu, {"import_capture", "import_splats"}),
        (menus.draw_export_menu, {"export_capture", "export_splats"}),
        (menus.draw_apply_menu, {"apply_transform"}),
    ):
        assert record_draw(draw).operator_ids == {f"splatsmith.{name}" for name in expected_names}
    bpy.data.objects.remove(splat_object)
    assert not record_draw(menus.draw_apply_menu).buttons


def test_export_dialog_draws_every_format(splat_object):
    for item in ops.export_splats.get_rna_type().properties["format"].enum_items:
        recording = draw_dialog(ExportSplats, format=item.identifier)
        assert recording.has_text("1,200 splats, about")
        assert ("spz_version" in recording.properties) == (item.identifier == ".spz")
        assert ("levels" in recording.properties) == (item.identifier == "lod-meta.json")
    bpy.data.objects.remove(splat_object)
    assert draw_dialog(ExportSplats).has_text("No splats to export")


def test_operator_dialogs_follow_their_options(splat_object):
    assert "preset" in draw_dialog(SceneToSplats).properties
    assert "step" in draw_dialog(RemoveUnseen, cameras="SHOT").properties
    assert "step" not in draw_dialog(RemoveUnseen, cameras="ALL").properties
    assert draw_dialog(SetSize).properties == ["measure", "size"]
    bpy.ops.object.mode_set(mode="EDIT")
    assert draw_dialog(SetSize).properties == ["size"]
