"""The .npz files of a job: its checkpoint and its preview. Neither is a pickle."""

import os
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ..core.atomic_files import open_atomic_writer
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians

MAX_PREVIEW_SPLATS = 200_000  # Blender loads this many between two frames.


def save_arrays(path: Path, arrays: dict[str, Any], *, durable: bool = False) -> None:
    """Write `arrays` atomically. `durable` also calls fsync, so the file survives a power loss."""
    with open_atomic_writer(path) as file:
        np.savez(file, **arrays)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise SplatsmithError(
            f"{path} is damaged. Copy it again, or delete it to restart the job."
        ) from None


def save_preview(path: Path, gaussians: Gaussians) -> None:
    """Write the MAX_PREVIEW_SPLATS splats with the largest opacity × size, at SH degree 0."""
    preview = gaussians.convert_to_sh_degree(0)
    if len(preview) > MAX_PREVIEW_SPLATS:
        weights = preview.opacities * (preview.scales @ np.ones(3, np.float32))
        preview = preview[np.argpartition(weights, -MAX_PREVIEW_SPLATS)[-MAX_PREVIEW_SPLATS:]]
    save_arrays(path, {field.name: getattr(preview, field.name) for field in fields(preview)})


def load_preview(path: Path) -> Gaussians:
    arrays = load_arrays(path)
    antialiased = bool(arrays.pop("antialiased"))
    return Gaussians(**arrays, antialiased=antialiased)
