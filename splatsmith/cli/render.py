"""`splatsmith render`: render a splat file to an image."""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from .. import formats
from ..core import atomic_files, axes
from ..core.cameras import Camera
from ..core.errors import SplatsmithError
from ..core.gaussians import Gaussians
from ..core.settings import Settings
from .options import add_up_axis_option

_DEVICE_CHOICES = Settings.__dataclass_fields__["device"].metadata["choices"]
_MAX_IMAGE_SIZE = 16384
_OUTLIER_QUANTILE = 0.004
_IMAGE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def configure_parser(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="the splat file to draw")
    add("-o", "--output", type=Path, required=True, help="a .png, .jpg or .webp file")
    add("--size", type=int, nargs=2, default=(1280, 720), metavar=("W", "H"), help="in pixels")
    add("--fov", type=float, default=40, help="degrees across the shorter side (default: 40)")
    add("--azimuth", type=float, default=0, help="degrees around from the front (default: 0)")
    add("--elevation", type=float, default=15, help="degrees above the horizon (default: 15)")
    for option, meaning in (("--eye", "where the camera is"), ("--target", "what it looks at")):
        add(
            option,
            type=float,
            nargs=3,
            metavar=tuple("XYZ"),
            help=f"{meaning}, in IN's coordinates",
        )
    add("--background", default="black", help="a colour's name, #rrggbb, or transparent")
    add("--device", choices=_DEVICE_CHOICES, default="auto")
    add_up_axis_option(parser, "--up", "IN")


def _create_camera(gaussians: Gaussians, arguments: argparse.Namespace) -> Camera:
    """Return the camera in the file's coordinates. By default it frames all but the outliers."""
    to_file_axes = axes.compute_axis_conversion(
        axes.BLENDER_UP_AXIS, arguments.up or formats.detect_format(arguments.input).up_axis
    )[:3, :3]
    sample = gaussians[:: len(gaussians) // 100_000 + 1]
    bounds = np.quantile(sample.means, (_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE), axis=0)
    target = np.array(arguments.target or bounds.mean(axis=0), float)
    radii = np.linalg.norm(sample.means - target, axis=1) + 2 * abs(sample.scales).max(axis=1)
    half_fov = math.radians(arguments.fov) / 2
    distance = 1.1 * np.quantile(radii, 1 - _OUTLIER_QUANTILE) / math.sin(half_fov)
    azimuth, elevation = map(math.radians, (arguments.azimuth, arguments.elevation))
    horizontal = np.array([math.sin(azimuth), -math.cos(azimuth), 0])
    outward = horizontal * math.cos(elevation) + (0, 0, math.sin(elevation))
    eye = np.array(arguments.eye or target + distance * to_file_axes @ outward, float)
    view_direction, up = target - eye, to_file_axes[:, 2]
    if not np.isfinite(view_direction).all() or not view_direction.any():
        raise SplatsmithError("--eye and --target must be two different, finite points.")
    if np.linalg.norm(np.cross(view_direction, up)) < 1e-9 * np.linalg.norm(view_direction):
        up = to_file_axes @ horizontal * np.sign(view_direction @ up)
    focal = min(arguments.size) / 2 / math.tan(half_fov)
    return Camera.create_look_at(eye, target, up, focal, *arguments.size)


def _validate_arguments(arguments: argparse.Namespace) -> tuple[str, tuple[int, ...] | None]:
    """Return the image format, and the RGB background or None if it is transparent."""
    output = arguments.output
    if not (image_format := _IMAGE_FORMATS.get(output.suffix.lower())):
        raise SplatsmithError(f"{output.name} does not end in {', '.join(_IMAGE_FORMATS)}.")
    formats.check_path_writable(output, arguments.input)
    if not all(0 < side < _MAX_IMAGE_SIZE for side in arguments.size):
        raise SplatsmithError(
            f"--size takes sides of 1 to {_MAX_IMAGE_SIZE - 1:,} pixels, not {arguments.size}."
        )
    if not 0 < arguments.fov < 180:
        raise SplatsmithError(f"--fov must be between 0 and 180 degrees, not {arguments.fov:g}.")
    if not math.isfinite(arguments.azimuth + arguments.elevation):
        raise SplatsmithError("--azimuth and --elevation must be finite angles in degrees.")
    if arguments.background.lower() == "transparent":
        if image_format == "JPEG":
            raise SplatsmithError("A JPEG cannot be transparent. Use .png or .webp.")
        return image_format, None
    try:
        return image_format, ImageColor.getrgb(arguments.background)[:3]
    except ValueError:
        raise SplatsmithError(
            f"--background {arguments.background} is not a colour name or #rrggbb."
        ) from None


def run_command(arguments: argparse.Namespace) -> None:
    image_format, background = _validate_arguments(arguments)
    contents = formats.load_contents(arguments.input)
    for notice in contents.notices:
        print(notice, file=sys.stderr)
    gaussians = contents.merge_parts()
    camera = _create_camera(gaussians, arguments)
    from .. import raster

    rendered = raster.render_image(gaussians, camera, arguments.device)
    color, alpha = rendered[..., :3], rendered[..., 3:]
    if background is None:
        pixels = np.dstack([color / np.maximum(alpha, 1e-6), alpha])
    else:
        pixels = color + (1 - alpha) * np.array(background, np.float32) / 255
    image = Image.fromarray((pixels.clip(0, 1) * 255 + 0.5).astype(np.uint8))
    with atomic_files.open_atomic_writer(arguments.output) as stream:
        image.save(stream, image_format, quality=95, compress_level=3)
    print(f"Wrote {arguments.output}.")
