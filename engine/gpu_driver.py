"""Detects a GPU driver. Blender crashes when it initialises the GPU without one."""

import sys
from functools import cache

import bpy
import gpu

MISSING_DRIVER_MESSAGE = (
    "Splatsmith found no OpenGL or Vulkan driver on this machine. Install the GPU's driver, or "
    "Mesa's software one (on Debian or Ubuntu: libegl1 libegl-mesa0 libgl1-mesa-dri)."
)
_PROBE_SCRIPT = "import bpy, gpu; gpu.init()"


@cache
def is_driver_available() -> bool:
    """Return whether the GPU can be initialised; in background mode a subprocess probes it."""
    import subprocess

    if not bpy.app.background:
        return True
    try:
        return bool(gpu.platform.renderer_get())  # The GPU is already in use.
    except SystemError:
        pass
    command = [sys.executable, "-c", _PROBE_SCRIPT]
    if bpy.app.binary_path:  # The bpy wheel has none.
        backend_options = (
            sys.argv[sys.argv.index("--gpu-backend") :][:2] if "--gpu-backend" in sys.argv else []
        )
        options = ["--background", "--factory-startup", "--disable-crash-handler", *backend_options]
        command = [
            bpy.app.binary_path,
            *options,
            "--python-exit-code",
            "1",
            "--python-expr",
            _PROBE_SCRIPT,
        ]
    return subprocess.run(command, capture_output=True).returncode == 0
