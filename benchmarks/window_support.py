"""Helpers for the benchmarks that run in a Blender window."""

import traceback
from collections.abc import Iterator
from pathlib import Path

import bpy


def install_addon() -> None:
    zip_file = max((Path(__file__).resolve().parents[1] / "dist").glob("*.zip"))
    bpy.ops.extensions.package_install_files(
        filepath=str(zip_file), repo="user_default", enable_on_install=True
    )


def run_timer_script(script: Iterator[float]) -> None:
    """Run `script` from a timer, waiting the seconds that it yields, and then quit Blender."""

    def advance_script() -> float | None:
        try:
            return next(script)
        except StopIteration:
            pass
        except Exception:
            traceback.print_exc()
        bpy.ops.wm.quit_blender()
        return None

    bpy.context.preferences.view.show_splash = False
    bpy.app.timers.register(advance_script, first_interval=1)
