"""The named outputs of a job, and `deliver_result`, which writes every one of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .. import formats
from ..core import axes
from ..core.atomic_files import open_atomic_writer
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.transforms import transform_gaussians
from ..formats.format_registry import STREAMED_INDEX_FILENAME
from . import store
from .context import JobContext
from .directory import RESULT_FILE_NAME, Job

# Writes an output to the given path, and returns warnings for the user.
OutputWriter = Callable[[Path], Sequence[str]]


@dataclass(frozen=True)
class JobOutput:
    """One output of a job type.

    A "splats" or "file" output is always kept in the job directory, and the requested path gets a
    copy. A "streamed_splats" or "capture" output is a directory tree, which is written only once:
    to the requested path, or else into the job directory.
    """

    kind: Literal["splats", "file", "streamed_splats", "capture"]
    default_path: str  # Relative to the job directory.
    name: str = store.PRIMARY_OUTPUT_NAME  # Unique within the job type.
    # The up axis of the job's splats, if they are to be rotated to that of the output's format.
    get_up_axis: Callable[[Job], str | None] = lambda _: None

    @property
    def is_kept_in_job(self) -> bool:
        return self.kind in ("splats", "file")

    def get_default_path(self, job: Job) -> Path:
        return job.directory / self.default_path

    def get_requested_path(self, job: Job) -> Path | None:
        """Return the path that was requested on this machine, if any."""
        return store.get_output_path(store.get_data_directory(), job, self.name)

    def request_path(self, job: Job, path: Path) -> None:
        """Record `path` as the destination, in the default data directory."""
        store.record_output_path(store.get_data_directory(), job, path, self.name)

    def check_path(self, path: Path) -> None:
        """Raise SplatsmithError unless this output can be written to `path`."""
        if self.kind == "capture":
            from ..captures.colmap_writer import check_output_directory

            check_output_directory(path)
        elif self.kind == "file":
            formats.check_path_writable(path)
        else:
            formats.check_output_path(path)
            is_streamed = formats.detect_format(path).suffix == STREAMED_INDEX_FILENAME
            if self.kind == "streamed_splats" and not is_streamed:
                raise SplatsmithError(
                    f"Levels of detail can be written only as {STREAMED_INDEX_FILENAME}, "
                    f"not as {path.name}."
                )


SPLATS_OUTPUT = JobOutput("splats", RESULT_FILE_NAME)


@dataclass(frozen=True, eq=False)
class Delivery:
    path: Path
    transform: np.ndarray  # (4, 4), from the coordinates of the content to those of the file.
    warnings: Sequence[str] = ()


def _write_content(
    path: Path, content: Gaussians | bytes | OutputWriter, format_options: dict[str, Any]
) -> Sequence[str]:
    if isinstance(content, Gaussians):
        return formats.write_splats(path, content, **format_options)
    if not isinstance(content, bytes):
        return content(path)
    with open_atomic_writer(path) as file:
        file.write(content)
    return ()


def deliver_result(
    job_context: JobContext,
    output: JobOutput,
    content: Gaussians | bytes | OutputWriter | None = None,
    *,
    path: Path | None = None,
    **format_options: Any,
) -> Delivery:
    """Write one output of a job, and decide its path, axes, offset and warnings.

    Without `content`, the copy that is kept in the job directory is delivered again.
    `format_options` are passed to `formats.write_splats`.

    Path: `path`, else the one requested on this machine, else the default in the job directory.
    Axes: splats are rotated from `output.get_up_axis(job)` to the up axis of the file's format.
    Without such an axis they keep the job's coordinates. Offset: none is added.
    Warnings: all are returned, and those of an `OutputWriter` are also reported as notices.
    """
    job, transform = job_context.job, np.eye(4)
    default_path = output.get_default_path(job)
    path = path or output.get_requested_path(job)
    if output.is_kept_in_job and content is not None:
        _write_content(default_path, content, {})
    if output.is_kept_in_job and path is None:
        return Delivery(default_path, transform)
    path = path or default_path
    if content is None:
        is_splats = output.kind == "splats"
        content = formats.read_splats(default_path) if is_splats else default_path.read_bytes()
    if isinstance(content, Gaussians) and (up_axis := output.get_up_axis(job)):
        transform = axes.compute_axis_conversion(up_axis, formats.detect_format(path).up_axis)
        content = transform_gaussians(content, transform)
    warnings = _write_content(path, content, format_options)
    if callable(content):
        for warning in warnings:
            job_context.report_notice(warning)
    return Delivery(path, transform, warnings)
