"""Train, with the real trainer. No timer runs without a window, so the tests call `poll_jobs`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import bpy
import numpy as np
import pytest
from bl_ext.user_default.splatsmith import preferences, properties
from bl_ext.user_default.splatsmith.jobs import history, monitor, preview, trainer_installation
from bl_ext.user_default.splatsmith.jobs.tracked_jobs import TRACKED_JOBS
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from bl_ext.user_default.splatsmith.splatsmith.core.settings import Settings
from bl_ext.user_default.splatsmith.splatsmith.install import dependencies, machine
from job_support import (
    SPECIAL_CHARACTER_NAME,
    SPHERE_RADIUS,
    list_live_processes,
    wait_until,
    write_sphere_capture,
)

ops = bpy.ops.splatsmith
ENDLESS_STEP_COUNT = 1_000_000


@pytest.fixture(autouse=True)
def addon_preferences(tmp_path):
    """The preferences, with a data directory for this test alone."""
    addon_preferences = preferences.get_preferences()
    addon_preferences.data_folder = str(tmp_path / SPECIAL_CHARACTER_NAME)
    TRACKED_JOBS.clear()
    yield addon_preferences
    for tracked in TRACKED_JOBS.values():
        tracked.monitor.request_stop("cancel")
        wait_until(
            lambda job_monitor=tracked.monitor: (
                job_monitor.poll_status() is not None and not job_monitor.is_running
            )
        )
    TRACKED_JOBS.clear()
    for name in ("data_folder", "python"):
        preferences.get_preferences().property_unset(name)


@pytest.fixture
def capture(tmp_path):
    capture_directory = write_sphere_capture(tmp_path / "bäll 'one'")
    ops.import_capture(filepath=str(capture_directory))
    settings = bpy.context.scene.splatsmith_train
    settings.preset, settings.steps, settings.splats, settings.holdout = "draft", 200, 300, 4
    return capture_directory


@pytest.fixture
def window(monkeypatch):
    monkeypatch.setattr(monitor, "should_block", lambda: False)


def poll_until(condition):
    wait_until(lambda: (monitor.poll_jobs(), condition())[1])


def get_only_job():
    (tracked,) = TRACKED_JOBS.values()
    return tracked


def start_endless_job():
    bpy.context.scene.splatsmith_train.steps = ENDLESS_STEP_COUNT
    assert ops.train() == {"FINISHED"}
    tracked = get_only_job()
    poll_until(lambda: preview.find_preview_object(tracked.job) or not tracked.monitor.is_running)
    assert tracked.monitor.is_running, tracked.monitor.status.format_report()
    return tracked


def list_data_blocks():
    kinds = ("objects", "pointclouds", "collections", "images", "scenes")
    return {kind: sorted(getattr(bpy.data, kind).keys()) for kind in kinds}


def get_result_object():
    (obj,) = [obj for obj in bpy.data.objects if splat_data.is_splat_object(obj)]
    assert obj.name.endswith("Splats")
    return obj


def get_capture_root():
    return next(obj for obj in bpy.data.objects if obj.type == "EMPTY")


def assert_result_centered_at(centre):
    bpy.context.view_layer.update()
    matrix = np.array(get_result_object().matrix_world)
    means = (
        splat_data.read_splats(get_result_object().data).means @ matrix[:3, :3].T + matrix[:3, 3]
    )
    assert np.median(np.linalg.norm(means - centre, axis=1)) == pytest.approx(
        SPHERE_RADIUS, abs=0.2
    )


def test_panel_settings_convert_to_library_settings():
    group = bpy.context.scene.splatsmith_train
    assert properties.read_settings(group, "train") == Settings()
    group.splats, group.device = 7, "cpu"
    assert properties.read_settings(group, "train") == Settings(splats=7, device="cpu")


def test_result_is_aligned_with_the_moved_capture(capture):
    get_capture_root().location = (5, -3, 2)
    assert ops.train() == {"FINISHED"}
    assert len(get_result_object().data.points) == 300 and bpy.context.object == get_result_object()
    assert "Held-out PSNR" in get_only_job().result_message
    assert_result_centered_at((5, -3, 2))
    assert (
        not list(get_only_job().job.directory.rglob("*.png"))
        and len(list(capture.rglob("*.png"))) == 16
    )


def test_pause_resume_and_finish_now(capture, window):
    tracked = start_endless_job()
    assert preview.find_preview_object(tracked.job).hide_render and not ops.train.poll()
    ops.pause_job()
    poll_until(lambda: not tracked.monitor.is_running)
    reached = tracked.monitor.status.progress_event["step"]
    assert tracked.monitor.status.state == "paused" and tracked.job.checkpoint_path.exists()
    ops.resume_job()
    poll_until(lambda: "step" in tracked.monitor.status.progress_event)
    assert tracked.monitor.status.progress_event["step"] > reached
    get_capture_root().location = (0, 8, 0)
    ops.finish_job()
    poll_until(lambda: tracked.is_delivered)
    assert 0 < len(get_result_object().data.points) <= 300
    assert_result_centered_at((0, 8, 0))


def test_cancel_kills_the_process_and_leaves_the_scene_unchanged(capture, window):
    before = list_data_blocks()
    tracked = start_endless_job()
    ops.cancel_job()
    poll_until(lambda: not TRACKED_JOBS)
    assert not list_live_processes(tracked.monitor.status.started_event["pid"])
    assert list_data_blocks() == before and tracked.job.checkpoint_path.exists()
    assert [row.status.state for row in history.list_entries(force_refresh=True)] == ["cancelled"]
    ops.clear_jobs()
    assert not tracked.job.directory.exists()


@pytest.mark.parametrize(
    ("signal_name", "cause"), [("SIGKILL", "was killed"), ("SIGSTOP", "timed out")]
)
def test_dead_trainer_leaves_a_cause_a_log_and_a_checkpoint(capture, window, signal_name, cause):
    before = list_data_blocks()
    tracked = start_endless_job()
    tracked.job.send_request("checkpoint")
    wait_until(tracked.job.checkpoint_path.exists)
    os.kill(tracked.monitor.status.started_event["pid"], getattr(signal, signal_name))

    def advance_inactivity_timer():
        tracked.monitor.seconds_since_last_event += 60
        return not tracked.monitor.is_running

    poll_until(
        advance_inactivity_timer
        if signal_name == "SIGSTOP"
        else lambda: not tracked.monitor.is_running
    )
    assert cause in tracked.monitor.status.error_message and list_data_blocks() == before
    ops.show_job_log()
    assert cause in bpy.data.texts["Splatsmith Log"].as_string()
    ops.clear_jobs()
    assert tracked.job.checkpoint_path.exists()


def test_job_survives_deleting_all_objects(capture, window):
    tracked = start_endless_job()
    for obj in list(bpy.data.objects):
        bpy.data.objects.remove(obj)
    poll_until(lambda: tracked.preview.is_deleted)
    ops.finish_job()
    poll_until(lambda: tracked.is_delivered)
    assert "was deleted" in tracked.result_message
    assert_result_centered_at((0, 0, 0))


def test_disabling_the_add_on_removes_the_preview_but_not_the_job(capture, window):
    before = list_data_blocks()
    tracked = start_endless_job()
    bpy.ops.preferences.addon_disable(module=preferences.ADDON_PACKAGE)
    after = list_data_blocks()
    bpy.ops.preferences.addon_enable(module=preferences.ADDON_PACKAGE)
    TRACKED_JOBS[tracked.job.id] = tracked  # For the fixture to stop.
    assert after == before and tracked.job.is_running()


def test_job_record_is_saved_only_for_scenes_with_settings(tmp_path):
    used, other = bpy.context.scene, bpy.data.scenes.new("Other")
    used.splatsmith_train.steps = other.splatsmith_train.steps + 1
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "a.blend"))
    assert used.splatsmith_record.version == 1
    assert not other.is_property_set("splatsmith_record")


def test_job_is_restored_when_its_file_is_reopened(capture, window, tmp_path):
    original_path, moved = str(tmp_path / "home.blend"), str(tmp_path / "moved.blend")
    bpy.ops.wm.save_as_mainfile(filepath=original_path)
    job = start_endless_job().job

    bpy.ops.wm.read_homefile(use_empty=True)
    assert get_only_job().is_detached and original_path in get_only_job().detached_reason
    poll_until(job.checkpoint_path.exists)
    assert not bpy.data.objects

    TRACKED_JOBS.clear()  # Blender is closed, and the file was not saved after Train.
    bpy.ops.wm.open_mainfile(filepath=original_path)
    assert get_only_job().monitor.is_running and get_only_job().scene == bpy.context.scene
    ops.pause_job()
    poll_until(lambda: not get_only_job().monitor.is_running)
    bpy.ops.wm.save_mainfile()

    shutil.move(original_path, moved)
    bpy.ops.wm.open_mainfile(filepath=moved)
    assert get_only_job().monitor.status.state == "paused"
    ops.finish_job()
    bpy.ops.wm.read_homefile(use_empty=True)
    poll_until(lambda: not get_only_job().monitor.is_running)
    assert not bpy.data.objects

    bpy.ops.wm.open_mainfile(filepath=moved)
    ops.clear_jobs()
    ops.load_job_result()
    assert_result_centered_at((0, 0, 0))
    bpy.ops.wm.save_mainfile()
    bpy.ops.wm.open_mainfile(filepath=moved)
    assert not TRACKED_JOBS


def test_command_line_result_is_parented_to_its_capture(capture, tmp_path):
    command = [os.environ["SPLATSMITH_PYTHON"], "-m", "splatsmith", "train", capture]
    command += [
        "-o",
        tmp_path / "out.ply",
        "--job",
        tmp_path / "job",
        "--steps=100",
        "--splats=300",
    ]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    get_capture_root().location = (4, 0, 0)
    ops.open_job(directory=str(tmp_path / "job"))
    assert_result_centered_at((4, 0, 0))


def assert_train_fails_without_changes(expected_message):
    before = list_data_blocks()
    with pytest.raises(RuntimeError, match=expected_message):
        ops.train()
    assert list_data_blocks() == before


def test_train_fails_without_cameras():
    assert_train_fails_without_changes("no cameras")
    assert not history.list_entries(force_refresh=True)


def test_train_fails_without_readable_photos(capture):
    for photo in (capture / "images").iterdir():
        photo.write_text("not an image")
    assert_train_fails_without_changes("No photo can be read")


@pytest.mark.parametrize(
    ("python", "expected_message"),
    [
        ("", "not installed. Press Install Trainer"),
        ("/no/such/python", "There is no Python at"),
        ("//python", "must be a full path"),
        (__file__, "could not be started"),
        (sys.executable, "lacks the package"),
    ],
    ids=["none", "absent", "relative", "no program", "bare"],
)
@pytest.mark.filterwarnings("ignore:.*blend relative")
def test_train_fails_without_a_trainer(capture, addon_preferences, python, expected_message):
    addon_preferences.python = python
    assert_train_fails_without_changes(expected_message)


def test_newer_scene_version_is_rejected_and_preserved(capture, tmp_path):
    bpy.context.scene.splatsmith_record.version = 99
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "newer.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "newer.blend"))
    assert_train_fails_without_changes("saved by a newer Splatsmith")


def test_install_trainer_respects_online_access(monkeypatch):
    environment = preferences.get_trainer_environment()
    assert not bpy.app.online_access
    with pytest.raises(RuntimeError, match="online access is off"):
        ops.install_trainer()
    assert not environment.root_directory.exists()

    # A repair may start offline, but then gets no further than the earlier downloads.
    environment.write_record({"complete": True, "base_python": "gone"})
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    with pytest.raises(RuntimeError, match=r"Downloading uv failed.*online access is off"):
        ops.install_trainer()
    ops.remove_trainer()
    assert not environment.root_directory.exists()


def test_zip_contains_the_lock_file_and_python_version():
    expected = dependencies.read_dependencies(Path(__file__).parents[2])
    assert preferences.get_trainer_environment().dependencies == expected


def test_trainer_from_0_1_0_is_reported_as_outdated(addon_preferences):
    addon_preferences.python = ""
    environment = preferences.get_trainer_environment()
    record = {"base_python": sys.executable, "version": "3.13", "requirements": {"base": []}}
    environment.write_record(record | {"complete": True})
    environment.python_executable.parent.mkdir(parents=True)
    environment.python_executable.touch()
    assert "outdated" in preferences.get_trainer_error()
    with pytest.raises(RuntimeError, match="online access is off"):
        ops.install_trainer()
    assert environment.python_executable.exists()


@pytest.mark.parametrize(
    ("driver", "python", "expected_reason"),
    [
        (None, "", "needs an NVIDIA GPU"),
        (470, "", "needs NVIDIA driver 528"),
        (580, sys.executable, "Existing Python is set"),
        (580, "", "online access is off"),
    ],
    ids=["no GPU", "old driver", "existing Python", "offline"],
)
def test_install_gsplat_reports_why_it_is_disabled(
    addon_preferences, monkeypatch, driver, python, expected_reason
):
    gpu = driver and machine.GpuInfo("NVIDIA GPU", driver, 8.6)
    monkeypatch.setattr(machine, "detect_machine", lambda: machine.MachineInfo(sys.platform, gpu))
    addon_preferences.python = python
    with pytest.raises(RuntimeError, match=expected_reason):
        ops.install_gsplat()


def test_self_test_findings_belong_to_the_configured_python(addon_preferences):
    addon_preferences.python = sys.executable
    ops.test_trainer()
    assert (
        trainer_installation.read_self_test_findings()[-1][0] == "problem"
        and "needs numba" in get_only_job().result_message
    )
    addon_preferences.property_unset("python")
    assert trainer_installation.read_self_test_findings() == []
