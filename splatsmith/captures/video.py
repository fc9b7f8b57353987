"""Video decoding, and selection of sharp keyframes with enough motion between them."""

import heapq
import struct
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np
from PIL import Image

from ..core.errors import SplatsmithError
from .hdr import apply_tone_mapping

MAX_FRAMES = 250_000  # Over an hour at 60 frames a second.
_MAX_UNDECODED_SECONDS = 1.5  # At the end of a video. It exceeds the duration of a frame.
_THUMBNAIL_SIZE = 32
# Sharpness is measured at a size that averages out sensor noise but still resolves motion blur.
_SHARPNESS_IMAGE_SIZE = 480
# The L2 distance between the thumbnails of keyframes. Uncorrelated thumbnails have distance √2.
_INITIAL_DISTANCE_THRESHOLD = 0.45
_MIN_DISTANCE_THRESHOLD = 0.05  # Smaller distances are noise.
_MIN_KEYFRAME_COUNT = 60
_MIN_RELATIVE_SHARPNESS = 0.3  # Relative to the median of the neighbouring keyframes.


def _open_container(path: Path) -> Any:
    try:
        container = av.open(path.absolute())  # An absolute path is never parsed as a URL.
    except av.FFmpegError:
        raise SplatsmithError(f"{path} is corrupt or has an unsupported video format.") from None
    if not container.streams.video:
        container.close()
        raise SplatsmithError(f"{path} has no video stream.")
    return container


def estimate_frame_count(path: Path) -> int:
    """Return the approximate frame count from the container's metadata, or 0 if it has none."""
    with _open_container(path) as container:
        stream = container.streams.video[0]
        seconds = (container.duration or 0) / av.time_base
        return stream.frames or round(seconds * (stream.average_rate or 0))


def _read_time_range(path: Path) -> tuple[float, float]:
    """Return the video stream's declared start time and duration in seconds, 0 where unknown."""
    with _open_container(path) as container:
        stream = container.streams.video[0]
        time_base = float(stream.time_base or 0)
        return (stream.start_time or 0) * time_base, (stream.duration or 0) * time_base


def read_pixel_aspect_ratio(path: Path) -> float:
    """Return the pixel width divided by the pixel height. Many camcorders record anamorphically."""
    with _open_container(path) as container:
        return float(container.streams.video[0].sample_aspect_ratio or 1)


def _iter_packets(container: Any) -> Iterator[Any]:
    """Yield the video packets up to the end or a demuxing error, then None to flush the decoder."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(video=0) if packet.size)
    yield None


def _decode_frames(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield (frame index, frame). An undecodable frame leaves a gap in the indices."""
    with _open_container(path) as container:
        decoder = container.streams.video[0].codec_context
        decoder.thread_type, time_base = "AUTO", container.streams.video[0].time_base
        # Threading and reordering delay errors, so timestamps identify the frames that were lost.
        pending_timestamps: list[int] = []  # A min-heap.
        frame_index = error_count = lost_count = 0
        for packet in _iter_packets(container):
            if packet is not None and packet.pts is not None and not packet.is_discard:
                heapq.heappush(pending_timestamps, packet.pts)
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                error_count += 1
                continue
            for frame in frames:
                gap = 0 if frame.pts is not None else error_count - lost_count
                while (
                    frame.pts is not None
                    and pending_timestamps
                    and pending_timestamps[0] <= frame.pts
                ):
                    gap += heapq.heappop(pending_timestamps) < frame.pts
                if lost_count < error_count:  # A valid packet, such as a second field, is no gap.
                    frame_index, lost_count = frame_index + gap, min(lost_count + gap, error_count)
                frame.time_base = time_base  # Frames from the final flush have none.
                yield frame_index, frame
                frame_index += 1


def _deinterlace_frames(indexed_frames: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Rebuild each frame from its first field with bwdif. All must have one size and format."""
    graph, pending_indices = av.filter.Graph(), deque[int]()

    def pull_frames() -> Iterator[tuple[int, Any]]:
        with suppress(av.BlockingIOError, av.EOFError):  # bwdif has a delay of one frame.
            while True:
                filtered_frame = graph.vpull()
                yield pending_indices.popleft(), filtered_frame

    for index, frame in indexed_frames:
        if not graph.configured:
            source = graph.add_buffer(
                width=frame.width,
                height=frame.height,
                format=frame.format,
                time_base=frame.time_base or Fraction(1),
            )
            deinterlacer = graph.add("bwdif", "mode=send_frame")
            graph.link_nodes(source, deinterlacer, graph.add("buffersink")).configure()
        pending_indices.append(index)
        graph.vpush(frame)
        yield from pull_frames()
    graph.vpush(None)
    yield from pull_frames()


def iter_indexed_frames(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield (frame index, PyAV frame) for each decodable frame, deinterlaced if it is flagged."""
    for (is_interlaced, *_), indexed_frames in groupby(
        _decode_frames(path),
        lambda item: (item[1].interlaced_frame, item[1].width, item[1].height, item[1].format.name),
    ):
        if is_interlaced:
            yield from _deinterlace_frames(indexed_frames)
        else:
            yield from indexed_frames


def iter_frames(path: Path) -> Iterator[Any]:
    """Yield the frames of `iter_indexed_frames` without their indices."""
    return (frame for _, frame in iter_indexed_frames(path))


def _apply_display_matrix(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """Rotate and mirror `pixels` (H, W, 3) by the frame's display matrix, to the nearest 90°."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return pixels
    # The matrix maps the pixel (x, y) to (a·x + c·y, b·x + d·y): see libavutil/display.h.
    a, b, _, c, d = struct.unpack_from("5i", bytes(side_data))
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def convert_frame_to_image(
    frame: Any, pixel_aspect_ratio: float = 1, apply_mirroring: bool = True
) -> Image.Image:
    """Convert a PyAV `frame` to sRGB, in its display orientation.

    The width is scaled by `pixel_aspect_ratio`, which gives square pixels. Without
    `apply_mirroring`, only the display matrix's angle is applied, as Blender does.
    """
    width = round(frame.width * pixel_aspect_ratio)
    pixels = frame.to_ndarray(width=width, format="rgb24", interpolation="BICUBIC")
    if apply_mirroring:
        pixels = _apply_display_matrix(pixels, frame)
    else:
        pixels = np.rot90(pixels, round(frame.rotation / 90))
    return apply_tone_mapping(Image.fromarray(pixels), frame.color_trc)


def _compute_thumbnail_and_sharpness(frame: Any) -> tuple[np.ndarray, float]:
    """Return a zero-mean, unit-norm thumbnail, and the normalised variance of the Laplacian.

    The normalisation makes both insensitive to exposure.
    """
    gray_bytes = frame.to_ndarray(
        width=_SHARPNESS_IMAGE_SIZE,
        height=_SHARPNESS_IMAGE_SIZE,
        format="gray",
        interpolation="AREA",
    )
    thumbnail = np.asarray(
        Image.fromarray(gray_bytes).reduce(_SHARPNESS_IMAGE_SIZE // _THUMBNAIL_SIZE), np.float32
    ).ravel()
    thumbnail = thumbnail - thumbnail.mean()
    gray = gray_bytes.astype(np.float32)
    laplacian = (
        4 * gray[1:-1, 1:-1] - gray[:-2, 1:-1] - gray[2:, 1:-1] - gray[1:-1, :-2] - gray[1:-1, 2:]
    )
    return thumbnail / (np.linalg.norm(thumbnail) + 1), float(
        laplacian.var() / (thumbnail.var() + 1)
    )


def _find_segment_starts(thumbnails: list[np.ndarray], distance_threshold: float) -> list[int]:
    """Return the first index of each segment of similar frames. A static shot is one segment."""
    starts = [0]
    for index, thumbnail in enumerate(thumbnails):
        if np.linalg.norm(thumbnail - thumbnails[starts[-1]]) > distance_threshold:
            starts.append(index)
    return starts


def select_keyframes(
    path: Path,
    max_frame_count: int,
    progress: Callable[[float], None],
    report_notice: Callable[[str], None] | None = None,
) -> list[int]:
    """Return at most `max_frame_count` frame indices: the sharpest of each segment of motion.

    `progress` receives the completed fraction, and `report_notice` a warning about damaged frames.
    """
    frame_count, thumbnails, sharpness = estimate_frame_count(path), [], []
    frame_indices = []
    for index, frame in iter_indexed_frames(path):
        if max(frame_count, index) > MAX_FRAMES:
            raise SplatsmithError(
                f"{path.name} has more than {MAX_FRAMES:,} frames. Trim the video."
            )
        thumbnail, frame_sharpness = _compute_thumbnail_and_sharpness(frame)
        frame_indices.append(index)
        thumbnails.append(thumbnail)
        sharpness.append(frame_sharpness)
        progress(min(index / frame_count, 1) if frame_count else 0)
    if not thumbnails:
        raise SplatsmithError(f"No frame of {path} can be decoded.")
    if report_notice and (skipped_count := frame_indices[-1] + 1 - len(frame_indices)):
        report_notice(
            f"Skipped {skipped_count:,} of {frame_indices[-1] + 1:,} frames of {path.name} that "
            "cannot be decoded."
        )
    start_seconds, duration_seconds = _read_time_range(path)
    if report_notice and frame.time is not None:
        decoded_seconds = frame.time - start_seconds
        if duration_seconds - decoded_seconds > _MAX_UNDECODED_SECONDS:
            report_notice(
                f"Only the first {decoded_seconds:.1f} s of the {duration_seconds:.1f} s of "
                f"{path.name} can be decoded. The file is truncated or damaged."
            )
    distance_threshold = _INITIAL_DISTANCE_THRESHOLD
    while (
        len(starts := _find_segment_starts(thumbnails, distance_threshold))
        < min(_MIN_KEYFRAME_COUNT, max_frame_count)
        and distance_threshold > _MIN_DISTANCE_THRESHOLD
    ):
        distance_threshold *= 0.8
    edges = np.array([*starts, len(thumbnails)])
    edges = edges[
        np.linspace(0, len(starts), min(len(starts), max_frame_count) + 1).round().astype(int)
    ]
    candidates = []
    for start, end in pairwise(edges):
        # Prefer the middle of the segment, to keep adjacent keyframes apart.
        center_weights = 1 - 0.2 * np.linspace(-1, 1, end - start) ** 2
        candidates.append(int(start + np.argmax(center_weights * sharpness[start:end])))
    candidate_sharpness = np.array(sharpness)[candidates]
    local_medians = [
        np.median(candidate_sharpness[max(position - 3, 0) : position + 4])
        for position in range(len(candidate_sharpness))
    ]
    keyframe_indices: list[int] = np.array(frame_indices)[candidates][
        candidate_sharpness >= _MIN_RELATIVE_SHARPNESS * np.array(local_medians)
    ].tolist()
    return keyframe_indices
