"""The entry script of a views job; its last arguments are the job and data directories.

The add-on may be disabled in that process, so its package is loaded by this file's path.
"""

import importlib
import os
import sys
import types
from pathlib import Path

import bpy

if __name__ == "__main__":
    package = sys.modules["splatsmith_views"] = types.ModuleType("splatsmith_views")
    package.__path__ = [str(Path(__file__).parents[2])]
    bpy.app.handlers.load_post.clear()  # No add-on may modify the scene copy.
    rendering = importlib.import_module(".jobs.views.rendering", package.__name__)
    status = rendering.main(*map(Path, sys.argv[-2:]))
    sys.stdout.flush()
    os._exit(status)
