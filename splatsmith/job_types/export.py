"""The export job: writes a scene's cameras, images and points as a COLMAP capture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from .. import captures
from ..jobs.context import JobContext
from ..jobs.job_type import JobType
from ..jobs.outputs import JobOutput, deliver_result
from ..jobs.serialization import Stored

CAPTURE_OUTPUT = JobOutput("capture", "export")


@dataclass(frozen=True)
class ExportJobSpec:
    """Has no parameters. The input is the capture that is saved in `Job.capture_directory`."""


@dataclass(frozen=True)
class ExportJobResult:
    image_count: Annotated[int, Stored("images")]
    point_count: Annotated[int, Stored("points")]
    output_directory: Annotated[Path, Stored("folder")]

    def format_message(self) -> str:
        return (
            f"Exported {self.image_count:,} images and {self.point_count:,} points "
            f"to {self.output_directory}."
        )


def deliver_capture(
    job_context: JobContext, capture: captures.Capture, *, skip_conversion: bool = False
) -> ExportJobResult:
    """Export `capture` as the job's output. `skip_conversion` is passed to `export_capture`."""
    from ..captures.export import export_capture

    written = capture

    def report_progress(done_count: int, total_count: int) -> None:
        job_context.report_progress("Exporting", done_count / total_count)

    def write_capture(output_directory: Path) -> Sequence[str]:
        nonlocal written
        written = export_capture(capture, output_directory, report_progress, skip_conversion)
        return (*capture.notices, *written.notices)

    delivery = deliver_result(job_context, CAPTURE_OUTPUT, write_capture)
    return ExportJobResult(len(written.photos), len(written.points), delivery.path)


def run_job(job_context: JobContext, spec: ExportJobSpec) -> ExportJobResult:
    return deliver_capture(job_context, captures.load_capture(job_context.job.capture_directory))


JOB_TYPE = JobType("export", ExportJobSpec, ExportJobResult, run_job, (CAPTURE_OUTPUT,))
