"""`splatsmith resume`: continue a job, deliver its result again, or list the stored jobs."""

import argparse
from pathlib import Path

from .. import formats
from ..core.errors import SplatsmithError
from ..job_types import find_job_type, load_job_type
from ..jobs import store
from ..jobs.context import JobContext
from ..jobs.directory import Job
from ..jobs.outputs import JobOutput, deliver_result
from ..jobs.status import JobStatus
from .progress import run_job_in_terminal


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job_directory",
        type=Path,
        nargs="?",
        metavar="DIRECTORY",
        help="the job directory; without it, the stored jobs are listed",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="write the result here instead of to the original output"
    )
    parser.add_argument(
        "--finish", action="store_true", help="stop densifying, prune, and deliver the result"
    )
    parser.add_argument(
        "--clear", action="store_true", help="delete the jobs that were delivered or cancelled"
    )


def _list_jobs(data_directory: Path, *, clear: bool) -> None:
    jobs = store.list_jobs(data_directory)
    for job in jobs:
        status = JobStatus.read_from_job(job)
        state = str(status.state)
        size = formats.format_file_size(store.compute_reclaimable_bytes(job))
        if clear and store.is_deletable(data_directory, status):
            store.delete_job(data_directory, job)
            state = "deleted"
        print(f"{state:9} {size:>8}  {job.directory}")
    if not jobs:
        print(f"There are no jobs in {data_directory}.")


def _locate_result(job: Job, output: JobOutput | None) -> Path:
    """Return the path of a finished job's primary output, or else the job directory."""
    requested_path = store.get_output_path(store.get_data_directory(), job)
    candidates = [requested_path, output.get_default_path(job) if output else None]
    if output and not output.is_kept_in_job:
        candidates.reverse()  # A job that ran on another machine holds the only copy.
    return next((path for path in candidates if path and path.exists()), job.directory)


def _request_output_path(job: Job, output: JobOutput, override_path: Path | None) -> None:
    """Validate and record the output path, before any work is done."""
    if path := override_path or output.get_requested_path(job):
        try:
            output.check_path(path)
        except SplatsmithError as error:
            raise SplatsmithError(f"{error} Choose another output with -o.") from error
        output.request_path(job, path)


def _resume_job(job: Job, output_path: Path | None, *, finish: bool) -> None:
    status = JobStatus.read_from_job(job)
    if status.state == "running":
        raise SplatsmithError(f"The job in {job.directory} is already running.")
    is_finished = status.state == "finished"
    # A finished job may have a type that only Blender knows.
    job_type = find_job_type(job.kind) if is_finished else load_job_type(job.kind)
    primary_output = job_type.outputs[0] if job_type and job_type.outputs else None
    has_kept_copy = (
        primary_output is not None
        and primary_output.is_kept_in_job
        and primary_output.get_default_path(job).exists()
    )
    if job_type is None or (is_finished and not has_kept_copy):
        message = f"The job has finished. The result is in {_locate_result(job, primary_output)}."
        if output_path:
            raise SplatsmithError(f"{message} It cannot be written again; copy it from there.")
        print(message)
        return
    if primary_output:
        _request_output_path(job, primary_output, output_path)
    if is_finished:
        result = job_type.parse_result(status.summary)
        for output in job_type.outputs:
            if output.is_kept_in_job:
                deliver_result(JobContext(job), output)
    else:
        if finish:
            job.check_no_symlinks()
            job.send_request("finish")
        result = run_job_in_terminal(job, job_type)
    result_path = output_path or _locate_result(job, primary_output)
    print(f"{job_type.format_result(result)} The result is in {result_path}.")


def run_command(arguments: argparse.Namespace) -> None:
    if arguments.job_directory is None:
        _list_jobs(store.get_data_directory(), clear=arguments.clear)
    elif arguments.clear:
        raise SplatsmithError(
            f"--clear takes no directory. To clear one job, delete {arguments.job_directory}."
        )
    else:
        job = Job.open_directory(arguments.job_directory)
        _resume_job(job, arguments.output, finish=arguments.finish)
