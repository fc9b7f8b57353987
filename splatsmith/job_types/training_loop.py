"""Runs an optimiser within a job: progress, checkpoints, previews and Finish Now."""

import time
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from ..install import gsplat_kernels
from ..jobs import arrays
from ..jobs.context import DEFAULT_TIMEOUT_SECONDS, JobContext, JobStopped

if TYPE_CHECKING:
    from ..training.trainer import SplatOptimizer

CHECKPOINT_INTERVAL_SECONDS = 20.0  # Longer if checkpoints exceed their time fraction.
STEP_TIMEOUT_SECONDS = 300.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.04
_MAX_PREVIEW_TIME_FRACTION = 0.015
_FIRST_PREVIEW_DELAY_SECONDS = 1.0  # Earlier previews show no structure.
_FINISHING_KEY = "job_finishing"


class _TrainingLoop:
    def __init__(self, job_context: JobContext, trainer: "SplatOptimizer") -> None:
        self.job_context, self.job, self.trainer = job_context, job_context.job, trainer
        self.is_finishing = False
        self.next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
        self.next_preview_time = time.monotonic() + _FIRST_PREVIEW_DELAY_SECONDS

    def restore_checkpoint(self) -> None:
        if self.job.checkpoint_path.exists():
            state = arrays.load_arrays(self.job.checkpoint_path)
            self.is_finishing = bool(state.pop(_FINISHING_KEY, False))
            self.trainer.restore_state(state)

    def save_checkpoint(self) -> None:
        start = time.monotonic()
        state = {**self.trainer.get_state(), _FINISHING_KEY: self.is_finishing}
        arrays.save_arrays(self.job.checkpoint_path, state, durable=True)
        self.job_context.acknowledge_request("checkpoint")
        cost = time.monotonic() - start
        self.next_checkpoint_time = start + max(
            CHECKPOINT_INTERVAL_SECONDS, cost / _MAX_CHECKPOINT_TIME_FRACTION
        )

    def save_preview(self) -> None:
        start = time.monotonic()
        # Windows refuses to replace a file while it is being read; the next preview will do.
        with suppress(PermissionError):
            arrays.save_preview(self.job.preview_path, self.trainer.get_gaussians())
            self.job_context.acknowledge_request("preview")
        self.next_preview_time = start + (time.monotonic() - start) / _MAX_PREVIEW_TIME_FRACTION

    def report_progress(self) -> None:
        while self.trainer.notices:
            self.job_context.report_notice(self.trainer.notices.pop(0))
        try:
            metrics = self.trainer.get_status()._asdict()
            self.job_context.report_progress(
                **metrics, device=self.trainer.device_name, finishing=self.is_finishing
            )
        except JobStopped:
            self.save_checkpoint()
            raise

    def handle_requests(self) -> None:
        requests, now = self.job_context.pending_requests, time.monotonic()
        if "finish" in requests and not self.is_finishing:
            self.is_finishing = True
            self.trainer.finish_early()
            self.job_context.reset_time_estimate()
        if "checkpoint" in requests or now >= self.next_checkpoint_time:
            self.save_checkpoint()
        if "preview" in requests and now >= self.next_preview_time:
            self.save_preview()


def _report_jit_compilation(job_context: JobContext) -> AbstractContextManager[object]:
    """Report Numba's compilation as a stage: it takes a minute, and must not look like a hang."""
    from numba.core import event

    class CompilationListener(event.Listener):
        has_reported = False

        def on_start(self, _: object) -> None:
            if not self.has_reported:
                self.has_reported = True
                job_context.emit_event("progress", stage="Compiling, this once", fraction=None)

        def on_end(self, _: object) -> None:
            pass

    return event.install_listener("numba:compile", CompilationListener())


def prepare_device(job_context: JobContext, device: str) -> None:
    """If `device` is "gsplat", build its kernels now and report the progress of the build."""
    if device == "gsplat":
        with suppress(ImportError):  # `select_device` reports the missing package.
            import torch

            if torch.cuda.is_available():
                gsplat_kernels.load_kernels(
                    lambda done: job_context.report_progress("Building gsplat's kernels", done)
                )


def run_training_loop(job_context: JobContext, trainer: "SplatOptimizer") -> None:
    """Step a new trainer until it is done, starting from the job's checkpoint if there is one."""
    loop = _TrainingLoop(job_context, trainer)
    loop.restore_checkpoint()
    if trainer.is_done:
        return
    with _report_jit_compilation(job_context):
        trainer.run_step()
    job_context.timeout_seconds, job_context.writes_checkpoints = STEP_TIMEOUT_SECONDS, True
    job_context.reset_time_estimate()
    try:
        loop.report_progress()
        loop.handle_requests()
        while not trainer.is_done:
            trainer.run_step()
            if job_context.is_report_due():
                loop.report_progress()
                loop.handle_requests()
        loop.report_progress()
    finally:
        job_context.timeout_seconds, job_context.writes_checkpoints = DEFAULT_TIMEOUT_SECONDS, False
