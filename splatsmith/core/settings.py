"""The settings of training and pruning.

The trainer, the command line and the panels share this class. Each field's metadata has its label,
its help text, and its choices or range.
"""

from dataclasses import Field, dataclass, field, fields
from typing import Any, get_args

from .errors import SplatsmithError

MAX_SPLATS = 50_000_000


def _create_setting_field(
    default: Any,
    label: str,
    help: str,
    *,
    advanced: bool = False,
    research: bool = False,
    **constraints: Any,
) -> Any:
    """Return a dataclass field with the metadata that properties and options are generated from.

    A `default` of None means automatic. An `advanced` setting is drawn in a closed sub-panel. A
    `research` setting is available to scripts and the command line, but no panel draws it.
    `constraints` has `choices`, or `low` and `high`; and `only`, if a single command accepts it.
    """
    metadata = {
        "label": label,
        "help": f"For research. {help}" if research else help,
        "advanced": advanced or research,
        "research": research,
    }
    return field(default=default, metadata=metadata | constraints)


@dataclass(frozen=True)
class Settings:
    preset: str = _create_setting_field(
        "standard",
        "Quality",
        "Preset for the step count and the splat counts, scaled to the device and the capture",
        choices=("draft", "standard", "best"),
    )
    splats: int | None = _create_setting_field(
        None,
        "Splats",
        "Number of splats after pruning",
        low=1,
        high=MAX_SPLATS,
        only="train",
    )
    prune: bool = _create_setting_field(
        True, "Prune", "Reduce the trained splat count with GaussianSpa", only="train"
    )
    steps: int | None = _create_setting_field(
        None, "Steps", "Total steps, including pruning", advanced=True, low=1, high=10_000_000
    )
    degree: int = _create_setting_field(
        3,
        "Harmonic Degree",
        "Spherical harmonic degree of the view-dependent color; lower degrees make smaller files",
        advanced=True,
        low=0,
        high=3,
    )
    holdout: int = _create_setting_field(
        0,
        "Hold Out",
        "Exclude every Nth photo from training and evaluate on those; 0 trains on all",
        advanced=True,
        low=0,
        high=10_000,
        only="train",
    )
    max_size: int = _create_setting_field(
        1600,
        "Max Photo Size",
        "Photos are downscaled to this many pixels on their longer side for training",
        advanced=True,
        low=16,
        high=8192,
    )
    exposure: bool = _create_setting_field(
        True,
        "Exposure Compensation",
        "Compensate exposure and white balance that vary between photos",
        advanced=True,
    )
    device: str = _create_setting_field(
        "auto",
        "Device",
        "Training device; auto selects the best that works, cuda the faster CUDA rasterizer",
        advanced=True,
        choices=("auto", "cpu", "cuda", "gsplat"),
    )
    seed: int = _create_setting_field(
        0, "Seed", "Random seed; CPU runs are deterministic", advanced=True, low=0, high=2**31 - 1
    )
    score: str = _create_setting_field(
        "sensitivity",
        "Pruning Score",
        "Importance score that ranks the splats: loss sensitivity, blending weight, "
        "opacity gradient, or opacity",
        research=True,
        choices=("sensitivity", "weight", "gradient", "opacity"),
    )
    schedule: str = _create_setting_field(
        "geometric",
        "Budget Schedule",
        "Decay of the splat budget to the final count; constant starts at that count",
        research=True,
        choices=("geometric", "cosine", "constant"),
    )
    penalty: float = _create_setting_field(
        8.0,
        "Penalty",
        "Strength of the ADMM penalty on splats outside the budget; 0 deletes them immediately",
        research=True,
        low=0.0,
        high=10_000.0,
    )
    dormancy: bool = _create_setting_field(
        True,
        "Dormant Splats",
        "Deactivate near-transparent splats, and reactivate them periodically for scoring",
        research=True,
    )
    regions: bool = _create_setting_field(
        False,
        "Region-Aware",
        "Reserve part of the budget for every region, so that none is emptied",
        research=True,
    )
    gentleness: float = _create_setting_field(
        1.0,
        "Pruning Rate Factor",
        "Multiplier of the learning rates during pruning",
        research=True,
        low=0.01,
        high=1.0,
    )
    colour_weight: float = _create_setting_field(
        1.0,
        "Colour Weight",
        "Multiplier of the loss's per-pixel color term, relative to SSIM, once pruning starts",
        research=True,
        low=0.1,
        high=10.0,
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, metadata = getattr(self, setting.name), setting.metadata
            if "choices" in metadata and value not in metadata["choices"]:
                raise SplatsmithError(
                    f"{metadata['label']} must be one of {', '.join(metadata['choices'])}, "
                    f"but {setting.name}={value}."
                )
            if "low" in metadata and value is not None:
                low, high = metadata["low"], metadata["high"]
                if not low <= value <= high:
                    raise SplatsmithError(
                        f"{metadata['label']} must be from {low:,} to {high:,}, "
                        f"but {setting.name}={value:,}."
                    )


def get_setting_fields(type_name: str) -> list[Field[Any]]:
    """Return the fields of Settings that apply to the job type "train" or "prune"."""
    return [
        field for field in fields(Settings) if field.metadata.get("only", type_name) == type_name
    ]


def get_value_type(setting: Field[Any]) -> Any:
    """Return a setting's type without its optional None: bool, int, float or str."""
    return (get_args(setting.type) or [setting.type])[0]
