"""The state of a job, derived from its event log and its lock."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from .directory import Job
from .formatting import format_metrics

JobState = Literal["running", "paused", "cancelled", "failed", "finished"]
JobEvent = dict[str, Any]

_MIN_FREE_DISK_BYTES = 1 << 20
_LOG_TAIL_BYTES = 100_000


def format_disk_full_message(job: Job) -> str:
    return f"The disk that holds {job.directory} is full. Free some space, then resume the job."


def format_deleted_directory_message(job: Job) -> str:
    return f"The job directory {job.directory} was deleted."


def _parse_events(lines: bytes) -> Iterator[JobEvent]:
    for line in lines.splitlines():
        with suppress(ValueError):  # A killed process may leave a truncated line.
            event = json.loads(line)
            if isinstance(event, dict) and "event" in event:
                yield event


def read_events(job: Job) -> list[JobEvent]:
    """Return all "started", "progress", "notice" and "ended" events, each with its time."""
    return list(_parse_events(job.events_path.read_bytes())) if job.events_path.exists() else []


@dataclass
class JobStatus:
    job: Job
    state: JobState = "paused"
    error_message: str = ""  # Set if the job failed.
    notices: list[str] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)  # The serialized result.
    progress_event: JobEvent = field(default_factory=dict)  # The latest event of each type.
    started_event: JobEvent = field(default_factory=dict)
    ended_event: JobEvent = field(default_factory=dict)
    _read_offset: int = 0

    @classmethod
    def read_from_job(cls, job: Job) -> "JobStatus":
        status = cls(job)
        status.refresh_state()
        return status

    def refresh_state(self) -> bool:
        """Read the events appended since the last call, and return whether there were any."""
        # Check the lock first: a process writes its last event before it releases the lock.
        is_running = self.job.is_running()
        has_new_events = self._read_new_events()
        if is_running:
            self.state = "running"
        elif self.ended_event:
            state = self.ended_event.get("state")
            self.state = state if state in ("paused", "cancelled", "finished") else "failed"
            self.error_message = self.ended_event.get("cause", "")
            self.summary = self.ended_event.get("summary", {})
        elif self.started_event:
            self.state, self.error_message = "failed", self.describe_abnormal_exit()
        else:
            self.state = "paused"
        return has_new_events

    def describe_abnormal_exit(self, exit_status: int | None = None) -> str:
        """Return the most likely reason why the process exited without an "ended" event."""
        if not self.job.directory.exists():
            return format_deleted_directory_message(self.job)
        if shutil.disk_usage(self.job.directory).free < _MIN_FREE_DISK_BYTES:
            return format_disk_full_message(self.job)
        if exit_status is None:
            return "The job was interrupted: its process was killed, or the computer was shut down."
        if exit_status in (-9, -15):
            return "The job's process was killed, by a user or by the OS for lack of memory."
        return f"The job's process crashed with exit status {exit_status}. See its log."

    def format_report(self) -> str:
        """Return the job's state and metrics, followed by the tail of its log."""
        metric_lines = [f"{label}: {value}" for label, value in format_metrics(self.progress_event)]
        header_lines = [
            f"{self.job.title}: {self.state}",
            self.error_message,
            str(self.job.directory),
        ]
        lines = [*header_lines, self.progress_event.get("stage"), *metric_lines]
        log = (
            self.job.log_path.read_bytes()[-_LOG_TAIL_BYTES:] if self.job.log_path.exists() else b""
        )
        return "\n".join(filter(None, lines)) + f"\n\n{log.decode(errors='replace')}"

    def _read_new_events(self) -> bool:
        try:
            with self.job.events_path.open("rb") as file:
                file.seek(self._read_offset)
                appended = file.read()
        except FileNotFoundError:
            return False
        complete_lines = appended[: appended.rfind(b"\n") + 1]
        self._read_offset += len(complete_lines)
        for event in _parse_events(complete_lines):
            match event["event"]:
                case "started":
                    self.started_event, self.ended_event, self.error_message = event, {}, ""
                case "progress":
                    self.progress_event = event
                case "notice" if event.get("text") not in self.notices:
                    self.notices.append(str(event.get("text")))
                case "ended":
                    self.ended_event = event
        return bool(complete_lines)
