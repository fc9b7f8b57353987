"""The jobs in the data directory, for listing and clearing."""

import time
from dataclasses import dataclass

from ..preferences import get_data_directory
from ..splatsmith.jobs import store
from ..splatsmith.jobs.directory import Job
from ..splatsmith.jobs.status import JobStatus
from . import lifecycle
from .tracked_jobs import TRACKED_JOBS

_CACHE_TTL_SECONDS = 2.0  # Panels are drawn far more often than jobs change.


@dataclass
class JobHistoryEntry:
    status: JobStatus
    size_bytes: int

    @property
    def job(self) -> Job:
        return self.status.job


_entries: dict[str, JobHistoryEntry] = {}
_last_refresh_time = 0.0


def list_entries(*, force_refresh: bool = False) -> list[JobHistoryEntry]:
    """Return the stored jobs, newest first. Only logs that have grown are read again."""
    global _entries, _last_refresh_time
    if force_refresh or time.monotonic() - _last_refresh_time > _CACHE_TTL_SECONDS:
        previous_entries, _entries, _last_refresh_time = _entries, {}, time.monotonic()
        for job in store.list_jobs(get_data_directory()):
            entry = _entries[str(job.directory)] = previous_entries.get(
                str(job.directory)
            ) or JobHistoryEntry(JobStatus(job), 0)
            if entry.status.refresh_state() or not entry.size_bytes:
                entry.size_bytes = store.compute_reclaimable_bytes(job)
    return list(_entries.values())


def list_clearable_entries() -> list[JobHistoryEntry]:
    """Return the jobs that can be deleted without losing work."""
    return [
        entry
        for entry in list_entries(force_refresh=True)
        if store.is_deletable(get_data_directory(), entry.status)
    ]


def delete_jobs(entries: list[JobHistoryEntry]) -> None:
    from ..splatsmith.jobs import process

    for entry in entries:
        store.delete_job(get_data_directory(), entry.job)
        if entry.job.id in TRACKED_JOBS:
            lifecycle.remove_tracked_job(TRACKED_JOBS[entry.job.id])
    if not is_any_job_running():
        process.delete_stale_library_snapshots(get_data_directory())


def is_any_job_running() -> bool:
    listed = any(entry.status.state == "running" for entry in list_entries(force_refresh=True))
    return listed or any(tracked.monitor.is_running for tracked in TRACKED_JOBS.values())
