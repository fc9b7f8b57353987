"""The training job: trains splats on a capture, and prunes them."""

import gc
import importlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from .. import captures, formats
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.settings import Settings
from ..jobs.context import JobContext
from ..jobs.directory import Job
from ..jobs.job_type import JobType
from ..jobs.outputs import SPLATS_OUTPUT, deliver_result
from ..jobs.serialization import OPTIONAL, Stored


@dataclass(frozen=True)
class CaptureRoot:
    """The Blender empty that is the parent of the capture's cameras, when the job was created."""

    name: str
    matrix: list[list[float]]  # (4, 4), object to world.


@dataclass(frozen=True)
class TrainJobSpec:
    settings: Settings = field(default_factory=Settings)
    # Link or copy the photos into the job directory, so that it can be moved.
    portable: bool = True
    # The capture is in Blender's world space, not in its own coordinates.
    in_world_space: Annotated[bool, Stored("in_world", optional=True)] = False
    capture_root: Annotated[CaptureRoot | None, Stored("root", optional=True)] = None


@dataclass(frozen=True)
class TrainJobResult:
    """The scores are those of `QualityScore`, and None if no photo was held out."""

    splat_count: Annotated[int, Stored("count")]
    device_name: Annotated[str, Stored("device")]
    held_out_count: Annotated[int, Stored("held_out", optional=True)] = 0
    psnr: Annotated[float | None, OPTIONAL] = None
    ssim: Annotated[float | None, OPTIONAL] = None
    psnr_over_black: Annotated[float | None, OPTIONAL] = None
    psnr_over_white: Annotated[float | None, OPTIONAL] = None

    def format_message(self) -> str:
        message = f"Trained {self.splat_count:,} splats on {self.device_name}."
        if self.held_out_count:
            message += (
                f" Held-out PSNR {self.psnr:.2f} dB, SSIM {self.ssim:.3f},"
                f" on {self.held_out_count:,} of the photos."
            )
        return message


@dataclass(frozen=True)
class TrainJobInputs:
    capture: captures.Capture
    initial_splats: Gaussians | None = None  # Replace the capture's seed points.

    def validate_spec(self, spec: TrainJobSpec) -> None:
        """Reject a `holdout` that leaves no training photo, before a job is created."""
        self.capture.split_train_test(spec.settings.holdout)

    def save_to_job(self, job: Job) -> None:
        captures.save_capture(self.capture, job.capture_directory)
        if self.initial_splats is not None:
            formats.write_splats(job.initial_splats_path, self.initial_splats)


def _warm_up_trainer(settings: Settings) -> None:
    """Import the trainer while other threads decode the photos, which releases the GIL."""
    from ..raster.devices import select_device

    gc.disable()  # Imports allocate many objects and produce no garbage.
    with suppress(Exception):  # The main thread raises the same error, and reports it.
        select_device(settings.device)
        importlib.import_module("..training.trainer", __package__)
    gc.freeze()
    gc.enable()


def _train_splats(
    job_context: JobContext, settings: Settings, capture: captures.Capture
) -> Gaussians:
    from .photos import read_views
    from .training_loop import prepare_device, run_training_loop

    prepare_device(job_context, settings.device)
    warm_up_thread = threading.Thread(target=_warm_up_trainer, args=[settings], daemon=True)
    warm_up_thread.start()
    training_photos, _ = capture.split_train_test(settings.holdout)
    views = read_views(job_context, "Reading photos", training_photos, settings.max_size)
    job_context.report_progress("Preparing")
    warm_up_thread.join()
    from ..training.trainer import Trainer

    if (splats_path := job_context.job.initial_splats_path).exists():
        trainer = Trainer.create_from_gaussians(settings, views, formats.read_splats(splats_path))
    else:
        trainer = Trainer.create_from_points(settings, views, capture.points, capture.colors)
    run_training_loop(job_context, trainer)
    return trainer.get_gaussians()


def _add_held_out_scores(
    job_context: JobContext,
    result: TrainJobResult,
    photos: Sequence[captures.Photo],
    output_path: Path,
    device: str,
) -> TrainJobResult:
    """Score the written file, not the splats in memory, because its format may quantize them."""
    from ..training.evaluation import evaluate_gaussians
    from .photos import read_views

    try:
        views = read_views(job_context, "Scoring", photos, None)
    except SplatsmithError as error:
        job_context.report_notice(f"The result has no score. {error}")
        return result
    score = evaluate_gaussians(formats.read_splats(output_path), views, device)
    return replace(result, held_out_count=len(views), **score._asdict())


def run_job(job_context: JobContext, spec: TrainJobSpec) -> TrainJobResult:
    from ..raster.devices import select_device
    from .photos import keep_photos_in_job

    job, settings = job_context.job, spec.settings
    job_context.report_progress("Reading photos")
    capture = captures.load_capture(job.capture_directory)
    with keep_photos_in_job(job_context, capture, portable=spec.portable):
        if job.result_path.exists():  # A previous run was stopped after its last step.
            splats = formats.read_splats(job.result_path)
            delivery = deliver_result(job_context, SPLATS_OUTPUT)
        else:
            splats = _train_splats(job_context, settings, capture)
            delivery = deliver_result(job_context, SPLATS_OUTPUT, splats)
        result = TrainJobResult(len(splats), select_device(settings.device).name)
        if held_out_photos := capture.split_train_test(settings.holdout)[1]:
            result = _add_held_out_scores(
                job_context, result, held_out_photos, delivery.path, settings.device
            )
    return result


JOB_TYPE = JobType(
    "train", TrainJobSpec, TrainJobResult, run_job, (SPLATS_OUTPUT,), TrainJobResult.format_message
)
