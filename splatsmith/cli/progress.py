"""Running a job in the terminal, with a progress bar."""

import atexit
import gc
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.errors import SplatsmithError
from ..jobs import store
from ..jobs.context import JobContext, JobStopped, execute_job
from ..jobs.directory import Job
from ..jobs.formatting import ProgressLinePrinter, format_progress
from ..jobs.job_type import JobType
from ..jobs.serialization import serialize_record
from ..jobs.status import JobEvent


class ProgressBar:
    """An event listener: draws a bar on a terminal, and prints periodic lines otherwise."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._line_printer = ProgressLinePrinter(sys.stderr)
        if sys.stderr.isatty():
            from tqdm import tqdm

            layout = "{percentage:3.0f}% |{bar:10}| {desc}"
            self._bar = tqdm(total=1, bar_format=layout, leave=False, dynamic_ncols=True)

    def __call__(self, event: JobEvent) -> None:
        if event["event"] == "notice":
            (self._bar.write if self._bar else print)(event["text"], file=sys.stderr)
        elif event["event"] == "progress":
            self._show_progress(event)
        elif event["event"] == "ended":
            self.close_bar()

    def close_bar(self) -> None:
        if self._bar:
            self._bar.close()

    def _show_progress(self, event: JobEvent) -> None:
        if self._bar:
            self._bar.n = event["fraction"] or self._bar.n
            self._bar.set_description_str(format_progress(event))
        else:
            self._line_printer.print_progress(event)


def _configure_gc_for_exit() -> None:
    """Skip the collection at exit, which takes 0.1 s with Numba, unless OpenImageIO needs it."""
    if "OpenImageIO" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()


@contextmanager
def _pause_on_signals(job_context: JobContext) -> Iterator[None]:
    """Make SIGINT, SIGTERM and SIGHUP pause the job with a checkpoint."""

    def handle_signal(*_: object) -> None:
        if not job_context.writes_checkpoints or "pause" in job_context.job.get_pending_requests():
            raise KeyboardInterrupt
        job_context.job.send_request("pause")

    names = ("SIGINT", "SIGTERM", "SIGHUP") * (
        threading.current_thread() is threading.main_thread()
    )
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays ignored.
    previous_handlers = {
        n: signal.signal(n, handle_signal) for n in numbers if signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def format_resume_command(job: Job) -> str:
    quoted_path = (
        f'"{job.directory}"' if sys.platform == "win32" else shlex.quote(str(job.directory))
    )
    return f"splatsmith resume {quoted_path}"


def run_job_in_terminal[Result](job: Job, job_type: JobType[Any, Result]) -> Result:
    """Run a job in this process. If it stops with work saved, print the command that resumes it."""
    if not job.is_running():
        job.clear_requests("pause", "cancel")
    atexit.register(_configure_gc_for_exit)
    bar = ProgressBar()
    job_context = JobContext(job, bar)
    try:
        with _pause_on_signals(job_context):
            return job_type.parse_result(execute_job(job, job_type.run_from_directory, job_context))
    except JobStopped:
        if job.has_checkpoint_or_result():
            print(f"To continue: {format_resume_command(job)}", file=sys.stderr)
        raise KeyboardInterrupt from None
    except SplatsmithError as error:
        if job.has_checkpoint_or_result() and not job.is_running():
            raise SplatsmithError(f"{error} To continue: {format_resume_command(job)}") from error
        raise
    finally:
        bar.close_bar()


@contextmanager
def open_new_job[Spec](
    job_directory: Path | None, job_type: JobType[Spec, Any], title: str, spec: Spec
) -> Iterator[Job]:
    """Create a job in `job_directory`, or else a temporary one that is kept only if unfinished."""
    if job_directory is not None:
        yield job_type.create_job(job_directory, title, spec)
        return
    data_directory = store.get_data_directory()
    job = store.create_job(data_directory, job_type.name, title, serialize_record(spec))
    try:
        yield job
    except BaseException as error:
        if (
            not job.has_checkpoint_or_result()
            and str(job.log_path) not in str(error)
            and job.directory.exists()
        ):
            store.delete_job(data_directory, job)
        raise
    store.delete_job(data_directory, job)
