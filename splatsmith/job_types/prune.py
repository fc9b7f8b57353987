"""The pruning job: reduces splats to a budget, and reports their quality before and after."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from .. import captures, formats
from ..core import axes
from ..core.cameras import Camera
from ..core.gaussians import Gaussians
from ..core.goal import PruningGoal
from ..core.settings import Settings
from ..core.transforms import transform_gaussians
from ..jobs import arrays
from ..jobs.context import JobContext
from ..jobs.directory import RESULT_FILE_NAME, Job
from ..jobs.job_type import JobType
from ..jobs.outputs import JobOutput, deliver_result
from ..jobs.serialization import OPTIONAL, Stored
from ..jobs.status import read_events

if TYPE_CHECKING:
    from ..pruning.distillation import DistillationViews
    from ..raster.devices import RasterDevice

# "auto", "around" or "inside" to sample views; cameras to render the teacher from; or photos.
ViewSource = str | Sequence[Camera] | captures.Capture

_HOLDOUT_INTERVAL = 8
_INPUT_ARRAYS_FILE_NAME = "order.npz"
_VIEW_SOURCE_LABELS = {
    "photos": "held-out photos",
    "around": "new views around the splats",
    "inside": "new views inside the scene",
    "shot": "new views along the shot",
}


@dataclass(frozen=True)
class PruneJobSpec:
    goal: Annotated[PruningGoal, Stored(positional=True)]
    settings: Settings = field(default_factory=Settings)
    # Link or copy the photos into the job directory, so that it can be moved.
    portable: bool = True
    # (3,), in the coordinates of the input splats. Defaults to +Z.
    up_vector: Annotated[list[float] | None, Stored("up", optional=True)] = None
    # (4, 4), from the coordinates of the input splats to those of the result.
    result_transform: Annotated[list[list[float]] | None, Stored("turn", optional=True)] = None
    # The size of the input file, for the report. Defaults to the size as a PLY.
    input_bytes: Annotated[int | None, Stored("bytes", optional=True)] = None
    # (4, 4), the world matrix of the Blender object, which is baked into the input splats.
    world_matrix: Annotated[list[list[float]] | None, Stored("world", optional=True)] = None
    # The crop modifiers of that object which were applied to the input splats.
    applied_crop_names: Annotated[list[str] | None, Stored("crops", optional=True)] = None

    @property
    def result_up_axis(self) -> str | None:
        """The up axis of the result, or None if it stays in the coordinates of the input."""
        if self.result_transform is None:
            return None
        rotation = np.array(self.result_transform)[:3, :3]
        return axes.find_nearest_up_axis(rotation @ (self.up_vector or (0, 0, 1)))


@dataclass(frozen=True)
class SplatSetMetrics:
    """The scores are those of `QualityScore`, and None for splats that are their own reference."""

    splat_count: Annotated[int, Stored("count")]
    size_bytes: Annotated[int, Stored("bytes")]
    psnr: Annotated[float | None, OPTIONAL] = None
    ssim: Annotated[float | None, OPTIONAL] = None
    psnr_over_black: Annotated[float | None, OPTIONAL] = None
    psnr_over_white: Annotated[float | None, OPTIONAL] = None

    def format_column(self) -> list[str]:
        scores = ["exact", "exact"]
        if self.psnr is not None:
            scores = [f"{self.psnr:.2f} dB", f"{self.ssim:.4f}"]
        return [f"{self.splat_count:,}", formats.format_file_size(self.size_bytes), *scores]


@dataclass(frozen=True)
class PruneJobResult:
    before: SplatSetMetrics
    after: SplatSetMetrics
    view_source: Annotated[str, Stored("source")]  # "photos", "around", "inside" or "shot".
    held_out_count: Annotated[int, Stored("held_out")]
    splat_count: Annotated[int, Stored("count")]
    device_name: Annotated[str, Stored("device")]

    def format_table(self) -> list[tuple[str, str, str]]:
        """Return a header row, then a (label, before, after) row for each metric."""
        labels = ("Splats", "Size", "PSNR", "SSIM")
        rows = zip(labels, self.before.format_column(), self.after.format_column(), strict=True)
        return [("", "Before", "After"), *rows]

    def describe_evaluation_views(self) -> str:
        reference = "" if self.view_source == "photos" else ", against the original"
        label = _VIEW_SOURCE_LABELS[self.view_source]
        return f"Judged on {self.held_out_count:,} {label}{reference}."


@dataclass(frozen=True)
class PruneJobInputs:
    """The splats and the cameras share one coordinate space."""

    splats: Gaussians
    protected_mask: np.ndarray  # (N,) bool
    views: ViewSource

    def validate_spec(self, spec: PruneJobSpec) -> None:
        """Reject a budget of zero or of more than the splat count, before a job is created."""
        spec.goal.compute_target_count(int(self.splats.compute_finite_mask().sum()))

    def save_to_job(self, job: Job) -> None:
        finite_mask = self.splats.compute_finite_mask()
        formats.write_splats(job.initial_splats_path, self.splats[finite_mask])
        stored: dict[str, Any] = {"protected": self.protected_mask[finite_mask]}
        if isinstance(self.views, captures.Capture):
            captures.save_capture(self.views, job.capture_directory)
        elif isinstance(self.views, str):
            stored["place"] = self.views
        else:
            stored["poses"] = [camera.world_to_camera for camera in self.views]
            stored["lenses"] = [(c.fx, c.fy, c.cx, c.cy) for c in self.views]
            stored["sizes"] = [(camera.width, camera.height) for camera in self.views]
        arrays.save_arrays(job.directory / _INPUT_ARRAYS_FILE_NAME, stored)

    @classmethod
    def load_from_job(cls, job: Job) -> "PruneJobInputs":
        stored = arrays.load_arrays(job.directory / _INPUT_ARRAYS_FILE_NAME)
        views: ViewSource
        if "place" in stored:
            views = str(stored["place"])
        elif "poses" in stored:
            rows = zip(
                stored["poses"], stored["lenses"].tolist(), stored["sizes"].tolist(), strict=True
            )
            views = [Camera(pose, *intrinsics, *size) for pose, intrinsics, size in rows]
        else:
            views = captures.load_capture(job.capture_directory)
        return cls(formats.read_splats(job.initial_splats_path), stored["protected"], views)


def _get_result_up_axis(job: Job) -> str | None:
    return JOB_TYPE.read_spec(job).result_up_axis


SPLATS_OUTPUT = JobOutput("splats", RESULT_FILE_NAME, get_up_axis=_get_result_up_axis)
REPORT_OUTPUT = JobOutput("file", "report.png", name="report")


def _create_distillation_views(
    job_context: JobContext, spec: PruneJobSpec, inputs: PruneJobInputs, device: "RasterDevice"
) -> "DistillationViews":
    from ..pruning import distillation
    from .photos import read_views

    splats, settings = inputs.splats, spec.settings
    if isinstance(inputs.views, captures.Capture):
        training_photos, held_out_photos = inputs.views.split_train_test(_HOLDOUT_INTERVAL)
        return distillation.create_photo_views(
            splats,
            read_views(job_context, "Reading photos", training_photos, settings.max_size),
            read_views(job_context, "Reading photos", held_out_photos, None),
        )
    job_context.report_progress("Placing views")
    final_count = spec.goal.compute_target_count(len(splats)) or len(splats) // 5
    return distillation.create_teacher_views(
        splats, device.model_class, inputs.views, final_count, settings, spec.up_vector or (0, 0, 1)
    )


def _draw_report_png(
    job: Job,
    views: "DistillationViews",
    splats_by_label: dict[str, Gaussians],
    view_psnrs: np.ndarray,
    device: "RasterDevice",
) -> bytes:
    """Compare the median held-out view over the background with the lower mean PSNR.

    `view_psnrs` (views, backgrounds) are those of the pruned splats.
    """
    from ..pruning import report
    from ..training.evaluation import BACKGROUNDS

    background_index = int(view_psnrs.mean(axis=0).argmin())
    view_index = int(np.argsort(view_psnrs[:, background_index])[len(view_psnrs) // 2])
    image_before, image_after = (
        views.render_held_out(splats, view_index, BACKGROUNDS[background_index], device)
        for splats in splats_by_label.values()
    )
    captions = [f"{label}: {len(splats):,} splats" for label, splats in splats_by_label.items()]
    events = [event for event in read_events(job) if event.get("psnr")]
    png = io.BytesIO()
    report.draw_report(image_before, image_after, captions, events).save(
        png, "PNG", compress_level=1
    )
    return png.getvalue()


def _prune_splats(
    job_context: JobContext, spec: PruneJobSpec, inputs: PruneJobInputs
) -> PruneJobResult:
    from ..pruning.pruner import create_pruner
    from ..raster.devices import select_device
    from ..training.evaluation import QualityScore
    from .training_loop import prepare_device, run_training_loop

    job, settings, original = job_context.job, spec.settings, inputs.splats
    prepare_device(job_context, settings.device)
    device = select_device(settings.device)
    views = _create_distillation_views(job_context, spec, inputs, device)
    pruner = create_pruner(settings, views, original, spec.goal, device, inputs.protected_mask)
    run_training_loop(job_context, pruner)

    job_context.report_progress("Scoring")
    result_transform = np.array(spec.result_transform or np.eye(4))
    pruned = transform_gaussians(pruner.get_gaussians(), result_transform)
    delivery = deliver_result(job_context, SPLATS_OUTPUT, pruned)
    # Score the written file, not the splats in memory, because its format may quantize them.
    file_to_input = np.linalg.inv(delivery.transform @ result_transform)
    written = transform_gaussians(formats.read_splats(delivery.path), file_to_input)
    view_scores = views.evaluate_held_out(written, device)
    scores_after = QualityScore.create_from_view_scores(view_scores)._asdict()
    scores_before = {}
    if views.uses_photos:
        original_scores = views.evaluate_held_out(original, device)
        scores_before = QualityScore.create_from_view_scores(original_scores)._asdict()
    splats_by_label = {"Before": original, "After": written}
    png = _draw_report_png(job, views, splats_by_label, view_scores[..., 0], device)
    deliver_result(job_context, REPORT_OUTPUT, png)

    input_bytes = spec.input_bytes or job.initial_splats_path.stat().st_size
    return PruneJobResult(
        SplatSetMetrics(len(original), input_bytes, **scores_before),
        SplatSetMetrics(len(written), formats.measure_file_size(delivery.path), **scores_after),
        views.source,
        len(views.held_out_views),
        len(pruned),
        device.name,
    )


def run_job(job_context: JobContext, spec: PruneJobSpec) -> PruneJobResult:
    from .photos import keep_photos_in_job

    job_context.report_progress("Preparing")
    inputs = PruneJobInputs.load_from_job(job_context.job)
    if not isinstance(inputs.views, captures.Capture):
        return _prune_splats(job_context, spec, inputs)
    with keep_photos_in_job(job_context, inputs.views, portable=spec.portable):
        return _prune_splats(job_context, spec, inputs)


JOB_TYPE: JobType[PruneJobSpec, PruneJobResult] = JobType(
    "prune", PruneJobSpec, PruneJobResult, run_job, (SPLATS_OUTPUT, REPORT_OUTPUT)
)
