"""A job directory: its description, its files, and requests to the process that runs it."""

import json
import os
import re
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from ..core.atomic_files import open_atomic_writer
from ..core.errors import SplatsmithError
from . import lock

JOB_FORMAT_NAME = "splatsmith-job"
JOB_FORMAT_VERSION = 1
DESCRIPTION_FILE_NAME = "job.json"
RESULT_FILE_NAME = "result.ply"
_EVENTS_FILE_NAME = "events.jsonl"

JobRequest = Literal["pause", "cancel", "finish", "checkpoint", "preview"]
_REQUEST_FILE_PREFIX = "request-"


def write_json(path: Path, content: object) -> None:
    with open_atomic_writer(path) as file:
        file.write(json.dumps(content, indent=1).encode())


@dataclass(frozen=True)
class Job:
    directory: Path
    id: str
    kind: str  # The name of its JobType.
    title: str
    created: float  # Unix time.
    parameters: dict[str, Any]  # The serialized spec; `JobType.read_spec` parses it.

    @classmethod
    def create_in_directory(
        cls, job_directory: Path, kind: str, title: str, parameters: dict[str, Any]
    ) -> "Job":
        """Create a job in a new or empty directory, so that deleting it deletes no other file."""
        if (job_directory / DESCRIPTION_FILE_NAME).exists():
            raise SplatsmithError(
                f"{job_directory} already contains a job. Continue it with `splatsmith resume`, "
                "or choose another directory."
            )
        if job_directory.exists() and (not job_directory.is_dir() or any(job_directory.iterdir())):
            raise SplatsmithError(
                f"A job needs a new or empty directory, and {job_directory} is neither."
            )
        job_directory.mkdir(parents=True, exist_ok=True)
        job = cls(
            job_directory.resolve(), os.urandom(16).hex(), kind, title, time.time(), parameters
        )
        description = {"format": JOB_FORMAT_NAME, "version": JOB_FORMAT_VERSION, **asdict(job)}
        del description["directory"]
        write_json(job_directory / DESCRIPTION_FILE_NAME, description)
        return job

    @classmethod
    def open_directory(cls, job_directory: Path) -> "Job":
        invalid_job_error = SplatsmithError(
            f"{job_directory} is not a job: it has no readable {DESCRIPTION_FILE_NAME}."
        )
        try:
            stored = json.loads((job_directory / DESCRIPTION_FILE_NAME).read_bytes())
            if stored["format"] != JOB_FORMAT_NAME:
                raise invalid_job_error
            if stored["version"] > JOB_FORMAT_VERSION:
                raise SplatsmithError(
                    f"The job in {job_directory} has format {stored['version']}, and this "
                    f"Splatsmith reads up to format {JOB_FORMAT_VERSION}. Update Splatsmith."
                )
            # The id becomes a file name, and the kind a module name.
            if not re.fullmatch("[0-9a-f]{32} [a-z][a-z_]*", "{id} {kind}".format_map(stored)):
                raise invalid_job_error
            return cls(
                job_directory.resolve(),
                stored["id"],
                stored["kind"],
                str(stored["title"]),
                float(stored["created"]),
                dict(stored["parameters"]),
            )
        except (OSError, ValueError, KeyError, TypeError):
            raise invalid_job_error from None

    @property
    def events_path(self) -> Path:
        return self.directory / _EVENTS_FILE_NAME

    @property
    def log_path(self) -> Path:
        return self.directory / "log.txt"

    @property
    def lock_path(self) -> Path:
        return self.directory / "lock"

    @property
    def capture_directory(self) -> Path:
        return self.directory / "capture"

    @property
    def preview_path(self) -> Path:
        return self.directory / "preview.npz"

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / "checkpoint.npz"

    @property
    def result_path(self) -> Path:
        return self.directory / RESULT_FILE_NAME

    @property
    def initial_splats_path(self) -> Path:
        """The input splats of a job that does not start from seed points."""
        return self.directory / "start.ply"

    @property
    def children_directory(self) -> Path:
        return self.directory / "children"

    def list_started_children(self) -> list[Path]:
        """Return the directories of the child jobs that have been started at least once."""
        return [path.parent for path in self.children_directory.glob(f"*/{_EVENTS_FILE_NAME}")]

    def is_running(self) -> bool:
        return lock.is_lock_held(self.lock_path)

    def has_checkpoint_or_result(self) -> bool:
        """Return whether deleting the job would lose work, its own or a child's."""
        has_own_work = self.checkpoint_path.exists() or self.result_path.exists()
        return has_own_work or bool(self.list_started_children())

    def check_no_symlinks(self) -> None:
        """Reject symlinks, through which a job from another machine could write outside itself."""
        for path in self.directory.rglob("*"):
            if path.is_symlink():
                raise SplatsmithError(
                    f"{path} is a link, which a job may not contain. Replace it with its target."
                )

    def send_request(self, request: JobRequest) -> None:
        """Create the request's file. It is empty, so this works even on a full disk."""
        (self.directory / f"{_REQUEST_FILE_PREFIX}{request}").touch()

    def clear_requests(self, *requests: JobRequest) -> None:
        for request in requests:
            (self.directory / f"{_REQUEST_FILE_PREFIX}{request}").unlink(missing_ok=True)

    def get_pending_requests(self) -> set[str]:
        return {
            path.name.removeprefix(_REQUEST_FILE_PREFIX)
            for path in self.directory.glob(f"{_REQUEST_FILE_PREFIX}*")
        }
