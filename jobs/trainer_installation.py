"""The trainer's installation and self-test, as jobs that belong to no scene."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import bpy

from .. import jobs, preferences
from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.job_types import doctor
from ..splatsmith.jobs.directory import Job, write_json
from ..splatsmith.jobs.status import JobStatus
from . import history

JOB_TYPE_NAMES = ("install", "gsplat", "doctor", "remove")
OFFLINE_MESSAGE = "Blender's online access is off. Allow it under Preferences > System > Network."


def needs_network() -> bool:
    """Return whether downloads are needed. A repair can use the cached ones."""
    return preferences.get_trainer_environment().get_state() in (
        "missing",
        "unfinished",
        "outdated",
    )


def _build_installer_command(job: Job, *options: str) -> list[str]:
    """Blender's own Python creates and deletes the trainer's environment."""
    from ..splatsmith.jobs import process

    if history.is_any_job_running():
        raise SplatsmithError("A job is running on the trainer. Pause it, or wait for its end.")
    start = process.build_python_command(Path(sys.executable), job, "splatsmith.install")
    return [*start, str(preferences.get_data_directory()), *options]


def _build_install_job_command(job: Job, *options: str) -> list[str]:
    if needs_network() and not bpy.app.online_access:
        raise SplatsmithError(OFFLINE_MESSAGE)
    addon_preferences = preferences.get_preferences()
    return _build_installer_command(
        job,
        f"--project-directory={preferences.get_trainer_environment().project_directory}",
        f"--package-index={addon_preferences.package_index.strip()}",
        f"--torch-index={addon_preferences.torch_index.strip()}",
        *([] if bpy.app.online_access else ["--offline"]),
        *options,
    )


def start_install_job(scene: bpy.types.Scene) -> None:
    with jobs.submit_job(scene, "install", "Trainer Set-up"):
        pass


def get_gsplat_disabled_reason() -> str:
    """Return why Install gsplat cannot run, or "" if it can."""
    from ..splatsmith.install import machine

    system, environment = machine.detect_machine(), preferences.get_trainer_environment()
    if system.gpu is None:
        return "gsplat needs an NVIDIA GPU, and no NVIDIA driver reports one."
    if not system.cuda_build:
        return (
            f"gsplat needs NVIDIA driver {machine.MIN_DRIVER_VERSION} or later. Update the driver."
        )
    if preferences.get_preferences().python:
        return "Existing Python is set. Install the extra [gsplat] into that Python, or clear it."
    if environment.get_state() == "ready" and environment.read_record().get("has_gsplat"):
        return "gsplat is already installed."
    return "" if bpy.app.online_access else OFFLINE_MESSAGE


def install_gsplat(scene: bpy.types.Scene) -> None:
    with jobs.submit_job(scene, "gsplat", "gsplat Set-up"):
        pass


def _deliver_install_result(job: Job, scene: bpy.types.Scene) -> str:
    addon_preferences = preferences.get_preferences()
    if addon_preferences.python:  # It would be used in place of what was just asked for.
        addon_preferences.python = ""
        bpy.context.preferences.is_dirty = True
    start_self_test_job(scene)
    return "The trainer is installed, in part." if JobStatus.read_from_job(job).notices else ""


def start_self_test_job(scene: bpy.types.Scene) -> None:
    with jobs.submit_job(scene, doctor.JOB_TYPE.name, "Self-test", doctor.DoctorJobSpec()):
        pass


def _get_report_path() -> Path:
    return preferences.get_data_directory() / "self-test.json"


def _deliver_self_test_result(job: Job, scene: bpy.types.Scene) -> str:
    result = doctor.JOB_TYPE.read_result(job)
    write_json(
        _get_report_path(),
        {"python": str(preferences.get_trainer_python()), "findings": result.findings},
    )
    return " ".join(result.problems) or "The trainer works."


def read_self_test_findings() -> list[tuple[str, str]]:
    """Return the last self-test's (severity, message) pairs, if it ran on the Python now in use."""
    with suppress(SplatsmithError, OSError, ValueError):
        report = json.loads(_get_report_path().read_bytes())
        if report["python"] == str(preferences.get_trainer_python()):
            return [(severity, message) for severity, message in report["findings"]]
    return []


def start_remove_job(scene: bpy.types.Scene) -> None:
    with jobs.submit_job(scene, "remove", "Removing the Trainer"):
        pass


JOB_TYPES = (
    jobs.BlenderJobType(
        "install", _deliver_install_result, _build_install_job_command, requires_scene=False
    ),
    jobs.BlenderJobType(
        "gsplat",
        _deliver_install_result,
        lambda job: _build_install_job_command(job, "--gsplat"),
        requires_scene=False,
    ),
    jobs.BlenderJobType("doctor", _deliver_self_test_result, requires_scene=False),
    jobs.BlenderJobType(
        "remove",
        lambda *_: "",
        lambda job: _build_installer_command(job, "--remove"),
        requires_scene=False,
    ),
)
