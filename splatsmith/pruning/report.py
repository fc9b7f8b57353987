"""The report image: a held-out view before and after pruning, their difference, and a plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .teacher import quantize_to_uint8

_PANEL_SIZE, _PANEL_GAP, _CAPTION_HEIGHT, _PLOT_HEIGHT = 512, 12, 34, 280
_ERROR_GAIN = 4
_BACKGROUND_COLOR, _TEXT_COLOR, _GRID_COLOR = (32, 32, 32), (225, 225, 225), (70, 70, 70)
_CURVES = (
    ("psnr", "PSNR on the training views", "{:.1f} dB", (255, 170, 60)),
    ("count", "Splats drawn", "{:,.0f}", (100, 180, 255)),
)


def _plot_curves(
    image_draw: ImageDraw.ImageDraw, bounds: tuple[int, ...], events: Sequence[dict[str, Any]]
) -> None:
    """Plot _CURVES within `bounds`, the first on the left axis and the second on the right."""
    left, top, right, bottom = bounds
    image_draw.rectangle(bounds, outline=_GRID_COLOR)
    image_draw.text((left, bottom + 6), "Start", _TEXT_COLOR)
    image_draw.text((right, bottom + 6), "End", _TEXT_COLOR, anchor="ra")
    xs = np.linspace(left, right, len(events))
    for (key, title, label_format, color), x, side in zip(
        _CURVES, (left, right), (-1, 1), strict=True
    ):
        values = np.array([event[key] for event in events], float)
        min_value, max_value = (0 if key == "count" else values.min()), values.max()
        ys = bottom - (values - min_value) / ((max_value - min_value) or 1) * (bottom - top)
        image_draw.line(list(zip(xs, ys, strict=True)), color, 2)
        image_draw.text((x, top - 8), title, color, anchor="ld" if side < 0 else "rd")
        for value, y in ((min_value, bottom), (max_value, top)):
            image_draw.text(
                (x + 8 * side, y),
                label_format.format(value),
                color,
                anchor="rm" if side < 0 else "lm",
            )


def draw_report(
    image_before: np.ndarray,
    image_after: np.ndarray,
    captions: Sequence[str],
    events: Sequence[dict[str, Any]],
) -> Image.Image:
    """Return the report for two images (H, W, 3) in [0, 1]. Each event has a psnr and a count."""
    error = np.abs(image_after - image_before).mean(axis=2, keepdims=True) * _ERROR_GAIN
    heatmap = np.clip(3 * error - (0, 1, 2), 0, 1)
    size = tuple(
        max(1, round(extent * _PANEL_SIZE / max(image_before.shape[:2])))
        for extent in image_before.shape[1::-1]
    )
    width = 3 * (_PANEL_SIZE + _PANEL_GAP) + _PANEL_GAP
    plot_top = 2 * _CAPTION_HEIGHT + size[1] + 2 * _PANEL_GAP
    report = Image.new("RGB", (width, plot_top + _PLOT_HEIGHT + _CAPTION_HEIGHT), _BACKGROUND_COLOR)
    image_draw = ImageDraw.Draw(report)
    image_draw.font = ImageFont.load_default(18)
    titles = (*captions, f"Difference x {_ERROR_GAIN}")
    for index, (image, title) in enumerate(
        zip((image_before, image_after, heatmap), titles, strict=True)
    ):
        x = _PANEL_GAP + index * (_PANEL_SIZE + _PANEL_GAP)
        pixels = quantize_to_uint8(image)
        report.paste(Image.fromarray(pixels).resize((size[0], size[1])), (x, _CAPTION_HEIGHT))
        image_draw.text((x, 8), title, _TEXT_COLOR)
    if events:
        _plot_curves(image_draw, (100, plot_top, width - 120, plot_top + _PLOT_HEIGHT), events)
    return report
