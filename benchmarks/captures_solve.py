"""Solves the plush photos and a video made of the bonsai photos, and trains on the results.

    .venv/trainer/bin/python benchmarks/captures_solve.py OUT [--preset draft]

It needs ../shared/data/captures. Captures that already exist in OUT are not solved again.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent


def run_splatsmith(*arguments: object) -> None:
    def get_child_cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, initial_cpu_seconds = time.perf_counter(), get_child_cpu_seconds()
    command = [sys.executable, "-m", "splatsmith", *map(str, arguments)]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    message = process.stdout.strip() or process.stderr.strip().splitlines()[-1]
    seconds, cpu_seconds = (
        time.perf_counter() - start,
        get_child_cpu_seconds() - initial_cpu_seconds,
    )
    print(f"{message} ({seconds:.0f} s, {cpu_seconds:.0f} core-s)", flush=True)


def write_video(photos: list[Path], path: Path) -> None:
    """Encode `photos` as H.264, rotated by 90° with a display rotation tag, as a phone does."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=6, options={"crf": "20", "preset": "fast"})
        stream.codec_context.width, stream.codec_context.height = 532, 800
        stream.set_display_rotation(-90)
        for photo in photos:
            pixels = np.ascontiguousarray(np.rot90(np.asarray(Image.open(photo))[:532]))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--captures", type=Path, default=ROOT.parent / "shared/data/captures")
    parser.add_argument("--preset", default="draft", help="or none, to solve only")
    options = parser.parse_args()
    output_directory, captures_directory = options.out, options.captures.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    if not (video := output_directory / "bonsai.mp4").exists():
        write_video(sorted((captures_directory / "bonsai/images").iterdir()), video)
    for source, name in ((captures_directory / "plush/images", "plush"), (video, "bonsai")):
        if not (output_directory / name).exists():
            run_splatsmith("solve", source, "-o", output_directory / name)
    training_captures = {
        "given": captures_directory / "plush",
        "solved": output_directory / "plush",
        "video": output_directory / "bonsai",
    }
    for name, capture in training_captures.items() if options.preset != "none" else ():
        settings = ("--preset", options.preset, "--holdout", 8)
        run_splatsmith("train", capture, "-o", output_directory / f"{name}.ply", *settings)


if __name__ == "__main__":
    main()
