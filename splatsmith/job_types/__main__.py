"""The process that Blender starts: runs the job in the directory given as the only argument."""

import faulthandler
import os
import sys
from pathlib import Path

from ..core.errors import SplatsmithError
from ..jobs.context import JobContext, JobStopped, JobSummary, execute_job
from ..jobs.directory import Job
from ..jobs.status import JobEvent
from . import load_job_type


def _print_notice(event: JobEvent) -> None:
    if event["event"] == "notice":
        print(event["text"])


def _run_job(job_context: JobContext) -> JobSummary:
    # The type is imported under the lock, so that an import error is recorded as the job's failure.
    return load_job_type(job_context.job.kind).run_from_directory(job_context)


faulthandler.enable()
exit_status = 0
try:
    job = Job.open_directory(Path(sys.argv[1]))
    execute_job(job, _run_job, JobContext(job, _print_notice))
except JobStopped:
    pass
except SplatsmithError as error:
    exit_status = 1
    if error.__cause__ is None:  # `execute_job` has logged the others.
        print(error)
# All files are written, and finalizing Numba or torch would only delay Blender.
os._exit(exit_status)
