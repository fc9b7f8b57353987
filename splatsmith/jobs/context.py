"""Executing a job in this process: its lock, its events and its requests."""

import errno
import json
import os
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..core.errors import SplatsmithError
from . import lock
from .directory import Job, JobRequest
from .status import JobEvent, format_deleted_directory_message, format_disk_full_message

JobSummary = dict[str, Any]  # A serialized result.
JobFunction = Callable[["JobContext"], JobSummary | None]
EventListener = Callable[[JobEvent], None]

DEFAULT_TIMEOUT_SECONDS = 3600.0  # A monitor kills a job that emits no event for this long.
_REPORT_INTERVAL_SECONDS = 0.2
_MAX_PROGRESS_SAMPLES = 300


class JobStopped(BaseException):
    """The job was paused or cancelled. A BaseException, so that `except Exception` passes it on."""


class JobContext:
    """Appends events to a job's log and reads its requests, on behalf of the job function."""

    def __init__(self, job: Job, listener: EventListener | None = None) -> None:
        self.job = job
        self.pending_requests: set[str] = set()  # As of the last progress report.
        self.timeout_seconds = DEFAULT_TIMEOUT_SECONDS
        self.writes_checkpoints = False  # If set, Ctrl+C is deferred to the next progress report.
        self._listener = listener
        self._stage = ""
        self._last_report_time = 0.0
        # Pairs of monotonic time and completed fraction.
        self._progress_samples: deque[tuple[float, float]] = deque(maxlen=_MAX_PROGRESS_SAMPLES)

    def emit_event(self, event_type: str, /, **event_fields: Any) -> None:
        event = {"event": event_type, "time": round(time.time(), 3), **event_fields}
        line = json.dumps(event, default=lambda numpy_scalar: numpy_scalar.item())
        # A killed process may have left an unterminated line.
        separator = "\n" if event_type == "started" else ""
        with self.job.events_path.open("ab") as file:
            file.write(f"{separator}{line}\n".encode())
        if self._listener:
            self._listener(event)

    def report_notice(self, message: str) -> None:
        """Show the user a warning that does not end the job."""
        self.emit_event("notice", text=message)

    def is_report_due(self) -> bool:
        """Return whether the report interval has elapsed; use it to skip costly metrics."""
        return time.monotonic() - self._last_report_time >= _REPORT_INTERVAL_SECONDS

    def emit_progress(self, stage: str, fraction: float | None = None, **metrics: Any) -> None:
        """Emit a progress event, with no rate limit and no check for requests."""
        self._stage, self._last_report_time = stage, time.monotonic()
        timing = {"fraction": fraction, "left": self._estimate_remaining_seconds(fraction)}
        self.emit_event("progress", stage=stage, **timing, patience=self.timeout_seconds, **metrics)

    def report_progress(self, stage: str, fraction: float | None = None, **metrics: Any) -> None:
        """Report progress, and raise JobStopped if a pause or a cancellation was requested.

        Calls are rate-limited to five a second, except that each new `stage` is reported.
        """
        if stage == self._stage and not self.is_report_due():
            return
        self.emit_progress(stage, fraction, **metrics)
        self.pending_requests = self.read_requests()
        if self.pending_requests & {"pause", "cancel"}:
            raise JobStopped

    def read_requests(self) -> set[str]:
        return self.job.get_pending_requests()

    def acknowledge_request(self, request: JobRequest) -> None:
        """Delete a request that has been served."""
        self.job.clear_requests(request)

    def reset_time_estimate(self) -> None:
        """Discard the measured rate of progress, because the remaining work has changed."""
        self._progress_samples.clear()

    def _estimate_remaining_seconds(self, fraction: float | None) -> float | None:
        samples = self._progress_samples
        if fraction is None or (samples and fraction < samples[-1][1]):
            self.reset_time_estimate()
        if fraction is None:
            return None
        samples.append((self._last_report_time, fraction))
        elapsed, gained = self._last_report_time - samples[0][0], fraction - samples[0][1]
        return round(elapsed * (1 - fraction) / gained, 1) if elapsed > 0.5 and gained > 0 else None


def _describe_failure(job: Job, error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return format_disk_full_message(job)
    if not job.directory.exists():
        return format_deleted_directory_message(job)
    if isinstance(error, SplatsmithError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of system memory. Reduce the splat count (splats) or the image size (max_size)."
    if isinstance(error, ModuleNotFoundError):
        return f"The trainer's Python lacks the package {error.name}. Reinstall the trainer."
    return f"The job raised an unexpected {type(error).__name__}; {job.log_path} has the traceback."


def execute_job(
    job: Job, job_function: JobFunction, job_context: JobContext | None = None
) -> JobSummary:
    """Call `job_function` in this process while holding the job's lock, and record the outcome.

    Raises JobStopped if the job was paused or cancelled, and SplatsmithError if it failed.
    """
    from .process import get_machine_id  # Slow to import, and Blender's start-up does not need it.

    job.check_no_symlinks()
    lock_descriptor = lock.acquire_lock(job.lock_path)
    if lock_descriptor is None:
        raise SplatsmithError(f"The job in {job.directory} is already running.")
    job_context = job_context or JobContext(job)
    try:
        for partial_path in job.directory.glob(".*.partial"):
            partial_path.unlink()
        job_context.emit_event("started", pid=os.getpid(), machine=get_machine_id())
        summary = job_function(job_context) or {}
        job_context.emit_event("ended", state="finished", summary=summary)
        for obsolete_path in (job.checkpoint_path, job.preview_path):
            with suppress(OSError):
                obsolete_path.unlink()
        return summary
    except (JobStopped, KeyboardInterrupt):
        with suppress(OSError):
            state = "cancelled" if "cancel" in job_context.read_requests() else "paused"
            job_context.emit_event("ended", state=state)
            job.clear_requests("pause", "cancel")
        raise JobStopped from None
    except Exception as error:
        cause = _describe_failure(job, error)
        with suppress(OSError):
            job_context.emit_event("ended", state="failed", cause=cause)
        with suppress(OSError), job.log_path.open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"{traceback.format_exc()}{cause}\n")
        raise SplatsmithError(cause) from error
    finally:
        lock.release_lock(lock_descriptor)
