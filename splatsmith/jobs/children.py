"""Child jobs: jobs that another job runs in its own process, in a subdirectory of its own."""

import re
import shutil
from collections.abc import Callable

from .context import JobContext, execute_job
from .directory import Job, JobRequest
from .job_type import JobType
from .status import JobEvent, JobStatus

# "preview" is not inherited: the parent's preview file is the parent's to write.
_INHERITED_REQUESTS = {"pause", "cancel", "finish", "checkpoint"}
_PROGRESS_HEADER_KEYS = {"event", "time", "stage", "fraction", "left", "patience"}


class _ChildJobContext(JobContext):
    """Forwards progress and notices to the parent, and inherits the parent's requests."""

    def __init__(self, job: Job, parent: JobContext, progress_range: tuple[float, float]) -> None:
        super().__init__(job, self._forward_event)
        self._parent, self._progress_range = parent, progress_range

    def read_requests(self) -> set[str]:
        return super().read_requests() | (self._parent.read_requests() & _INHERITED_REQUESTS)

    def acknowledge_request(self, request: JobRequest) -> None:
        super().acknowledge_request(request)
        if request in _INHERITED_REQUESTS:
            self._parent.acknowledge_request(request)

    def _forward_event(self, event: JobEvent) -> None:
        if event["event"] == "notice":
            self._parent.report_notice(event["text"])
        elif event["event"] == "progress":
            # Monitors and signal handlers see only the outermost job.
            self._parent.timeout_seconds = self.timeout_seconds
            self._parent.writes_checkpoints = self.writes_checkpoints
            start, end = self._progress_range
            fraction = start + (end - start) * (event["fraction"] or 0)
            metrics = {key: event[key] for key in event if key not in _PROGRESS_HEADER_KEYS}
            self._parent.emit_progress(event["stage"], fraction, **metrics)


def run_child_job[Spec, Result](
    parent: JobContext,
    job_type: JobType[Spec, Result],
    name: str,
    spec: Spec,
    *,
    write_inputs: Callable[[Job], None] = lambda _: None,
    progress_range: tuple[float, float] = (0.0, 1.0),
) -> tuple[Job, Result]:
    """Run a job in `children/<name>` of the parent's directory. Return that job and its result.

    The child's progress from 0 to 1 is reported as `progress_range` of the parent's. Pausing or
    cancelling the parent stops the child. When the parent is resumed, a finished child is not run
    again, and one that has started resumes with its stored spec and inputs. The child's outputs
    stay in its directory.
    """
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"name={name!r} may contain only letters, digits, '_' and '-'.")
    child_directory = parent.job.children_directory / name
    if child_directory not in parent.job.list_started_children():
        shutil.rmtree(child_directory, ignore_errors=True)  # Its inputs may be incomplete.
        write_inputs(job_type.create_job(child_directory, name, spec))
    child = Job.open_directory(child_directory)
    if JobStatus.read_from_job(child).state != "finished":
        parent_state = parent.timeout_seconds, parent.writes_checkpoints
        child_context = _ChildJobContext(child, parent, progress_range)
        try:
            execute_job(child, job_type.run_from_directory, child_context)
        finally:
            parent.timeout_seconds, parent.writes_checkpoints = parent_state
    return child, job_type.read_result(child)
