"""The spec and the result of the views job, which runs in a background Blender."""

from dataclasses import dataclass
from typing import Annotated

from ...splatsmith.jobs.serialization import Stored


@dataclass(frozen=True)
class ViewsJobSpec:
    # "train" or "export" to start that job afterwards, or "" if this job exports the views itself.
    next_type_name: Annotated[str, Stored("then")]
    use_surface_seeds: Annotated[bool, Stored("surfaces")]


@dataclass(frozen=True)
class ViewsJobResult:
    """A job that exports the views itself also stores the fields of `ExportJobResult`."""

    rendered_count: Annotated[int, Stored("rendered")]
    cached_count: Annotated[int, Stored("kept")]

    def format_message(self) -> str:
        counts = {"rendered": self.rendered_count, "unchanged": self.cached_count}
        return f"Views: {', '.join(f'{n:,} {label}' for label, n in counts.items() if n)}."
