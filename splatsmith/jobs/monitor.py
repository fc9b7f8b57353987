"""Supervising a job from another process: starting it, stopping it, and enforcing its timeout."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from . import process
from .context import DEFAULT_TIMEOUT_SECONDS, JobContext
from .directory import Job
from .formatting import format_duration
from .status import JobEvent, JobStatus

CANCEL_GRACE_SECONDS = 3.0  # Time for a job to write its checkpoint and exit.
_MAX_POLL_GAP_SECONDS = 2.0  # A longer gap means that the computer was suspended.


class JobMonitor:
    """Call `poll_status` periodically; `status` then holds the job's current state."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.status = JobStatus.read_from_job(job)
        self.stop_request: Literal["pause", "cancel"] | None = None
        self.seconds_since_last_event = 0.0
        self._child_process: subprocess.Popen[bytes] | None = None
        self._executable = ""
        self._previous_started_event: JobEvent | None = None
        self._last_poll_time = self._stop_request_time = time.monotonic()
        self._kill_reason: dict[str, str] = {}

    @property
    def is_running(self) -> bool:
        return self.status.state == "running"

    def start_job(self, command: list[str], data_directory: Path) -> None:
        self.status.refresh_state()
        self._executable, self._previous_started_event = command[0], self.status.started_event
        self._child_process = process.launch_job_process(self.job, command, data_directory)
        self.status.state, self.status.progress_event = "running", {}
        self.stop_request, self.seconds_since_last_event, self._kill_reason = None, 0.0, {}

    def request_stop(self, request: Literal["pause", "cancel"]) -> None:
        self.stop_request, self._stop_request_time = request, time.monotonic()
        with suppress(OSError):  # If the directory is gone, the job is killed after the grace time.
            self.job.send_request(request)

    def poll_status(self) -> bool:
        """Update `status`, and return whether it has changed."""
        previous_state, now = self.status.state, time.monotonic()
        is_alive = self._child_process is not None and self._child_process.poll() is None
        has_new_events = self.status.refresh_state()
        if is_alive:  # It may not have acquired the lock yet.
            self.status.state = "running"
        if has_new_events:
            self.seconds_since_last_event = 0.0
        else:
            self.seconds_since_last_event += min(now - self._last_poll_time, _MAX_POLL_GAP_SECONDS)
        self._last_poll_time = now
        if self.is_running:
            self._kill_if_timed_out(now)
        elif previous_state == "running":
            self._record_process_exit()
        return has_new_events or self.status.state != previous_state

    def _kill_if_timed_out(self, now: float) -> None:
        progress = self.status.progress_event
        # Before its first step a job has no state to save, so a pause need not wait either.
        may_kill = self.stop_request == "cancel" or (self.stop_request and "step" not in progress)
        if may_kill and now - self._stop_request_time > CANCEL_GRACE_SECONDS:
            self._kill_process(state="cancelled" if self.stop_request == "cancel" else "paused")
        elif self.seconds_since_last_event > progress.get("patience", DEFAULT_TIMEOUT_SECONDS):
            duration = format_duration(self.seconds_since_last_event)
            cause = f"The job timed out after {duration} without progress, and was stopped."
            self._kill_process(state="failed", cause=cause)

    def _kill_process(self, **ended_event_fields: str) -> None:
        self._kill_reason = self._kill_reason or ended_event_fields
        if self._child_process:
            process.kill_process_tree(self._child_process.pid)
        elif self.status.started_event.get("machine") == process.get_machine_id():
            # The lock is held, so the recorded pid still belongs to the job's process.
            process.kill_process_tree(self.status.started_event["pid"])

    def _record_process_exit(self) -> None:
        """Write the "ended" event of a process that exited without writing one."""
        child, self._child_process, self.stop_request = self._child_process, None, None
        if child:
            process.kill_orphaned_processes(child.pid)
        if (
            self.status.ended_event
            and self.status.started_event is not self._previous_started_event
        ):
            return
        cause = self.status.describe_abnormal_exit(child.returncode if child else None)
        if (
            child
            and self.status.started_event is self._previous_started_event
            and child.returncode >= 0
        ):
            cause = self._describe_startup_failure() or cause
        ended_event = self._kill_reason or {"state": "failed", "cause": cause}
        with suppress(OSError):
            self.job.clear_requests("pause", "cancel")
            JobContext(self.job).emit_event("ended", **ended_event)
        self.status.ended_event = ended_event
        self.status.refresh_state()

    def _describe_startup_failure(self) -> str:
        if not self.job.log_path.exists():
            return ""
        log = self.job.log_path.read_text("utf-8", "replace")
        last_line = log.strip().rpartition("\n")[2][:200]
        detail = f": {last_line}" if last_line else "."
        return f"{self._executable} exited without starting the job{detail}"
