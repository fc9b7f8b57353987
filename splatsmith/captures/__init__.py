"""Posed photos: reading, undistortion and structure from motion.

The names exported here require only NumPy, so Blender can import them. `view_loading` and
`solve.pipeline` require the trainer's environment.
"""

from .capture import Capture, Photo
from .discovery import read_capture, read_capture_cameras
from .lens_distortion import LensDistortion
from .serialization import collect_photos, load_capture, save_capture

__all__ = [
    "Capture",
    "LensDistortion",
    "Photo",
    "collect_photos",
    "load_capture",
    "read_capture",
    "read_capture_cameras",
    "save_capture",
]
