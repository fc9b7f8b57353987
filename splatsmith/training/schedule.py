"""The training schedule. `progress` and the *_from and *_until fields are fractions of the run."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..core.harmonics import MAX_DEGREE
from ..raster.model import StepParameters

LONG_RUN_STEP_COUNT = 14_000  # Longer runs end with lower learning rates and higher Adam betas.
_FINAL_LR_FACTORS = (0.06, 0.025)  # Learning rate decay at the end of a short and of a long run.
_LATE_ADAM_BETAS = (0.88, 0.995)
# Maximum decrease, in one ADMM round, of the opacity logit of a splat outside the budget.
_LOGIT_DECAY_PER_ROUND = 8.0
_EARLY_FINISH_STEP_COUNT = 300
# The budget is final this many rounds before the deletion, so that the last splats can fade out.
_FINAL_BUDGET_ROUND_COUNT = 2


@dataclass(frozen=True)
class TrainingSchedule:
    step_count: int
    max_count: int  # Splat count at the end of densification.
    final_count: int  # Splat count at the end of the run.
    lr_scale: float  # Multiplies every learning rate except sh_rest_rate.
    downscale_factor: int = 1  # Initial downscale factor of the training images.
    full_resolution_from: float = 0.33
    full_degree_from: float = 0.2
    exposure_from: float = 0.05
    densify_until: float = 0.3
    prune_from: float = 0.38
    prune_until: float = 0.76
    lr_decay_from: float = 0.75
    densify_interval: int = 100  # Steps.
    prune_interval: int = 50
    # Its optimum, unlike the other rates', is independent of run length.
    sh_rest_rate: float = 0.003
    sh_rest_decay: float = 0.0  # Weight decay per step of the SH coefficients above degree 0.
    # loss = 0.8·L1 + ssim_weight·(1 − SSIM) + l2_weight·L2 / RMSE. Dividing by the run's current
    # RMSE gives the L2 term the same influence on every scene.
    ssim_weight: float = 0.2
    l2_weight: float = 0.15
    final_l2_weight: float = 0.6

    def replace_fields(self, **overrides: Any) -> "TrainingSchedule":
        return replace(self, **overrides)

    def reserve_splats(self, splat_count: int) -> "TrainingSchedule":
        """Return a schedule whose counts leave `splat_count` splats for the backdrop."""
        return self.replace_fields(
            max_count=max(1, self.max_count - splat_count),
            final_count=max(1, self.final_count - splat_count),
        )

    def convert_to_record(self) -> np.ndarray:
        """Return a 0-dimensional structured array of the fields, for a checkpoint."""
        values = asdict(self)
        return np.array(
            tuple(values.values()), [(name, type(value)) for name, value in values.items()]
        )

    @classmethod
    def create_from_record(cls, record: np.ndarray) -> "TrainingSchedule":
        return cls(**{name: record[name].item() for name in record.dtype.names or ()})

    def truncate_after_step(self, step: int, splat_count: int) -> "TrainingSchedule":
        """Return a schedule that ends soon after `step`, with at most `splat_count` splats."""
        step_count = step + _EARLY_FINISH_STEP_COUNT
        if step_count >= self.step_count:
            return self
        progress = step / step_count
        return self.replace_fields(
            step_count=step_count,
            final_count=min(self.final_count, splat_count),
            downscale_factor=1,
            densify_until=0.0,
            prune_from=progress,
            prune_until=(progress + 1) / 2,
            lr_decay_from=(progress + 1) / 2,
            prune_interval=min(self.prune_interval, _EARLY_FINISH_STEP_COUNT // 20),
        )

    def get_sh_degree(self, progress: float) -> int:
        return int(MAX_DEGREE * progress / self.full_degree_from)

    def _get_downscale_factor(self, progress: float) -> int:
        exponent = max(0, 1 - progress / self.full_resolution_from)
        return math.ceil(math.pow(self.downscale_factor, exponent))

    def get_densification_target(self, progress: float, initial_count: int) -> int:
        """Return the splat count at `progress`, which rises linearly to `max_count`."""
        fraction = min(1, progress / self.densify_until) if self.densify_until else 1
        return min(
            self.max_count, round(initial_count + (self.max_count - initial_count) * fraction)
        )

    def get_pruning_progress(self, progress: float) -> float:
        """Return the completed fraction of the budget's decay, from 0 to 1."""
        lead_fraction = _FINAL_BUDGET_ROUND_COUNT * self.prune_interval / self.step_count
        return min(
            1,
            max(
                0,
                (progress + lead_fraction - self.prune_from) / (self.prune_until - self.prune_from),
            ),
        )

    def estimate_completed_fraction(self, progress: float, initial_count: int) -> float:
        """Estimate the elapsed fraction of the run time from each step's pixel and splat counts."""

        def estimate_step_cost(time: float) -> float:
            kept_fraction = (self.final_count / self.max_count) ** self.get_pruning_progress(time)
            count = self.get_densification_target(time, initial_count) * kept_fraction
            return float((0.4 + 0.6 / self._get_downscale_factor(time) ** 2) * count**0.6)

        times = np.linspace(0, 1, 41)
        cumulative_costs = np.cumsum([0, *map(estimate_step_cost, (times[:-1] + times[1:]) / 2)])
        return float(np.interp(progress, times, cumulative_costs / cumulative_costs[-1]))

    @property
    def long_run_weight(self) -> float:
        """0 up to LONG_RUN_STEP_COUNT steps, rising linearly to 1 at 2.5 times that."""
        return min(1, max(0, (self.step_count / LONG_RUN_STEP_COUNT - 1) / 1.5))

    def get_lr_decay(self, progress: float) -> float:
        """Return the learning rate factor, which decays exponentially from `lr_decay_from` on."""
        final_factor = _FINAL_LR_FACTORS[0] + self.long_run_weight * (
            _FINAL_LR_FACTORS[1] - _FINAL_LR_FACTORS[0]
        )
        return float(
            final_factor ** max(0, (progress - self.lr_decay_from) / (1 - self.lr_decay_from))
        )

    def create_step_parameters(
        self, progress: float, lr_multiplier: float, psnr: float
    ) -> StepParameters:
        """Return the downscale factor, loss weights and Adam parameters at `progress`.

        `lr_multiplier` scales the learning rates. `psnr` is the run's current PSNR, in dB.
        """
        lr_decay, defaults = self.get_lr_decay(progress), StepParameters()
        late_beta_weight = self.long_run_weight * (progress > self.lr_decay_from)
        lr_factor = self.lr_scale * lr_multiplier * lr_decay
        l2_weight = self.final_l2_weight if progress > self.prune_until else self.l2_weight
        return StepParameters(
            downscale_factor=self._get_downscale_factor(progress),
            l2_weight=l2_weight * 10 ** (psnr / 20),
            ssim_weight=self.ssim_weight,
            mean_size_rate=0.055 * lr_factor,
            mean_distance_rate=7e-5 * lr_factor,
            rotation_rate=0.025 * lr_factor,
            scale_rate=0.035 * lr_factor,
            opacity_rate=0.12 * lr_factor,
            admm_opacity_rate=_LOGIT_DECAY_PER_ROUND / self.prune_interval,
            sh_dc_rate=0.012 * lr_factor,
            sh_rest_rate=self.sh_rest_rate * lr_decay * lr_multiplier,
            beta1=defaults.beta1 + late_beta_weight * (_LATE_ADAM_BETAS[0] - defaults.beta1),
            beta2=defaults.beta2 + late_beta_weight * (_LATE_ADAM_BETAS[1] - defaults.beta2),
        )
