"""The streaming job: prunes splats to levels of detail, and writes them as a Streamed SOG."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from .. import formats
from ..core.gaussians import Gaussians
from ..core.settings import Settings
from ..formats.format_registry import STREAMED_INDEX_FILENAME
from ..jobs.context import JobContext
from ..jobs.directory import Job
from ..jobs.job_type import JobType
from ..jobs.outputs import JobOutput, deliver_result
from ..jobs.serialization import Stored

MAX_LEVELS = 10
_DEFAULT_LEVEL_COUNT = 4
_MAX_COARSEST_LEVEL_SPLATS = 400_000  # A phone can render all of the coarsest level.

STREAMED_OUTPUT = JobOutput("streamed_splats", f"streamed/{STREAMED_INDEX_FILENAME}")


@dataclass(frozen=True)
class StreamJobSpec:
    level_count: Annotated[int, Stored("levels")]  # 0 is automatic.
    up_vector: Annotated[list[float], Stored("up")]  # (3,), in the coordinates of the output.
    settings: Settings = field(default_factory=Settings)
    portable: bool = True  # Always true in effect, because the job reads no photos.


@dataclass(frozen=True)
class StreamJobResult:
    splat_counts: Annotated[list[int], Stored("counts")]  # Of each level, finest first.
    output_path: Annotated[Path, Stored("output")]

    def format_message(self) -> str:
        counts = " / ".join(f"{count:,}" for count in self.splat_counts)
        return f"Wrote levels of {counts} splats to {self.output_path}."


def compute_lod_counts(splat_count: int, level_count: int = 0) -> list[int]:
    """Return the splat count of each level, finest first, halving. `level_count` 0 is automatic."""
    level_count = level_count or max(
        _DEFAULT_LEVEL_COUNT,
        1 + math.ceil(math.log2(max(splat_count, 1) / _MAX_COARSEST_LEVEL_SPLATS)),
    )
    return [splat_count >> level for level in range(level_count) if splat_count >> level]


def save_inputs(job: Job, splats: Gaussians) -> None:
    """Store the finest level. `splats` are in the coordinates of the output."""
    formats.write_splats(job.initial_splats_path, splats)


def _build_coarser_levels(
    job_context: JobContext, spec: StreamJobSpec, splats: Gaussians, splat_counts: list[int]
) -> list[Gaussians]:
    from ..pruning.distillation import create_teacher_views
    from ..pruning.lod import LodBuilder
    from ..raster.devices import select_device
    from .training_loop import prepare_device, run_training_loop

    prepare_device(job_context, spec.settings.device)
    device = select_device(spec.settings.device)
    job_context.report_progress("Placing views")
    # Coarse levels are viewed from a distance, so the coarsest level's image size serves for all.
    views = create_teacher_views(
        splats, device.model_class, "auto", splat_counts[-1], spec.settings, spec.up_vector
    )
    builder = LodBuilder(spec.settings, views, splats, splat_counts, device)
    run_training_loop(job_context, builder)
    return builder.completed_levels


def run_job(job_context: JobContext, spec: StreamJobSpec) -> StreamJobResult:
    job_context.report_progress("Preparing")
    splats = formats.read_splats(job_context.job.initial_splats_path)
    counts = compute_lod_counts(len(splats), spec.level_count)[1:]
    coarser_levels = _build_coarser_levels(job_context, spec, splats, counts) if counts else []
    delivery = deliver_result(
        job_context,
        STREAMED_OUTPUT,
        splats,
        coarser_levels=coarser_levels,
        progress=lambda fraction: job_context.report_progress("Writing", fraction),
    )
    return StreamJobResult([len(level) for level in (splats, *coarser_levels)], delivery.path)


JOB_TYPE = JobType("stream", StreamJobSpec, StreamJobResult, run_job, (STREAMED_OUTPUT,))
