"""Measurement of time and peak memory. It imports no module whose import time is being measured."""

import cProfile
import ctypes
import json
import os
import re
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

INPUT_SCALE = int(os.environ["BENCH_SCALE"])
_PROFILE_DIRECTORY = os.environ["BENCH_PROFILE"]


def _read_memory_megabytes(field_name: str, process_id: str = "self") -> float:
    status = Path("/proc", process_id, "status").read_text()
    return int(status.split(f"{field_name}:")[1].split()[0]) * 1024 / 1e6


def _poll_child_peak_memory(peaks: dict[str, float], stop_event: threading.Event) -> None:
    """Record each child's VmHWM in `peaks`; getrusage would include the parent's memory."""
    children_path = Path(f"/proc/self/task/{os.getpid()}/children")
    while not stop_event.wait(0.01):
        for child in children_path.read_text().split():
            with suppress(OSError, IndexError):  # The child has exited.
                peaks[child] = _read_memory_megabytes("VmHWM", child)


class TimingTable:
    """The rows of one group. `input_description` states the small input, and what is scaled."""

    def __init__(self, input_description: str) -> None:
        self.input_description = input_description

    @contextmanager
    def measure_row(self, label: str, repeat_count: int = 1) -> Generator[dict]:
        """Time the block, which may increase the "repeats" entry of the yielded row.

        Memory is the increase of this process's peak RSS, plus the peak RSS of its largest child.
        """
        row = {"what": label, "input": self.input_description, "repeats": repeat_count}
        peaks: dict[str, float] = {}
        stop_event = threading.Event()
        if not _PROFILE_DIRECTORY:  # cProfile would mix that thread's calls with the row's.
            threading.Thread(
                target=_poll_child_peak_memory, args=(peaks, stop_event), daemon=True
            ).start()
        # Otherwise a row reuses freed heap without raising the RSS.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
        initial_megabytes, start = _read_memory_megabytes("VmRSS"), time.perf_counter()
        with cProfile.Profile() if _PROFILE_DIRECTORY else nullcontext() as profile:
            yield row
        row["seconds"] = (time.perf_counter() - start) / row["repeats"]
        stop_event.set()
        row["megabytes"] = max(0, _read_memory_megabytes("VmHWM") - initial_megabytes) + max(
            peaks.values(), default=0
        )
        with Path("rows.jsonl").open("a") as rows_file:
            print(json.dumps(row), file=rows_file)
        if profile:
            Path(_PROFILE_DIRECTORY).mkdir(parents=True, exist_ok=True)
            profile.dump_stats(
                Path(_PROFILE_DIRECTORY, re.sub(r"\W+", "_", f"{label} x{INPUT_SCALE}") + ".prof")
            )
