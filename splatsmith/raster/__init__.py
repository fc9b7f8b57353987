"""Rasteriser backends behind one interface, `model.SplatModel`: reference, CPU, CUDA and gsplat."""

import numpy as np

from ..core.cameras import Camera
from ..core.gaussians import Gaussians
from .devices import select_device


def render_image(gaussians: Gaussians, camera: Camera, device_name: str = "auto") -> np.ndarray:
    """Render `gaussians` to a float32 RGBA image (H, W, 4) with premultiplied alpha."""
    model_class = select_device(device_name).model_class
    return model_class.create_from_gaussians(gaussians).render_image(camera)
