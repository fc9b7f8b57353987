"""The per-user data directory, and the jobs that are stored in it."""

import os
import re
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.errors import SplatsmithError
from .directory import Job
from .status import JobStatus

PRIMARY_OUTPUT_NAME = "result"


def get_data_directory() -> Path:
    """Return the default data directory, which survives a Blender upgrade or an uninstall."""
    if override := os.environ.get("SPLATSMITH_DATA"):
        return Path(override).absolute()
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local") / "Splatsmith"
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/Splatsmith"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "splatsmith"


def create_job(data_directory: Path, kind: str, title: str, parameters: dict[str, Any]) -> Job:
    slug = "-".join(re.findall(r"\w+", title))[:24]
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}-{slug}-{os.urandom(2).hex()}"
    return Job.create_in_directory(data_directory / "jobs" / name, kind, title, parameters)


def list_jobs(data_directory: Path) -> list[Job]:
    """Return the stored jobs, newest first. Directories that are not jobs are ignored."""
    jobs = []
    for job_directory in (data_directory / "jobs").glob("*/"):
        with suppress(SplatsmithError):
            if not job_directory.is_symlink():
                jobs.append(Job.open_directory(job_directory))
    return sorted(jobs, key=lambda job: -job.created)


def compute_reclaimable_bytes(job: Job) -> int:
    """Return the bytes that deleting the job would free. Hard-linked photos do not count."""
    total_bytes = 0
    for path in job.directory.rglob("*"):
        with suppress(FileNotFoundError):  # A running job renames its files.
            file_stat = path.lstat()
            total_bytes += file_stat.st_size * (file_stat.st_nlink == 1)
    return total_bytes


def is_deletable(data_directory: Path, status: JobStatus) -> bool:
    """Return whether the job holds neither unfinished work nor an undelivered result."""
    is_linked = get_link_record_path(data_directory, status.job).exists()
    return {
        "running": False,
        "paused": not is_linked and not status.job.has_checkpoint_or_result(),
        "failed": not status.job.has_checkpoint_or_result(),
        "finished": not is_linked,
        "cancelled": True,
    }[status.state]


def delete_job(data_directory: Path, job: Job) -> None:
    if job.is_running():
        raise SplatsmithError(f"{job.title} is still running. Cancel it first.")
    shutil.rmtree(job.directory)
    output_records = (data_directory / "outputs").glob(f"{job.id}*")
    for record in (*output_records, get_link_record_path(data_directory, job)):
        record.unlink(missing_ok=True)


def get_link_record_path(data_directory: Path, job: Job) -> Path:
    """Return the file that records which .blend file awaits the job's result."""
    return data_directory / "links" / f"{job.id}.json"


def _get_output_record_path(data_directory: Path, job: Job, output_name: str) -> Path:
    # Kept outside the job, so that a job from another machine cannot name a path on this one.
    suffix = "" if output_name == PRIMARY_OUTPUT_NAME else f".{output_name}"
    return data_directory / "outputs" / f"{job.id}{suffix}"


def record_output_path(
    data_directory: Path, job: Job, output_path: Path, output_name: str = PRIMARY_OUTPUT_NAME
) -> None:
    record = _get_output_record_path(data_directory, job, output_name)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_bytes(os.fsencode(output_path.absolute()))


def get_output_path(
    data_directory: Path, job: Job, output_name: str = PRIMARY_OUTPUT_NAME
) -> Path | None:
    """Return the requested path of an output, if the job was created on this machine."""
    record = _get_output_record_path(data_directory, job, output_name)
    return Path(os.fsdecode(record.read_bytes())) if record.exists() else None
