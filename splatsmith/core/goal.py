"""The target of pruning: a splat count, a percentage or a PSNR."""

import re
from dataclasses import dataclass

from .errors import SplatsmithError

DEFAULT_GOAL = "20%"
_KINDS_BY_SUFFIX = {"": "count", "%": "percent", "db": "quality"}


@dataclass(frozen=True)
class PruningGoal:
    kind: str  # "count", "percent", or "quality": the lowest PSNR, in dB.
    amount: float

    @classmethod
    def parse_text(cls, text: str) -> "PruningGoal":
        """Parse `text` such as 50000, 50,000, 10% or 35dB."""
        normalized_text = text.strip().lower()
        if re.fullmatch(r"\d{1,3}([, _]\d{3})+|\d+", normalized_text):
            return cls("count", int(re.sub(r"\D", "", normalized_text)))
        if match := re.fullmatch(r"(\d*[.,]?\d+) *(%|db)", normalized_text):
            return cls(_KINDS_BY_SUFFIX[match[2]], float(match[1].replace(",", ".")))
        raise SplatsmithError(
            f"{text!r} is not a valid pruning goal. Give a count such as 50000, a percentage such "
            "as 10%, or a PSNR such as 35dB."
        )

    def compute_target_count(self, total_count: int) -> int | None:
        """Return how many of `total_count` splats to keep, or None for a PSNR goal."""
        if self.kind == "quality":
            return None
        count = round(self.amount * total_count / 100 if self.kind == "percent" else self.amount)
        if count < 1:
            raise SplatsmithError(
                f"The goal {self.kind}={self.amount:g} keeps zero of the {total_count:,} splats. "
                "Keep at least one."
            )
        if count > total_count:
            raise SplatsmithError(
                f"The budget of {count:,} splats is more than the {total_count:,} in the input. "
                "Keep fewer."
            )
        return count
