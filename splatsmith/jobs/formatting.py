"""Formatting of progress events, shared by the sidebar and the terminal."""

import time
from typing import Any, TextIO

_LINE_INTERVAL_SECONDS = 10.0


def format_duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def format_metrics(progress_event: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the user-facing metrics of a progress event, as (label, value) pairs."""
    metrics = []
    if progress_event.get("steps"):
        metrics.append(
            ("Step", f"{progress_event.get('step', 0):,} of {progress_event['steps']:,}")
        )
    if progress_event.get("count"):
        metrics.append(("Splats", f"{progress_event['count']:,}"))
    if progress_event.get("psnr"):
        metrics.append(("PSNR", f"{progress_event['psnr']:.1f} dB"))
    if progress_event.get("left") is not None:
        metrics.append(("Time Left", format_duration(progress_event["left"])))
    return metrics


def format_progress(progress_event: dict[str, Any]) -> str:
    """Format a progress event to fit beside a progress bar in 80 columns."""
    templates = {"Step": " {}", "Splats": ", {} splats", "Time Left": ", {} left"}
    metrics = (
        templates.get(label, ", {}").format(value)
        for label, value in format_metrics(progress_event)
    )
    return str(progress_event["stage"]) + "".join(metrics).replace(" of ", "/")


class ProgressLinePrinter:
    """Prints progress to a stream that is not a terminal: each new stage, and every 10 s."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._stage, self._last_print_time = stream, "", 0.0

    def print_progress(self, progress_event: dict[str, Any]) -> None:
        if (
            progress_event["stage"] != self._stage
            or time.monotonic() - self._last_print_time > _LINE_INTERVAL_SECONDS
        ):
            self._stage, self._last_print_time = progress_event["stage"], time.monotonic()
            print(format_progress(progress_event), file=self._stream, flush=True)
