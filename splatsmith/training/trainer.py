"""The training loop: densify, sparsify with GaussianSpa, fine-tune."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from ..core.cameras import Camera, View
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.settings import Settings
from ..raster import columns
from ..raster.devices import RasterDevice, select_device
from ..raster.model import StepParameters
from . import checkpoint, densification, gaussianspa, initialization, presets
from .appearance import ExposureModel
from .backdrop import detect_backdrop, select_subject_rows, select_surface_points
from .evaluation import compute_psnr
from .normalization import NormalizedSpace, compute_morton_order
from .schedule import TrainingSchedule

_METRIC_SMOOTHING_STEPS = 50  # Window of the moving average of the reported metrics.
_DIVERGENCE_CHECK_INTERVAL = 500  # Steps.
_SH_DECAY_INTERVAL = 100
_MAX_PARAMETER_MAGNITUDE = 1e6  # A larger parameter, in normalised space, has diverged.
_OOM_KEEP_FRACTION = 0.8  # Fraction of the splats retained after an out-of-memory error.
_MIN_SPLAT_COUNT = 1000
# Fraction of the steps that render over a random colour instead of black. Only the correct alpha
# matches over every colour: 1 for an opaque photo, and the image's alpha for a view that has one.
_RANDOM_BACKGROUND_SHARE = 0.5
_MIN_SCALE_PIXELS = 0.2
_MAX_WEIGHTING_PSNR = 45.0  # A higher PSNR does not raise the L2 weight further.
_SCORE_DECAY_EPOCHS = 0.5  # Epochs in which an importance score decays to 1/e.
# Identifiers of independent random number streams.
_INITIALIZATION_STREAM, _VIEW_ORDER_STREAM, _BACKGROUND_STREAM = range(3)
_SMOOTHED_METRIC_KEYS = ("smoothed_psnr", "smoothed_loss", "smoothed_gradient_norm")


class TrainingStatus(NamedTuple):
    """Progress of an optimiser. The field names are the keys of a job's progress events."""

    stage: str
    step: int
    steps: int
    fraction: float  # Of the estimated total time, which is not uniform over the steps.
    count: int  # type: ignore[assignment]  # Active splats; shadows tuple.count.
    psnr: float  # Moving average over the latest training views.
    loss: float
    gradient_norm: float


class SplatOptimizer(Protocol):
    """The interface that a job drives: call `run_step` until `is_done`."""

    device_name: str
    notices: list[str]  # Messages for the user; the caller removes those that it has reported.

    @property
    def is_done(self) -> bool: ...
    def run_step(self) -> None: ...
    def get_status(self) -> TrainingStatus: ...
    def get_gaussians(self) -> Gaussians: ...
    def finish_early(self) -> None: ...
    def get_state(self) -> dict[str, np.ndarray]: ...
    def restore_state(self, state: dict[str, np.ndarray]) -> None: ...


def get_view_cameras(views: Sequence[View]) -> list[Camera]:
    """Return the cameras of `views`, without loading the images of a lazy sequence."""
    return getattr(views, "cameras", None) or [view.camera for view in views]


class Trainer:
    """Optimises splats against views, following a `TrainingSchedule`.

    Random choices depend only on the seed and the step index, so a run that is restored from a
    checkpoint gives the same result as an uninterrupted one.
    """

    def __init__(
        self,
        settings: Settings,
        views: Sequence[View],
        initial_splats: Gaussians,
        space: NormalizedSpace,
        schedule: TrainingSchedule,
        device: RasterDevice,
        priority: np.ndarray | None = None,
        seed_points: np.ndarray | None = None,
    ) -> None:
        """Start from `initial_splats`, which are in `space`; `views` are in world space.

        `priority` (N,) multiplies each splat's importance score by 1 + priority. The normalised
        `seed_points` (M, 3) lie on surfaces, and default to the opaque `initial_splats`.
        """
        self.settings, self.schedule, self.device_name = settings, schedule, device.name
        self.notices = [device.notice] if device.notice else []
        self._views, self._space = views, space
        self._cameras = [space.normalize_camera(camera) for camera in get_view_cameras(views)]
        self._exposure = ExposureModel(self._cameras)
        if seed_points is None:
            seed_points = select_surface_points(initial_splats)
        self._backdrop = detect_backdrop(views, seed_points, space, schedule.final_count)
        if self._backdrop:
            self.schedule = schedule.reserve_splats(self._backdrop_count)
            self.notices.append(self._backdrop.format_notice())
            rows = select_subject_rows(initial_splats, self.schedule.final_count)
            initial_splats = initial_splats[rows]
            priority = None if priority is None else priority[rows]
        self._initial_count = len(initial_splats)
        self._initial_degree = min(initial_splats.sh_degree, settings.degree)
        order = compute_morton_order(initial_splats.means)
        self._model = device.model_class.create_from_gaussians(
            initial_splats.convert_to_sh_degree(self._initial_degree)[order]
        )
        if priority is not None:
            self._model.write_columns(columns.PRIORITY, priority[order, None])
        self._epoch_view_order = (-1, np.zeros(0, int))
        self._step_index = self._next_check_step = 0
        self._count_before_pruning = 0  # 0 until sparsification begins.
        self._smoothed_metrics = np.zeros(3)

    @classmethod
    def create_from_points(
        cls,
        settings: Settings,
        views: Sequence[View],
        points: np.ndarray,
        colors: np.ndarray,
        **schedule_overrides: float,
    ) -> "Trainer":
        """Start from world-space seed `points` (N, 3) with uint8 `colors` (N, 3).

        `schedule_overrides` replace fields of the preset's `TrainingSchedule`.
        """
        device = select_device(settings.device)
        rng = np.random.default_rng([settings.seed, _INITIALIZATION_STREAM])
        schedule = presets.create_training_schedule(settings, views, device.is_gpu).replace_fields(
            **schedule_overrides
        )
        means, colors = initialization.select_initial_points(
            views, points, colors, schedule.max_count, rng
        )
        space = NormalizedSpace.fit_to_cameras(get_view_cameras(views), means)
        initial_splats = initialization.initialize_gaussians(space.normalize_points(means), colors)
        return cls(
            settings,
            views,
            initial_splats,
            space,
            schedule,
            device,
            seed_points=space.normalize_points(points),
        )

    @classmethod
    def create_from_gaussians(
        cls, settings: Settings, views: Sequence[View], splats: Gaussians
    ) -> "Trainer":
        """Continue training the world-space `splats`."""
        device = select_device(settings.device)
        schedule = presets.create_training_schedule(settings, views, device.is_gpu, len(splats))
        space = NormalizedSpace.fit_to_cameras(get_view_cameras(views), splats.means)
        return cls(settings, views, space.normalize_gaussians(splats), space, schedule, device)

    @property
    def is_done(self) -> bool:
        return self._step_index >= self.schedule.step_count

    @property
    def _backdrop_count(self) -> int:
        return len(self._backdrop.splats) if self._backdrop else 0

    @property
    def _progress(self) -> float:
        return self._step_index / self.schedule.step_count

    @property
    def _is_pruning(self) -> bool:
        return (
            self._progress >= self.schedule.prune_from
            and self._model.count > self.schedule.final_count
        )

    def run_step(self) -> None:
        """Train on one view. If memory runs out, reduce the splat count instead."""
        previous_progress = self._progress
        try:
            self._train_on_next_view()
            self._step_index += 1
            self._decay_sh_rest()
            self._update_splat_set(previous_progress)
        except self._model.oom_error_type:
            self._reduce_splat_count()

    def _get_next_view_index(self) -> int:
        epoch, index_in_epoch = divmod(self._step_index, len(self._views))
        if self._epoch_view_order[0] != epoch:
            rng = np.random.default_rng([self.settings.seed, _VIEW_ORDER_STREAM, epoch])
            self._epoch_view_order = (epoch, rng.permutation(len(self._views)))
        return int(self._epoch_view_order[1][index_in_epoch])

    def _create_step_parameters(self, view_index: int, view: View) -> StepParameters:
        settings, schedule = self.settings, self.schedule
        lr_multiplier = settings.gentleness if self._is_pruning else 1.0
        step = schedule.create_step_parameters(
            self._progress,
            lr_multiplier,
            min(float(self._smoothed_metrics[0]), _MAX_WEIGHTING_PSNR),
        )
        color_weight = settings.colour_weight if self._progress >= schedule.prune_from else 1.0
        rng = np.random.default_rng([settings.seed, _BACKGROUND_STREAM, self._step_index])
        background = rng.random(3) * (rng.random() < _RANDOM_BACKGROUND_SHARE)
        return step._replace(
            background=self._backdrop.color if self._backdrop else tuple(background.tolist()),
            downscale_factor=min(step.downscale_factor, view.camera.width, view.camera.height),
            min_scale_ratio=_MIN_SCALE_PIXELS / float(view.camera.fx),
            exposure_gain=self._exposure.get_gain(view_index),
            l1_weight=step.l1_weight * color_weight,
            l2_weight=step.l2_weight * color_weight,
            record_gradient_history=settings.score == "gradient",
        )

    def _train_on_next_view(self) -> None:
        settings, index = self.settings, self._get_next_view_index()
        view = replace(self._views[index], camera=self._cameras[index])
        step = self._create_step_parameters(index, view)
        degree = self.schedule.get_sh_degree(self._progress)
        self._model.degree = min(settings.degree, max(self._initial_degree, degree))
        loss_metrics = self._model.train_step(view, step)
        if settings.exposure and self._progress > self.schedule.exposure_from:
            self._exposure.update_gain(index, loss_metrics)
            if (self._step_index + 1) % len(self._views) == 0:
                self._exposure.normalize_gains()
        loss = step.l1_weight * loss_metrics.l1_error + step.l2_weight * loss_metrics.l2_error
        loss += step.ssim_weight * (1 - loss_metrics.ssim)
        metrics = np.nan_to_num(
            [compute_psnr(loss_metrics.l2_error), loss, loss_metrics.gradient_norm]
        )
        self._smoothed_metrics += (metrics - self._smoothed_metrics) / min(
            self._step_index + 1, _METRIC_SMOOTHING_STEPS
        )

    def _decay_sh_rest(self) -> None:
        schedule, first_column = self.schedule, columns.SH + 3
        if (
            schedule.sh_rest_decay
            and self._step_index % _SH_DECAY_INTERVAL == 0
            and not self.is_done
        ):
            decay = (
                _SH_DECAY_INTERVAL * schedule.sh_rest_decay * schedule.get_lr_decay(self._progress)
            )
            self._model.write_columns(
                first_column,
                self._model.read_columns(first_column, columns.PARAMETER_COUNT - first_column)
                * (1 - decay),
            )

    def _update_splat_set(self, previous_progress: float) -> None:
        """Replace diverged splats, densify and prune, whichever is due after this step."""
        schedule, model, progress = self.schedule, self._model, self._progress
        if self._step_index >= self._next_check_step or self.is_done:
            self._next_check_step = self._step_index + _DIVERGENCE_CHECK_INTERVAL
            self._replace_diverged_splats()
        if previous_progress < schedule.densify_until and progress >= schedule.densify_until:
            densification.densify_to_count(model, schedule.max_count)
        elif (
            previous_progress < schedule.densify_until
            and self._step_index % schedule.densify_interval == 0
        ):
            densification.densify_splats(
                model, schedule.get_densification_target(progress, self._initial_count)
            )
        if not self._is_pruning:
            return
        self._count_before_pruning = self._count_before_pruning or model.count
        if progress >= schedule.prune_until:
            gaussianspa.prune_to_count(model, schedule.final_count, self.settings)
        elif self._step_index % schedule.prune_interval == 0:
            pruning_progress = schedule.get_pruning_progress(progress)
            target_count = gaussianspa.compute_splat_budget(
                self.settings.schedule,
                self._count_before_pruning,
                schedule.final_count,
                pruning_progress,
            )
            statistics_decay = math.exp(
                -schedule.prune_interval / (_SCORE_DECAY_EPOCHS * len(self._views))
            )
            gaussianspa.run_admm_round(
                model,
                target_count,
                self.settings,
                self._step_index // schedule.prune_interval,
                statistics_decay,
            )

    def _replace_diverged_splats(self) -> None:
        model = self._model
        is_valid = model.get_max_magnitudes() < _MAX_PARAMETER_MAGNITUDE
        if is_valid.all():
            return
        if not is_valid.any():
            raise SplatsmithError(
                f"Training diverged at step {self._step_index:,}: all {model.count:,} splats have "
                f"a NaN or a parameter above {_MAX_PARAMETER_MAGNITUDE:g}. Check the cameras, "
                "or train with another seed."
            )
        count = model.count
        model.gather_rows(np.flatnonzero(is_valid))
        self.notices.append(
            f"Replaced {count - model.count:,} splats that were NaN or had diverged."
        )
        densification.densify_to_count(model, count)

    def _reduce_splat_count(self) -> None:
        model, schedule = self._model, self.schedule
        count = int(model.count * _OOM_KEEP_FRACTION)
        if count < _MIN_SPLAT_COUNT:
            raise SplatsmithError(
                f"Out of memory on {self.device_name} at {model.count:,} splats with "
                f"max_size={self.settings.max_size}. Reduce max_size."
            )
        gaussianspa.prune_to_count(model, count, self.settings)
        self.schedule = schedule.replace_fields(
            max_count=count, final_count=min(schedule.final_count, count)
        )
        self._count_before_pruning = min(self._count_before_pruning, count)
        self.notices.append(
            f"Out of memory on {self.device_name}: continuing with at most {count:,} splats."
        )

    def get_status(self) -> TrainingStatus:
        if self._is_pruning:
            stage = "Pruning"
        else:
            stage = "Fine-tuning" if self._count_before_pruning else "Training"
        fraction = self.schedule.estimate_completed_fraction(self._progress, self._initial_count)
        metrics = self._smoothed_metrics.tolist()
        count = self._model.active_count + self._backdrop_count
        return TrainingStatus(
            stage, self._step_index, self.schedule.step_count, fraction, count, *metrics
        )

    def get_gaussians(self) -> Gaussians:
        """Return the active splats and the backdrop, in world space."""
        splats = self._model.get_gaussians()
        if self._backdrop:
            splats = self._backdrop.append_sphere(splats)
        return self._space.restore_world_gaussians(splats)

    def get_priorities(self) -> np.ndarray:
        """Return the priorities (N,) of the splats that `get_gaussians` returns."""
        priorities = self._model.read_column(columns.PRIORITY)[: self._model.active_count]
        return np.pad(priorities, (0, self._backdrop_count))

    def finish_early(self) -> None:
        """Shorten the schedule: stop densifying, prune the current splats, fine-tune briefly."""
        self.schedule = self.schedule.truncate_after_step(self._step_index, self._model.count)
        self._count_before_pruning = min(self._count_before_pruning, self._model.active_count)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return a checkpoint: a copy of all state that changes during training."""
        scalars = checkpoint.create_scalar_arrays(
            checkpoint_version=checkpoint.CHECKPOINT_VERSION,
            step_index=self._step_index,
            count_before_pruning=self._count_before_pruning,
            backdrop_count=self._backdrop_count,
            **dict(zip(_SMOOTHED_METRIC_KEYS, self._smoothed_metrics, strict=True)),
        )
        return {
            **scalars,
            **checkpoint.export_model(self._model),
            "schedule": self.schedule.convert_to_record(),
            "exposure_log_gains": self._exposure.log_gains.copy(),
        }

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        """Resume from the checkpoint `state` of a trainer that was created from the same inputs."""
        state = checkpoint.migrate_checkpoint(state)
        log_gains = state["exposure_log_gains"]
        if log_gains.shape != self._exposure.log_gains.shape:
            raise SplatsmithError(
                f"The checkpoint was made with {len(log_gains):,} photos, but "
                f"{len(self._views):,} can be read now. Restore the capture's original photos."
            )
        self._step_index, self._next_check_step = int(state["step_index"]), 0
        self._count_before_pruning = int(state["count_before_pruning"])
        # A version 1 checkpoint has not reserved the backdrop's splats yet.
        self.schedule = TrainingSchedule.create_from_record(state["schedule"]).reserve_splats(
            self._backdrop_count - int(state["backdrop_count"])
        )
        self._model = type(self._model)(
            len(state["means"]), int(state["sh_degree"]), self._model.antialiased
        )
        checkpoint.restore_model(state, self._model)
        self._exposure.log_gains = log_gains.copy()
        self._smoothed_metrics = np.array([state[key] for key in _SMOOTHED_METRIC_KEYS])
