"""The solving job: structure from motion on photos or videos, written as a capture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..captures import solve
from ..core.errors import SplatsmithError
from ..jobs.context import JobContext
from ..jobs.job_type import JobType
from ..jobs.outputs import JobOutput, deliver_result
from ..jobs.serialization import Stored

_SFM_TIMEOUT_SECONDS = 12 * 3600.0  # Applies from feature extraction on.

CAPTURE_OUTPUT = JobOutput("capture", "solved")


@dataclass(frozen=True)
class SolveJobSpec:
    input_files: Annotated[list[Path], Stored("inputs")]  # Absolute paths of photos and videos.
    max_frame_count: Annotated[int, Stored("frames")] = solve.DEFAULT_FRAME_COUNT
    # Blender starts a training job when it has imported the capture.
    train_after_solve: Annotated[bool, Stored("train", optional=True)] = False

    @classmethod
    def create_from_paths(
        cls, input_paths: Sequence[Path], max_frame_count: int, *, train_after_solve: bool = False
    ) -> "SolveJobSpec":
        """Validate the user's arguments, and expand directories to the files in them."""
        if not solve.MIN_IMAGES <= max_frame_count <= solve.MAX_IMAGES:
            raise SplatsmithError(
                f"Frames must be from {solve.MIN_IMAGES} to {solve.MAX_IMAGES:,}, "
                f"not {max_frame_count:,}."
            )
        return cls(solve.list_input_files(input_paths), max_frame_count, train_after_solve)


@dataclass(frozen=True)
class SolveJobResult:
    registered_count: Annotated[int, Stored("placed")]
    image_count: Annotated[int, Stored("images")]
    output_directory: Annotated[Path, Stored("folder")]

    def format_message(self) -> str:
        return f"Placed {self.registered_count:,} of {self.image_count:,} images."


def run_job(job_context: JobContext, spec: SolveJobSpec) -> SolveJobResult:
    try:
        from ..captures.solve.pipeline import solve_cameras
        from ..captures.solve.sfm_solver import FEATURE_EXTRACTION_STAGE
    except ModuleNotFoundError as error:
        raise SplatsmithError(
            f"Solving needs the package {error.name}. "
            "Repair the trainer, or install the extra [solve] into this Python."
        ) from None
    registered_count = image_count = 0

    def report_progress(stage: str, fraction: float | None) -> None:
        if stage == FEATURE_EXTRACTION_STAGE:
            job_context.timeout_seconds = _SFM_TIMEOUT_SECONDS
        job_context.report_progress(stage, fraction)

    def write_capture(output_directory: Path) -> Sequence[str]:
        nonlocal registered_count, image_count
        registered_count, image_count = solve_cameras(
            spec.input_files,
            output_directory,
            job_context.job.directory / "work",
            spec.max_frame_count,
            report_progress,
            job_context.report_notice,  # Reported at once, because they may explain a failure.
        )
        return ()

    delivery = deliver_result(job_context, CAPTURE_OUTPUT, write_capture)
    return SolveJobResult(registered_count, image_count, delivery.path)


JOB_TYPE = JobType("solve", SolveJobSpec, SolveJobResult, run_job, (CAPTURE_OUTPUT,))
