"""Times Train in a real window: the latency of the first step, and the cost of the live preview.

    blender --factory-startup --python benchmarks/jobs_window.py -- CAPTURE STEPS

Run `python3 dev.py build` and `splatsmith doctor` first. Point BLENDER_USER_RESOURCES and
SPLATSMITH_DATA at empty directories, and SPLATSMITH_PYTHON at the trainer's Python.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import bpy

sys.path.insert(0, str(Path(__file__).resolve().parent))

import window_support

CAPTURE_PATH, STEP_COUNT = sys.argv[-2], int(sys.argv[-1])


def benchmark_training(label: str, preview: bool) -> Iterator[float]:
    from bl_ext.user_default.splatsmith import preferences
    from bl_ext.user_default.splatsmith.jobs import monitor, tracked_jobs
    from bl_ext.user_default.splatsmith.splatsmith.jobs.status import read_events

    preferences.get_preferences().preview = preview
    call_time = time.time()
    bpy.ops.splatsmith.train()
    return_time = time.time()
    (tracked_job,) = tracked_jobs.TRACKED_JOBS.values()
    bpy.app.timers.unregister(monitor.poll_jobs)  # It is called here instead, to be timed.
    poll_durations, preview_mtimes = [], set()
    while tracked_job.monitor.is_running:
        yield 0.2
        start = time.perf_counter()
        monitor.poll_jobs()
        poll_durations.append(time.perf_counter() - start)
        if tracked_job.job.preview_path.exists():
            preview_mtimes.add(tracked_job.job.preview_path.stat().st_mtime_ns)
    step_times = [event["time"] for event in read_events(tracked_job.job) if "step" in event]
    print(
        f"{label}: Train returns in {return_time - call_time:.2f} s, "
        f"first step after {step_times[0] - call_time:.2f} s, "
        f"other steps {step_times[-1] - step_times[0]:.1f} s, "
        f"{len(preview_mtimes)} previews, longest poll {1000 * max(poll_durations[:-1]):.0f} ms, "
        f"delivery {1000 * poll_durations[-1]:.0f} ms. {tracked_job.result_message}",
        flush=True,
    )
    bpy.data.objects.remove(bpy.context.view_layer.objects.active)
    yield 1


def run_benchmark() -> Iterator[float]:
    window_support.install_addon()
    bpy.data.batch_remove(bpy.data.objects)
    bpy.ops.splatsmith.import_capture(filepath=CAPTURE_PATH)
    screen = bpy.context.window_manager.windows[0].screen
    area = next(area for area in screen.areas if area.type == "VIEW_3D")
    area.spaces.active.show_region_ui = True
    area.spaces.active.region_3d.view_perspective = "CAMERA"
    yield 2
    next(
        region for region in area.regions if region.type == "UI"
    ).active_panel_category = "Splatsmith"
    bpy.context.scene.splatsmith_train.steps = STEP_COUNT
    yield 1
    yield from benchmark_training("No preview", False)
    yield from benchmark_training("Preview", True)
    # A software driver draws on the trainer's CPU cores, unlike a GPU.
    area.type = "CONSOLE"
    yield 1
    yield from benchmark_training("Preview, not drawn", True)


window_support.run_timer_script(run_benchmark())
